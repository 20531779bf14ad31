"""The dense network's hyperparameters, and the layout of its inputs and outputs. No torch here."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

from pydantic import Field

from wavesearch.config import BaseConfig

SEARCH, BACK, DRAW, DONE = range(4)  # indices into STATES

PATCH_SIZE = 4  # a token is a patch of 4 × 4 pixels,
CELLS = 4  # which holds 2 × 2 scratchpad cells, row by row
HEADS = 8  # one for each neighbouring patch

# The scratchpad's channels. The cursors are one-hot. No pass reads the last pass's outputs.
DEPTH, PATH, CURSOR, PREVIOUS = range(4)
LAST_OUTPUTS = slice(4, 8)
CHANNELS = 8

# A cell's depth is (the front's cost − the cell's cost) ÷ band.
EMPTY = -1.0  # the depth of a cell that is not reached
MIN_DEPTH, MAX_DEPTH = -0.5, 2.0  # the range of a new cell's depth, and of the depth features
# The depth that a BACK pass removes. In open ground a whole band is five patches, further than
# the cursor's signal reliably travels. It must divide 1, so that the start passes through depth 1.
BACK_STEP = 0.5

# A cell's input features: the obstacle values of the 4 × 4 pixels centred on it, the six of
# `encode_cell`, and whether the state is past SEARCH.
PIXEL_FEATURES, FEATURES = 16, 23
OBSTACLE_MEAN, CURSOR_SCALE = 0.3, 5.0

# A cell's outputs, in the order of LAST_OUTPUTS.
REACHED_LOGIT, NEW_DEPTH, CURSOR_LOGIT, PATH_LOGIT = range(4)
OUTPUTS = 4
PROBE_TARGETS = 5  # in training: its four open sides, and whether a diagonal fence splits it

# The state token's predicates: the written scratchpad has a reached cursor (a depth of at least
# BACK_STEP), a deep cell (at least 1), and a recent cell. SEARCH goes to BACK with a reached
# cursor, and else to DRAW without a recent cell. BACK goes to DRAW without a deep cell.
PREDICATES = 3
CELL_FLAGS = 4  # what they read of a cell: whether it is the cursor, reached, deep and recent
# A cell is recent if it was reached before the pass, is still reached, and depth < RECENT_DEPTH.
# A front that pauses therefore has two more passes, the last with saturated features, to resume;
# and a cell that is added and erased in turn never keeps a search running.
RECENT_DEPTH = MAX_DEPTH + 2

_Width = Annotated[int, Field(ge=1, le=2**16)]  # a model is built before its weights are checked


def encode_cell(depth: Any, cursor: Any, previous: Any, is_backtracing: Any) -> tuple[Any, ...]:
    """Return a cell's scratchpad features, of tensors or numbers. `depth` is at most MAX_DEPTH."""
    is_reached, is_deep = 1.0 * (depth > EMPTY), 1.0 * (depth >= 1)
    shallowness, excess_depth = 2 * (1 - depth) * (is_reached - is_deep), (depth - 1) * is_deep
    scale = CURSOR_SCALE * is_backtracing  # so SEARCH does not see the goal
    return is_reached, shallowness, excess_depth, is_deep, scale * cursor, scale * previous


class DenseConfig(BaseConfig):
    """The `[size]` table of a recipe."""

    input_width: ClassVar[int] = CELLS * FEATURES  # of a token, for custom trunks
    output_width: ClassVar[int] = CELLS * OUTPUTS

    width: _Width = Field(default=48, description="Token width")
    depth: int = Field(default=8, ge=1, le=256, description="Transformer blocks")
    hidden: _Width = Field(default=64, description="MLP width")
    key: _Width = Field(default=2, description="Key width per head")
    value: _Width = Field(default=6, description="Value width per head")
    stem: _Width = Field(default=48, description="Channels of the per-cell input layer")
    band: float = Field(
        default=20.0, ge=4, le=40, description="The wave's cost per pass; keep it under 3 × `depth`"
    )
