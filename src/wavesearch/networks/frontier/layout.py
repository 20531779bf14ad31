"""The frontier network's configuration, and the layout of its inputs and outputs per cell.

This module does not import torch. Custom models import CELLS, FEATURES, OUTPUTS and FrontierSize.
"""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from wavesearch.config import BaseConfig
from wavesearch.search.route import CellState

# Cell states and rollout states are plain integers, which numba compiles in as constants.
CELL_STATE_COUNT = 5
EMPTY, OPEN, CLOSED, PATH, CURSOR = map(int, list(CellState)[:CELL_STATE_COUNT])
SEARCH, BACK, DRAW, DONE = range(4)

CELLS = 4  # per token: a patch of 2 × 2 cells in row-major order

# The first index of each group of a cell's input features.
BLOCKED, PRICE, START, GOAL, BUDGET = range(5)
CELL_STATE = 5  # 5, one-hot
DIRECTIONS = 10  # 8: in SEARCH, an empty cell's or orphan's blocked moves; in BACK, the parent
CURSOR_DIRECTIONS = 18  # 8: in BACK, a cursor's parent direction, one-hot
ORPHAN = 18  # in SEARCH: an open cell whose parent direction points at an empty cell
HEADING = 19  # 2: in SEARCH, α × the unit vector to the goal
BORDER = 21  # in SEARCH: a cell with a move to an empty cell of an inactive patch
STATE = 26  # 3, one-hot
FEATURES = 29

# A cell's outputs. They start with the logits of its next cell state.
PARENT_LOGITS = CELL_STATE_COUNT  # 9: a direction, or KEEP_PARENT
BUDGET_OUTPUT = 14
OUTPUTS = 15
KEEP_PARENT = 8

# Each cell reports four predicates of the input scratchpad to the state token: it is open, it is
# the reached goal, it is a cursor, it is a cursor on the start.
PREDICATE_COUNT = 4

# An open cell's remaining budget is the cost that the wave may still spend from it.
BUDGET_SCALE = 3.0  # features and outputs hold the budget divided by this
MIN_BUDGET, MAX_BUDGET = -0.5, 10.0
BACK_STEPS = 2  # parent pointers that a cursor follows in one pass

# Bounded, because a model is allocated before its weights are validated.
_Width = Annotated[int, Field(ge=1, le=2**16)]


class FrontierSize(BaseConfig):
    """The recipe's [size]."""

    input_width: ClassVar[int] = CELLS * FEATURES  # of a token, for custom trunks
    output_width: ClassVar[int] = CELLS * OUTPUTS

    width: _Width = Field(default=64, description="Token width")
    depth: int = Field(
        default=2, ge=1, le=256, description="Transformer blocks; they see 2 × `depth` cells"
    )
    hidden: _Width = Field(default=128, description="MLP width")
    key: _Width = Field(default=2, description="Key width per head")
    value: _Width = Field(default=8, description="Value width per head")
    reach: int = Field(
        default=3,
        ge=1,
        le=8,
        description="The plain wave's cost per pass, and the active radius",
    )
    region: Literal["square", "budget"] = Field(
        default="square",
        description="Active cells around an open one: all, or those within `reach` "
        "plus its remaining budget",
    )
    back_trunk: bool = Field(default=False, description="A second trunk for BACK")
    sees_orphans: bool = Field(default=False, description="An input that marks orphans")
    blocked_logit: float = Field(
        default=-56, le=0, description="The initial logit of a parent across a blocked move"
    )
    goal_weight: float = Field(
        default=0,
        ge=0,
        le=0.9,
        description="α of the directed wave; above 0, it replaces `region`",
    )
