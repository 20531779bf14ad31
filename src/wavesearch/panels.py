"""Images of a plane of cells, with a title and a legend.

This module takes plain arrays, so that a Map and a Route can display themselves in a notebook
without importing `render`, which depends on them.
"""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wavesearch.arrays import Int64Array, Mask, UInt8Array

type Colour = tuple[int, int, int]

# `render.palette` adds the colours of a search to these.
INK: Colour = (0, 0, 0)
FREE: Colour = (245, 243, 238)
BLOCKED: Colour = (72, 79, 92)
UNCOVERED: Colour = (160, 160, 160)
START: Colour = (0, 158, 115)
GOAL: Colour = (0, 114, 178)
MARKED: Colour = (204, 121, 167)
PATH: Colour = (200, 70, 0)
MAP_LEGEND = {"free": FREE, "blocked": BLOCKED}

_HEADER_HEIGHT, _FOOTER_HEIGHT, _MARGIN, _MIN_WIDTH = 30, 46, 10, 520


class Overlay(NamedTuple):
    """Cells that stay visible at any scale: each is drawn at least `min_size` pixels wide."""

    label: str
    colour: Colour
    cells: Int64Array  # (n, 2) rows and columns
    min_size: int


def render_panel(
    plane: UInt8Array,
    title: str,
    legend: Mapping[str, Colour],
    *,
    covered: Mask | None,
    attribution: str,
    max_size: int = 900,
    overlays: Sequence[Overlay] = (),
) -> Image.Image:
    """Return an image of `plane`, at most `max_size` pixels long. Its values index `legend`."""
    if covered is not None and not covered.all():
        plane = np.where(covered, plane, np.uint8(len(legend)))
        legend = {**legend, "unknown": UNCOVERED}
    cells = Image.fromarray(plane)
    cells.putpalette(np.array(list(legend.values()), np.uint8).tobytes())
    scale = min(max_size // max(plane.shape), 32) or max_size / max(plane.shape)
    width, height = (max(round(size * scale), 1) for size in cells.size)
    map_image = cells.convert("RGB").resize((width, height), Image.Resampling.BOX)

    panel_size = max(width + 2 * _MARGIN, _MIN_WIDTH), _HEADER_HEIGHT + height + _FOOTER_HEIGHT
    panel = Image.new("RGB", panel_size, "white")
    panel.paste(map_image, (_MARGIN, _HEADER_HEIGHT))
    draw, font = ImageDraw.Draw(panel), ImageFont.load_default(12)
    for label, colour, overlay_cells, min_size in overlays:
        legend, size = {**legend, label: colour}, max(scale, min_size)
        for top, left in (overlay_cells + 0.5) * scale - size / 2 + (_HEADER_HEIGHT, _MARGIN):
            draw.rectangle((left, top, left + size - 1, top + size - 1), colour)
    draw.text((_MARGIN, _HEADER_HEIGHT / 2), title, INK, ImageFont.load_default(16), "lm")
    x, y = float(_MARGIN), panel.height - _FOOTER_HEIGHT + 14
    for label, colour in legend.items():
        draw.rectangle((x, y - 5, x + 10, y + 5), colour, UNCOVERED)
        draw.text((x + 14, y), label, INK, font, "lm")
        x += 22 + draw.textlength(label, font)
    draw.text((_MARGIN, y + 20), attribution, INK, font, "lm")
    return panel


def encode_png(image: Image.Image) -> bytes:
    """Return the content of a PNG file of `image`."""
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
