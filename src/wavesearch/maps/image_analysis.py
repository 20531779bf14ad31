"""Finding coloured markers in an image, and grey pixels that decide where routes can go.

Walls are 8-connected and free space is 4-connected, since no step cuts a corner.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from wavesearch.arrays import Float64Array, Mask, Region, UInt8Array
from wavesearch.errors import MapError

type Pixel = tuple[int, int]

_EIGHT_NEIGHBOURS = np.ones((3, 3), bool)
# Sizes are in pixels. Smaller components are compression noise.
_MIN_WALL_SIZE = 4
_MIN_REGION_SIZE = 3
_MIN_COLOURED_SIZE = 4
_EDGE_WINDOW = 5  # a window of this size around a wall's pixel contains its anti-aliased edge
# Fractions are of the image's longer side.
_MAX_LABEL_FRACTION = 0.1  # a smaller detached shape, such as a word, barely changes a route
_MAX_MARKER_FRACTION = 0.25
_MAX_MARKER_ASPECT_RATIO = 4
_MAX_MARKER_COUNT = 16
_MIN_CHROMA = 40  # of 255: the distance at which a colour differs from grey, or from the palette
_MIN_MARKER_DISTANCE = 90  # from the wall colour
_MAX_DARK_CHANNEL = 140  # navy, maroon and other colours with no higher channel count as black
_MIN_GREY_FRACTION = 0.1  # if this many dark (or light) pixels are grey, that class is not coloured
_MAX_PALETTE_SAMPLES = 1_000_000
_WALL_RUN = 3  # a wall that is this long on both sides of a marker continues under it


def find_faint_wall(blocked: Mask, candidates: Mask) -> Pixel | None:
    """Return a pixel of a wall that is in `candidates`, a superset of `blocked`, but not in it."""
    if np.array_equal(blocked, candidates):
        return None
    # The image's border is a wall too.
    blocked, candidates = (np.pad(mask, 1, constant_values=True) for mask in (blocked, candidates))
    min_size = max(2 * _MIN_WALL_SIZE, _MAX_LABEL_FRACTION * max(blocked.shape))
    candidates = _label_components(candidates, min_size, _EIGHT_NEIGHBOURS) > 0
    blocked &= candidates
    wall_labels = _label_components(blocked, _MIN_WALL_SIZE, _EIGHT_NEIGHBOURS)
    is_detached = ~ndimage.maximum_filter(wall_labels > 0, _EDGE_WINDOW)
    thin_lines = candidates & is_detached & ~ndimage.grey_opening(candidates, _EDGE_WINDOW)
    pixel = (
        _find_first(_label_components(thin_lines, _MIN_WALL_SIZE, _EIGHT_NEIGHBOURS) > 0)
        or _find_connection(wall_labels, candidates, _EIGHT_NEIGHBOURS)
        or _find_connection(_label_components(~candidates, _MIN_REGION_SIZE), ~blocked)
    )
    return pixel and (pixel[0] - 1, pixel[1] - 1)


def find_faint_passage(blocked: Mask, solid: Mask) -> Pixel | None:
    """Return a pixel of a passage through `blocked` that `solid`, a subset of it, leaves free."""
    faint = blocked & ~solid & ndimage.minimum_filter(blocked, _EDGE_WINDOW)
    thin_lines = faint & ~ndimage.grey_opening(~solid, _EDGE_WINDOW)
    reachable = ndimage.binary_propagation(~blocked, mask=~solid) if thin_lines.any() else faint
    return _find_first(_label_components(thin_lines & reachable, _MIN_WALL_SIZE) > 0)


def _label_components(mask: Mask, min_size: float, structure: Mask | None = None) -> NDArray[Any]:
    """Return the labels of the components of `mask` at least `min_size` high or wide, else 0."""
    labels, _ = ndimage.label(mask, structure)
    is_large = [max(labels[region].shape) >= min_size for region in ndimage.find_objects(labels)]
    labels[~np.array([False, *is_large])[labels]] = 0
    return np.asarray(labels)


def _find_connection(
    labels: NDArray[Any], mask: Mask, structure: Mask | None = None
) -> Pixel | None:
    """Return a pixel at which `mask`, a superset of `labels`, connects two of its components."""
    mask_labels, _ = ndimage.label(mask, structure)
    parents = np.zeros(labels.max() + 1, mask_labels.dtype)
    parents[labels] = mask_labels
    parents[0] = 0
    shared = np.flatnonzero(np.bincount(parents)[1:] > 1) + 1
    if not len(shared):
        return None
    # The connection is where one of those components meets another, as both grow within `mask`.
    component = mask_labels == shared[0]
    first = labels == np.flatnonzero(parents == shared[0])[0]
    others = component & (labels > 0) & ~first
    distances = sum(ndimage.distance_transform_cdt(~part, "taxicab") for part in (first, others))
    gap = component & (labels == 0)
    return _find_first(gap & (distances == np.min(distances, where=gap, initial=mask.size)))


def _find_first(mask: Mask) -> Pixel | None:
    return divmod(int(mask.argmax()), mask.shape[1]) if mask.any() else None


def erase_markers(
    image: Image.Image, min_contrast: float, file_name: str
) -> tuple[Image.Image, int]:
    """Return the RGB `image` with its markers in the free colour, and their count. Dark blocks.

    A marker is a small shape in a third colour. MapError is raised for any other shape in a third
    colour, unless it is nearly black, or within `min_contrast` (0 to 1) of the free level.
    """
    pixels, levels = np.array(image), np.asarray(image.convert("L"))
    is_coloured = np.ptp(pixels, axis=2) >= _MIN_CHROMA
    is_dark = levels < (int(levels.min()) + int(levels.max())) / 2
    if not (is_coloured.any() and is_dark.any()):
        return image, 0
    wall_colour, free_colour = (
        _get_typical_colour(pixels, mask, is_coloured) for mask in (is_dark, ~is_dark)
    )
    # Anti-aliasing blends the two colours, so a third colour is one off the line between them.
    axis = (free_colour - wall_colour) / np.linalg.norm(free_colour - wall_colour)
    offsets = np.cross(
        pixels[is_coloured] - wall_colour.astype(np.float32), axis.astype(np.float32)
    )
    is_third_colour = is_coloured.copy()
    is_third_colour[is_coloured] = np.linalg.norm(offsets, axis=1) >= _MIN_CHROMA * 0.8
    pale_level = np.median(levels[~is_dark]) - min_contrast * np.ptp(levels)
    is_undecided = (levels < pale_level) & (pixels.max(axis=2) > _MAX_DARK_CHANNEL)

    labels, _ = ndimage.label(is_third_colour, _EIGHT_NEIGHBOURS)
    shapes = [
        (region, mask)
        for label, region in enumerate(ndimage.find_objects(labels), 1)
        if ((mask := labels[region] == label) & (levels[region] < pale_level)).any()
    ]
    large_count = sum(max(mask.shape) >= _MIN_COLOURED_SIZE for _, mask in shapes)
    walls, marker_count = is_dark & ~is_third_colour, 0
    for region, mask in shapes:
        max_size = min(
            max(1, _MAX_MARKER_FRACTION * max(levels.shape)),
            _MAX_MARKER_ASPECT_RATIO * min(mask.shape),
        )
        if max(mask.shape) <= max_size and large_count <= _MAX_MARKER_COUNT:
            # JPEG spreads a marker's colour to adjacent walls, which stay much nearer their own.
            distances = np.linalg.norm(pixels[region] - wall_colour, axis=2)
            min_distance = max(_MIN_MARKER_DISTANCE, 0.6 * np.median(distances[mask]))
            interior = mask & (distances >= min_distance)
            pixels[region][interior] = free_colour
            pixels[region][mask & _find_hidden_walls(walls, region)] = wall_colour
            marker_count += bool(interior.any())
        elif np.mean(is_undecided[region][mask]) > 0.5 and mask.sum() >= _MIN_COLOURED_SIZE**2:
            row, column = np.argwhere(mask)[0] + [axis_slice.start for axis_slice in region]
            raise MapError(
                f"{file_name} is ambiguous: the coloured shape at row {row}, column {column} may "
                f"be an obstacle or an annotation. Up to {_MAX_MARKER_COUNT} compact markers "
                "are free. Recolour other shapes black or white, or apply your own threshold with "
                "Map.from_mask."
            )
    return Image.fromarray(pixels), marker_count


def _get_typical_colour(pixels: UInt8Array, mask: Mask, is_coloured: Mask) -> Float64Array:
    """Return the median colour in `mask`, of its grey pixels alone if there are enough."""
    is_grey = mask & ~is_coloured
    colours = pixels[is_grey if is_grey.sum() >= _MIN_GREY_FRACTION * mask.sum() else mask]
    return np.asarray(np.median(colours[:: len(colours) // _MAX_PALETTE_SAMPLES + 1], axis=0))


def _find_hidden_walls(walls: Mask, region: Region) -> Mask:
    """Return the rows and columns of a marker's `region` that a thin, straight wall crosses."""

    def find_rows(plane: Mask, rows: slice, columns: slice) -> Mask:
        before = plane[rows, max(columns.start - _WALL_RUN, 0) : columns.start]
        after = plane[rows, columns.stop : columns.stop + _WALL_RUN]
        is_crossed = np.hstack([before, after]).sum(axis=1) == 2 * _WALL_RUN
        # If most rows are, the marker fills a corridor between thick walls.
        return np.asarray(is_crossed & (is_crossed.mean() <= 0.5))

    return np.asarray(find_rows(walls, *region)[:, None] | find_rows(walls.T, *region[::-1]))
