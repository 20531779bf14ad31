"""The colours of a search. They are based on the Okabe-Ito palette, and differ in lightness."""

from __future__ import annotations

import numpy as np
from PIL import Image

from wavesearch import panels
from wavesearch.arrays import Float32Array, UInt8Array
from wavesearch.search.route import CellState

type Colour = panels.Colour

PAPER: Colour = (255, 255, 255)
INK, FREE, BLOCKED, UNCOVERED = panels.INK, panels.FREE, panels.BLOCKED, panels.UNCOVERED
PAINTED_WALL: Colour = (106, 61, 154)
START, GOAL = panels.START, panels.GOAL
MAX_PRICE_COLOUR: Colour = (205, 196, 176)  # free cells shade from FREE to this by their price
ACTIVE_PATCH: Colour = (170, 51, 119)
EXACT: Colour = INK
MOVE_ARROW: Colour = (30, 60, 110)
NEGATIVE_VALUE: Colour = (33, 102, 172)  # of a hidden channel
POSITIVE_VALUE: Colour = (140, 81, 10)

# In drawing order: where several cells share a pixel, the last of these is visible.
CELL_STATE_COLOURS: dict[CellState, Colour] = {
    CellState.CLOSED: (176, 218, 245),
    CellState.MARKED: panels.MARKED,
    CellState.OPEN: (230, 159, 0),
    CellState.PATH: panels.PATH,
    CellState.CURSOR: (96, 16, 0),
}
CELL_STATE_LABELS = {
    CellState.CLOSED: "searched",
    CellState.MARKED: "marked",
    CellState.OPEN: "front",
    CellState.PATH: "path",
    CellState.CURSOR: "cursor",
}

# By cost band behind the front. From ALTERNATING_BAND on, the last two colours alternate.
DEPTH_COLOURS: tuple[Colour, ...] = (
    CELL_STATE_COLOURS[CellState.OPEN],
    (248, 220, 96),
    (196, 228, 140),
    (132, 208, 168),
    (148, 224, 220),
    (104, 184, 224),
    (176, 208, 248),
    (136, 156, 228),
    (192, 184, 240),
)
ALTERNATING_BAND = len(DEPTH_COLOURS) - 2
FRAME_COLOURS = (
    FREE,
    BLOCKED,
    UNCOVERED,
    PAINTED_WALL,
    START,
    GOAL,
    MOVE_ARROW,
    *CELL_STATE_COLOURS.values(),
    *DEPTH_COLOURS,
)


def get_depth_indices(depth: Float32Array) -> UInt8Array:
    """Return 0 where `depth` (in bands) is NaN, and elsewhere 1 + an index into DEPTH_COLOURS."""
    bands = np.nan_to_num(depth).clip(0, 2**24).astype(np.int32)
    indices = np.minimum(bands, ALTERNATING_BAND + (bands - ALTERNATING_BAND) % 2)
    return np.where(np.isnan(depth), 0, indices + 1).astype(np.uint8)


def quantize_frame(frame: Image.Image) -> Image.Image:
    """Return `frame` in the one palette of all GIFs, undithered, so that no colour flickers."""
    greys = [(level,) * 3 for level in range(0, 256, 17)]  # for antialiased text
    colours = dict.fromkeys([*FRAME_COLOURS, *greys])
    palette_image = Image.new("P", (1, 1))
    palette_image.putpalette(np.array(list(colours), np.uint8).tobytes())
    return frame.quantize(palette=palette_image, dither=Image.Dither.NONE)
