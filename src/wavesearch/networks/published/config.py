"""The hyperparameters of the published network, and the ids of its states."""

from __future__ import annotations

import math
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from wavesearch.config import BaseConfig
from wavesearch.search.cells import CELL_SIZE

MAP_PLANE_COUNT = 16
SEED_PLANE = 16  # the last input plane is the first scratchpad

# A state is read as a row of the condition embedding, and predicted as a class of the token head.
# Both are numbered from SEARCH in the order of STATES.
CONDITION_ROW_COUNT, TASK_ROW, SEARCH_ROW = 38, 31, 35
TOKEN_CLASS_COUNT, SEARCH_CLASS = 41, 37

PlaneIndices = Annotated[
    tuple[Annotated[int, Field(ge=0, lt=MAP_PLANE_COUNT)], ...], Field(min_length=1)
]


class PublishedConfig(BaseConfig):
    """A recipe's [size]. The defaults are the published ones: 8,856,409 parameters."""

    window: PositiveInt = Field(default=256, description="The window size, in metres")
    patch: PositiveInt = Field(
        default=16, multiple_of=CELL_SIZE, description="The patch size, in metres"
    )
    width: PositiveInt = Field(default=384, multiple_of=4, description="Token width")
    depth: PositiveInt = Field(default=4, description="Transformer blocks")
    heads: PositiveInt = Field(default=6, description="Attention heads")
    max_offset: PositiveInt = Field(
        default=7, description="The largest patch offset with its own attention bias"
    )
    front_m: int = Field(
        default=40,
        ge=2 * CELL_SIZE,
        multiple_of=CELL_SIZE,
        description="The spacing of fronts, in metres",
    )
    planes: PlaneIndices = Field(
        default=tuple(range(MAP_PLANE_COUNT)), description="The input planes"
    )

    @model_validator(mode="after")
    def _validate_divisibility(self) -> Self:
        for dividend, divisor in (("window", "patch"), ("width", "heads")):
            if getattr(self, dividend) % getattr(self, divisor):
                raise ValueError(
                    f"{dividend} is {getattr(self, dividend)}. "
                    f"Make it a multiple of {divisor}, which is {getattr(self, divisor)}."
                )
        return self

    def with_window(self, window_size: int | None) -> PublishedConfig:
        """Return a copy for `window_size` pixels, rounded up to whole patches; self for None."""
        if window_size is None:
            return self
        window_size += -window_size % self.patch
        return PublishedConfig.from_dict(
            self.model_dump() | {"window": window_size}, "The published network"
        )

    @property
    def patches_per_side(self) -> int:
        return self.window // self.patch

    @property
    def cells_per_side(self) -> int:
        return self.window // CELL_SIZE

    @property
    def max_passes(self) -> int:
        """The pass limit of a rollout, which suffices for a route of four window sides."""
        return 2 * math.ceil(4 * self.window / self.front_m) + 4
