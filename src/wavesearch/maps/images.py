"""Images as obstacle masks: one colour blocks, another is free, and a third is an error."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from wavesearch.arrays import Mask, UInt8Array
from wavesearch.errors import MapError
from wavesearch.maps.grid_map import validate_map_size
from wavesearch.maps.load import IMAGE_FORMATS

ROS_UNKNOWN_LEVEL = 205  # the grey that ROS's map savers write for unexplored cells
_MIN_GREY_AREA = 0.01  # as a fraction of the image; smaller areas are markers or JPEG artefacts
_MIN_GREY_CONTRAST = 0.12  # as a fraction of the image's range; closer levels count as one
_MIN_WALL_CONTRAST = 0.22  # likewise; fainter lines are compression noise or a background grid
_MIN_BACKGROUND_LEVEL = 192  # a darker colour is not the background of a transparent image


def open_image(path: Path) -> ImageFile.ImageFile:
    """Return the image at `path`, not yet decoded. The suffix selects the format."""
    Image.preinit()
    # The format's own class is used, since `Image.open` has a lower size limit than MAX_CELLS.
    image_class, _ = Image.OPEN[IMAGE_FORMATS[path.suffix.lower()]]
    return image_class(path, None)  # type: ignore[arg-type]


def load_image(path: Path) -> Image.Image:
    """Return the decoded image at `path`, once its size and checksums are validated."""
    with open_image(path) as image:
        validate_map_size(image.height, image.width)
        if image.tile:
            image.verify()  # decoding does not check the checksums of the pixel data
    with open_image(path) as image:
        return image.copy()


def has_16_bits(image: Image.Image) -> bool:
    """Return whether converting `image` to another mode would clip its values."""
    return image.mode.startswith("I")


def read_image_mask(path: Path, blocks: str) -> tuple[Mask, list[str]]:
    """Return the pixels that have the colour `blocks`, and warnings for the map's report.

    The threshold is midway between the darkest and the lightest pixel. Transparent pixels and
    coloured markers are free. MapError is raised if another threshold would give other walls.
    """
    image, warnings = ImageOps.exif_transpose(load_image(path)), []
    # From here on, dark blocks.
    if has_16_bits(image):
        levels = np.asarray(image) if blocks == "black" else 65535 - np.asarray(image)
    else:
        opaque_image = _remove_transparency(image, invert=blocks == "white")
        if Image.getmodebase(image.mode) != "L":
            from wavesearch.maps.image_analysis import erase_markers  # SciPy is slow to import

            opaque_image, marker_count = erase_markers(opaque_image, _MIN_WALL_CONTRAST, path.name)
            if marker_count:
                warnings.append(f"Coloured markers are free: {marker_count} found.")
        levels = np.asarray(opaque_image.convert("L"))
    darkest, lightest = int(levels.min()), int(levels.max())
    blocked: Mask = levels < ((darkest + lightest) / 2 if darkest < lightest else 128)
    if ((levels > darkest) & (levels < lightest)).any():
        max_level = 65535 if has_16_bits(image) else 255
        _reject_grey_areas(levels, path.name, 0 if blocks == "black" else max_level)
        _reject_grey_walls(levels, blocked, path.name)
    return blocked, warnings


def _remove_transparency(image: Image.Image, *, invert: bool) -> Image.Image:
    """Return `image` on a free background. Opacity is blended, as anti-aliasing may be in it."""
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    image = ImageOps.invert(image.convert(mode)) if invert else image.convert(mode)
    if alpha is None:
        return image
    levels: UInt8Array = np.asarray(image.convert("L"))
    lightest = int(levels.max(where=np.asarray(alpha) == 255, initial=0))
    background = Image.new("L", image.size, lightest if lightest >= _MIN_BACKGROUND_LEVEL else 255)
    return Image.composite(image, background.convert(mode), alpha)


def _reject_grey_areas(levels: NDArray[Any], file_name: str, black_level: int) -> None:
    """Raise MapError for a third class of pixels. `black_level` is 0 unless `levels` are inverted.

    Anti-aliasing and JPEG noise also produce grey pixels, but no large uniform areas of them.
    """
    darkest, lightest = int(levels.min()), int(levels.max())
    inner = levels[1:-1, 1:-1]
    is_uniform = np.ones(inner.shape, bool)
    for neighbours in levels[:-2, 1:-1], levels[2:, 1:-1], levels[1:-1, :-2], levels[1:-1, 2:]:
        is_uniform &= neighbours == inner
    values, counts = np.unique(inner[is_uniform], return_counts=True)
    area_levels = values[counts >= _MIN_GREY_AREA * levels.size]
    brightness = (area_levels - darkest) / (lightest - darkest)
    # Noise widens the range, so each level is compared with the darkest and lightest large area.
    black, white = brightness.min(initial=0.25), brightness.max(initial=0.75)
    is_grey = (brightness > black + _MIN_GREY_CONTRAST) & (brightness < white - _MIN_GREY_CONTRAST)
    grey_levels = [abs(black_level - int(level)) for level in area_levels[is_grey]]
    low, high = sorted(abs(black_level - level) for level in (darkest, lightest))
    intermediate = levels[(levels > darkest) & (levels < lightest)]
    if high == 254 and (intermediate == abs(black_level - ROS_UNKNOWN_LEVEL)).all():
        grey_levels = [ROS_UNKNOWN_LEVEL]  # ROS's exact palette
    if grey_levels:
        raise MapError(
            f"{file_name} has areas of the grey level {grey_levels[0]}, between {low} and "
            f"{high}, which may be free, blocked or unknown. If it is a ROS occupancy map, "
            "load its YAML file, which blocks unknown cells. Otherwise recolour those areas "
            "black or white, or apply your own threshold with Map.from_mask."
        )


def _reject_grey_walls(levels: NDArray[Any], blocked: Mask, file_name: str) -> None:
    """Raise MapError if `blocked` lacks a wall or a passage that another threshold would give."""
    from wavesearch.maps.image_analysis import find_faint_passage, find_faint_wall

    # Noise widens the range, so the contrast is measured from the typical level of each class.
    wall_level, free_level = np.median(levels[blocked]), np.median(levels[~blocked])
    contrast = _MIN_WALL_CONTRAST * (free_level - wall_level)
    pixel = find_faint_wall(blocked, blocked | (levels < free_level - contrast))
    pixel = pixel or find_faint_passage(blocked, blocked & (levels <= wall_level + contrast))
    if pixel:
        raise MapError(
            f"{file_name} is ambiguous: its walls depend on the threshold between black and white. "
            f"The grey pixels at row {pixel[0]}, column {pixel[1]} may be a wall or a passage, as "
            "when thin lines are anti-aliased or scaled down. Export it at a higher resolution or "
            "in pure black and white, or apply your own threshold with Map.from_mask."
        )
