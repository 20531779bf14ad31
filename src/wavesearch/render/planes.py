"""Images of a map, and of each of its planes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from PIL import Image

from wavesearch.maps.grid_map import Map, format_extent
from wavesearch.maps.metadata import CLASS_NAMES
from wavesearch.panels import MAP_LEGEND, Colour, render_panel
from wavesearch.render import palette

_PANEL_SIZE = 640  # the map's longer side in pixels, at most
_MAX_COLUMN_COUNT = 3
_ORANGE, _SKY_BLUE = (230, 159, 0), (86, 180, 233)
_CLASS_COLOURS: Mapping[str, Sequence[Colour]] = {
    "surface": (palette.FREE, _ORANGE, _SKY_BLUE, palette.BLOCKED),
    "establishment": (palette.FREE, _SKY_BLUE, palette.GOAL, _ORANGE),
}


def planes_picture(ground: Map, side: int = _PANEL_SIZE) -> Image.Image:
    """Return an image of the map `ground`, its prices and its class planes, side by side.

    Each panel's map is at most `side` pixels long.
    """
    price_legend = _create_sequential_legend([f"{doubled / 2:g}" for doubled in range(2, 11)])
    price_indices = np.rint(2 * (ground.price - 1)).astype(np.uint8)
    price_indices[ground.blocked] = len(price_legend)
    price_legend["blocked"] = palette.BLOCKED
    render_plane = partial(
        render_panel, covered=ground.covered, attribution=ground.credit, max_size=side
    )
    panels = [
        render_plane(ground.blocked.view(np.uint8), format_extent(ground), MAP_LEGEND),
        render_plane(price_indices, "price", price_legend),
    ]
    for name, plane in ground.classes.items():
        labels = CLASS_NAMES.get(name) or [str(value) for value in range(plane.max() + 1)]
        if name in _CLASS_COLOURS:
            legend = dict(zip(labels, _CLASS_COLOURS[name], strict=True))
        else:
            legend = _create_sequential_legend(labels)
        panels.append(render_plane(plane, name, legend))
    (width, height), column_count = panels[0].size, min(len(panels), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(panels) / column_count)
    image = Image.new("RGB", (column_count * width, row_count * height), "white")
    for index, panel in enumerate(panels):
        image.paste(panel, (index % column_count * width, index // column_count * height))
    return image


def _create_sequential_legend(labels: Sequence[str]) -> dict[str, Colour]:
    """Return colours from light to dark, so that their order is visible in greyscale too."""
    stops = np.array([palette.FREE, (250, 200, 90), (200, 70, 0), (110, 10, 40)])
    positions = np.linspace(0, len(stops) - 1, len(labels))
    red, green, blue = (
        np.interp(positions, range(len(stops)), channel).astype(int).tolist() for channel in stops.T
    )
    return dict(zip(labels, zip(red, green, blue, strict=True), strict=True))
