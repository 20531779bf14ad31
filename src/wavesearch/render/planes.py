"""Images of a map, and of each of its planes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wavesearch.arrays import UInt8Array
from wavesearch.maps.grid_map import Map
from wavesearch.maps.metadata import CLASS_NAMES
from wavesearch.render import palette
from wavesearch.render.palette import Colour

_HEADER_HEIGHT, _FOOTER_HEIGHT, _MARGIN, _MIN_WIDTH = 30, 46, 10, 520
_MAP_SIZE, _PANEL_SIZE = 900, 640  # the map's longer side in pixels, at most
_MAX_COLUMN_COUNT = 3
_ORANGE, _SKY_BLUE = (230, 159, 0), (86, 180, 233)
_CLASS_COLOURS: Mapping[str, Sequence[Colour]] = {
    "surface": (palette.FREE, _ORANGE, _SKY_BLUE, palette.BLOCKED),
    "establishment": (palette.FREE, _SKY_BLUE, palette.GOAL, _ORANGE),
}


def render_map(grid_map: Map, max_size: int = _MAP_SIZE) -> Image.Image:
    """Return an image of the free, blocked and unknown cells, at most `max_size` pixels long."""
    legend = {"free": palette.FREE, "blocked": palette.BLOCKED}
    height_m, width_m = (size * grid_map.cell_m for size in grid_map.shape)
    title = f"{width_m:,.0f} m by {height_m:,.0f} m"
    return _render_panel(grid_map, grid_map.blocked.view(np.uint8), title, legend, max_size)


def planes_picture(ground: Map, side: int = _PANEL_SIZE) -> Image.Image:
    """Return an image of the map `ground`, its prices and its class planes, side by side.

    Each panel's map is at most `side` pixels long.
    """
    price_legend = _create_sequential_legend([f"{doubled / 2:g}" for doubled in range(2, 11)])
    price_indices = np.rint(2 * (ground.price - 1)).astype(np.uint8)
    price_indices[ground.blocked] = len(price_legend)
    price_legend["blocked"] = palette.BLOCKED
    panels = [
        render_map(ground, side),
        _render_panel(ground, price_indices, "price", price_legend, side),
    ]
    for name, plane in ground.classes.items():
        labels = CLASS_NAMES.get(name) or [str(value) for value in range(plane.max() + 1)]
        if name in _CLASS_COLOURS:
            legend = dict(zip(labels, _CLASS_COLOURS[name], strict=True))
        else:
            legend = _create_sequential_legend(labels)
        panels.append(_render_panel(ground, plane, name, legend, side))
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


def _render_panel(
    grid_map: Map, plane: UInt8Array, title: str, legend: Mapping[str, Colour], max_size: int
) -> Image.Image:
    """Return an image of `plane`, whose values are indices into `legend`."""
    if grid_map.covered is not None and not grid_map.covered.all():
        plane = np.where(grid_map.covered, plane, np.uint8(len(legend)))
        legend = {**legend, "unknown": palette.UNCOVERED}
    cells = Image.fromarray(plane)
    cells.putpalette(np.array(list(legend.values()), np.uint8).tobytes())
    scale = min(max_size // max(grid_map.shape), 32) or max_size / max(grid_map.shape)
    width, height = (max(round(size * scale), 1) for size in cells.size)
    map_image = cells.convert("RGB").resize((width, height), Image.Resampling.BOX)

    panel_size = max(width + 2 * _MARGIN, _MIN_WIDTH), _HEADER_HEIGHT + height + _FOOTER_HEIGHT
    panel = Image.new("RGB", panel_size, "white")
    panel.paste(map_image, (_MARGIN, _HEADER_HEIGHT))
    draw, font = ImageDraw.Draw(panel), ImageFont.load_default(12)
    draw.text((_MARGIN, _HEADER_HEIGHT / 2), title, palette.INK, ImageFont.load_default(16), "lm")
    x, y = float(_MARGIN), panel.height - _FOOTER_HEIGHT + 14
    for label, colour in legend.items():
        draw.rectangle((x, y - 5, x + 10, y + 5), colour, palette.UNCOVERED)
        draw.text((x + 14, y), label, palette.INK, font, "lm")
        x += 22 + draw.textlength(label, font)
    draw.text((_MARGIN, y + 20), grid_map.credit, palette.INK, font, "lm")
    return panel
