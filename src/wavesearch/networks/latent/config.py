"""The latent network's hyperparameters, and the layout of its scratchpad. No torch here."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from wavesearch.config import BaseConfig

SEARCH, BACK, DRAW, DONE = range(4)  # indices into STATES

# The scratchpad's first channels. The hidden state and the encoded map follow them.
MOVE = 0  # 1 + the index of the cell's move in `directions`; 0 while its hidden state is zero
ARRIVAL = 1  # the logit that the moves lead from this cell to the goal
MARK_AGE = 2  # passes since the cell was first marked, counting that one; 0 if it never was
PATH = 3
CURSOR = 4
OUTPUT_CHANNELS = 5

# In a rollout, a cell keeps its hidden state unless a channel, whose scale is 1, would change by
# more. That keeps a faint leak from growing into a wave, and lets a CPU skip settled cells.
MIN_CHANGE = 0.1
MARK_THRESHOLD = 1.0  # a cell is marked while its arrival logit exceeds this
SETTLED_AGE = 4  # MARK_AGE stops here: a better route has had three passes to arrive
MOVES_PER_PASS = 32  # of the cursor

_Width = Annotated[int, Field(ge=1, le=1024)]  # a model is built before its weights are checked


class LatentConfig(BaseConfig):
    """The `[size]` table of a recipe."""

    cell_size: Literal[1, 2] = Field(default=2, description="The side of a cell, in map pixels")
    connectivity: Literal[4, 8] = Field(default=8, description="The number of moves")
    channels: _Width = Field(default=16, description="Channels of a cell's hidden state")
    hidden: _Width = Field(default=32, description="The width of the recurrent cell's gated layer")
    width: _Width = Field(default=24, description="Channels of the map encoder")
    depth: int = Field(
        default=2, ge=0, le=8, description="Residual convolutions of the map encoder"
    )
    iterations: int = Field(
        default=8, ge=1, le=32, description="Iterations of the cell in one pass"
    )
    zero_rest_state: bool = Field(
        default=True,
        description="Whether a cell stays zero until a neighbour's hidden state is not",
    )

    @property
    def directions(self) -> range:
        """The direction of each move, clockwise from north, as in `search.dijkstra`."""
        return range(0, 8, 8 // self.connectivity)

    @property
    def feature_count(self) -> int:
        """Channels of the encoded map, which the recurrent cell reads in every iteration."""
        return 2 * self.hidden + self.connectivity

    @property
    def encoder_radius(self) -> int:
        """How many cells away an obstacle can change a cell's features."""
        return 1 + sum(range(1, self.depth + 1))


class LatentTaskConfig(BaseConfig):
    """The `[task]` table of a recipe."""

    samples: int = Field(default=8, ge=1, le=4096, description="Searches that a step continues")
    unrolled_iterations: int = Field(
        default=16, ge=4, le=1024, description="Iterations per step, through which gradients flow"
    )
    deadline: float = Field(
        default=1.3,
        ge=0,
        le=100,
        description="Iterations per cell of a route's length, after which its move must be right",
    )
    starts: Annotated[int, Field(ge=1, le=4096)] | Literal["all"] = Field(
        default=8, description="Routes per crop of a district"
    )
    price_weight: float = Field(
        default=0.25,
        ge=0,
        le=1,
        description="The fraction of the clearance price that those routes count",
    )
    crop_size: int = Field(
        default=32, ge=8, le=512, description="The side of a crop, in map pixels"
    )
    symmetries: bool = Field(
        default=True, description="Whether crops of given routes are flipped and turned"
    )
    generated_routes: PositiveInt = Field(
        default=1000, description="Routes to take from a maze generator"
    )
    restart_probability: float = Field(
        default=0.4,
        gt=0,
        le=1,
        description="The probability per step that a finished search is replaced",
    )
    on_time_weight: NonNegativeFloat = Field(
        default=0.0, description="The loss weight of a move at exactly its deadline"
    )
    arrival_weight: NonNegativeFloat = Field(default=1.0, description="The loss weight of arrival")
    settling_weight: NonNegativeFloat = Field(
        default=0.6, description="The loss weight of changes in the hidden state"
    )
    validation_routes: PositiveInt = Field(default=100, description="Routes in the validation set")
    validation_window: PositiveInt = Field(
        default=128, description="Their window on a district, in metres"
    )


def get_next_state(
    state: int, start_is_settled: bool, start_was_marked: bool, is_growing: bool, is_at_goal: bool
) -> int:
    """Return the next state: the table to which the state token is fitted."""
    if state == SEARCH:
        if is_growing and not start_is_settled:
            return SEARCH
        return BACK if start_was_marked else DONE
    return DONE if state == DRAW else DRAW if is_at_goal else BACK


PREDICATE_COUNT = 4  # the arguments of `get_next_state` after the state
