"""The frontier network's training settings. This module does not import torch."""

from __future__ import annotations

from typing import Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from wavesearch.config import BaseConfig
from wavesearch.runs.run import CONFIG_FILE, Run


class FrontierTaskConfig(BaseConfig):
    """The recipe's [task]."""

    rollouts: PositiveInt = Field(default=22, description="Rollouts per step")
    drills: NonNegativeInt = Field(default=2, description="Synthetic BACK samples per step")
    replays: NonNegativeInt = Field(default=4, description="Replayed hard examples per step")
    own_pads: float = Field(
        default=0.7,
        ge=0,
        le=1,
        description="The final probability of continuing from the network's output",
    )
    four_connected: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="The fraction of 4-connected maps; at 0, the run rejects them",
    )
    # Below 1, near ties go to the shorter path, so a small error cannot select a much longer route.
    price_weight: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="The fraction of each price above 1 that the plain wave counts",
    )
    sees_price: bool = Field(
        default=True, description="`false` hides prices from the network, not the teacher"
    )
    harm_weight: NonNegativeFloat = Field(
        default=3.0, description="The loss weight of invalid outputs"
    )
    parent_weight: NonNegativeFloat = Field(default=0.5, description="The loss weight of parents")
    budget_weight: NonNegativeFloat = Field(default=0.5, description="The loss weight of budgets")
    parent_tolerance: NonNegativeFloat = Field(
        default=0.08, description="Parents within this cost of the best are optimal"
    )
    back_weight: NonNegativeFloat = Field(default=1.0, description="The loss weight of BACK")
    validation_routes: PositiveInt = Field(default=100, description="Validation routes")
    validation_window: PositiveInt = Field(default=128, description="Their window, in metres")

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """Return the settings that `run` was trained with. Unknown keys do not prevent its use."""
        task = (run.config.recipe or {}).get("task", {})
        known = {key: task[key] for key in cls.model_fields if key in task}
        return cls.from_dict(known, run.directory / CONFIG_FILE)

    @property
    def visible_price_weight(self) -> float:
        """The `price_weight` of the inputs and the patch selection."""
        return self.price_weight if self.sees_price else 0.0
