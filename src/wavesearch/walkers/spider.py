"""The spider policy: first-person observations, two recurrent states and adaptive computation.

- With `look`, it observes the whole maze once, and a CNN turns that into a plan with one entry per
  cell. It never observes its position again, so it must track it to read the plan.
- In one ponder step the fast GRU updates twice and the slow GRU once. Both states persist between
  moves.
- After each ponder step it predicts a halting probability, and halts at 0.5. Training penalises
  each step, as in PonderNet.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.arrays import Float64Array
from wavesearch.config import BaseConfig
from wavesearch.walkers.environment import Memory
from wavesearch.walkers.policies import (
    LossFunction,
    MazeEncoder,
    OverheadConfig,
    TensorObservations,
    TrainedPolicy,
    collect_matrices,
    get_walker_plane,
)

FAST_UPDATES = 2  # per ponder step
INPUT_WIDTH = 4 + 5 + 5  # the walls, the last move, and the last move if it succeeded
PONDER_STEP_PENALTY = 0.002
SHIFT_LOGIT_SCALE = 4


class SpiderConfig(BaseConfig):
    look: bool = Field(default=True, description="See the whole maze before the first move")
    side: int = Field(default=9, ge=5, le=31, description="The maximum maze size, with `look`")
    plan_depth: PositiveInt = Field(default=28, description="The depth of that view's CNN")
    plan_width: PositiveInt = Field(default=24, description="Its width")
    slow: PositiveInt = Field(default=64, description="The slow state's width")
    fast: PositiveInt = Field(default=32, description="The fast state's width")
    rounds: PositiveInt = Field(default=3, description="Ponder steps per move, at most")


class SpiderState(NamedTuple):
    ponder_step_count: Tensor  # [B], since the start of the episode
    slow: Tensor
    fast: Tensor
    plan_logits: Tensor  # [B, side², 5]; empty without `look`
    position: Tensor  # [B, side²]: its attention over the plan


class PonderStep(NamedTuple):
    move_logits: Tensor  # [B, 4]
    halt_logits: Tensor  # [B]
    slow: Tensor
    fast: Tensor


class SpiderPolicy(TrainedPolicy):
    config_class = SpiderConfig
    maze_family = "thin-wall"

    def __init__(self, config: SpiderConfig) -> None:
        super().__init__(config)
        self.observation_keys = ("walls", "last_move", "has_moved")
        if config.look:
            self.observation_keys += ("initial_map",)
            self.max_maze_size = config.side
            encoder_config = OverheadConfig(
                side=config.side, depth=config.plan_depth, width=config.plan_width, tied=True
            )
            self.trunk = MazeEncoder(encoder_config)
            self.advice = nn.Linear(config.plan_width, 5)
            self.shift = nn.Linear(INPUT_WIDTH, 9)
        self.embed = nn.Linear(INPUT_WIDTH + 5 * config.look, config.fast)
        self.worker = nn.GRUCell(config.fast + config.slow, config.fast)
        self.planner = nn.GRUCell(2 * config.fast, config.slow)
        self.read = nn.Linear(config.fast, 4 + 1)

    def forward(self, observations: TensorObservations, memory: Memory) -> tuple[Tensor, Memory]:
        _, logits, state = self._run_ponder_steps(observations, memory, run_all=False)
        return logits, state

    def compute_move_losses(
        self, observations: TensorObservations, memory: Memory, loss_function: LossFunction
    ) -> tuple[Tensor, Tensor, Memory]:
        """Return the expected losses under the halting distribution, the logits and the memory."""
        steps, logits, state = self._run_ponder_steps(observations, memory, run_all=True)
        *earlier_steps, last_step = steps
        losses = loss_function(last_step.move_logits)
        for step in reversed(earlier_steps):
            losses = torch.lerp(
                losses + PONDER_STEP_PENALTY,
                loss_function(step.move_logits),
                step.halt_logits.sigmoid(),
            )
        return losses, logits, state

    def count_ponder_steps(self, memory: Memory) -> Float64Array:
        return SpiderState(*memory).ponder_step_count.cpu().numpy().astype(np.float64)

    def get_plan_logits(self, memory: Memory) -> Tensor | None:
        return SpiderState(*memory).plan_logits if self.config.look else None

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        encoder_layers = self.trunk.layers if self.config.look else None
        return collect_matrices(self.worker, self.planner, encoder_layers)

    def _create_initial_state(self, observations: TensorObservations) -> SpiderState:
        config, empty = self.config, observations["walls"].float()[:, :0]
        plan_logits = position = empty
        if config.look:
            plan_logits = self.advice(self.trunk(observations["initial_map"]))
            position = get_walker_plane(observations["initial_map"], config.side)
        slow, fast = (empty.new_zeros(len(empty), width) for width in (config.slow, config.fast))
        return SpiderState(empty.new_zeros(len(empty)), slow, fast, plan_logits, position)

    def _shift_position(self, position: Tensor, inputs: Tensor) -> Tensor:
        """Return a learned mixture of nine shifts of `position`, as in a neural Turing machine."""
        size = self.config.side
        padded = functional.pad(position.view(-1, size, size), (1, 1, 1, 1))
        shifts = padded.unfold(1, size, 1).unfold(2, size, 1).reshape(-1, 9, size * size)
        weights: Tensor = (SHIFT_LOGIT_SCALE * self.shift(inputs)).softmax(dim=1)
        return (weights[..., None] * shifts).sum(dim=1)

    def _run_ponder_steps(
        self, observations: TensorObservations, memory: Memory, *, run_all: bool
    ) -> tuple[list[PonderStep], Tensor, SpiderState]:
        """Return the steps, and each walker's move logits and state at its own halting step.

        `run_all` continues after every walker has halted, as the training loss requires.
        """
        state = memory or self._create_initial_state(observations)
        step_count, slow, fast, plan_logits, position = state
        last_move = functional.one_hot(observations["last_move"], 5)
        completed_move = last_move * observations["has_moved"][:, None]
        inputs = torch.cat([observations["walls"], last_move, completed_move], dim=1).float()
        if self.config.look:
            position = self._shift_position(position, inputs) if memory else position
            planned_move = (position[..., None] * plan_logits.detach().softmax(dim=2)).sum(dim=1)
            inputs = torch.cat([inputs, 4 * planned_move], dim=1)
        embedded = self.embed(inputs)
        steps: list[PonderStep] = []
        is_active = torch.ones_like(observations["has_moved"])
        logits = embedded.new_zeros(len(embedded), 4)
        while len(steps) < self.config.rounds and (run_all or is_active.any()):
            previous_states = (steps[-1].slow, steps[-1].fast) if steps else (slow, fast)
            steps.append(step := self._run_ponder_step(embedded, *previous_states))
            slow = torch.where(is_active[:, None], step.slow, slow)
            fast = torch.where(is_active[:, None], step.fast, fast)
            logits = torch.where(is_active[:, None], step.move_logits, logits)
            step_count, is_active = step_count + is_active, is_active & (step.halt_logits < 0)
        return steps, logits, SpiderState(step_count, slow, fast, plan_logits, position)

    def _run_ponder_step(self, embedded: Tensor, slow: Tensor, fast: Tensor) -> PonderStep:
        fast_inputs = torch.cat([embedded, slow], dim=1)
        for _ in range(FAST_UPDATES):
            fast = self.worker(fast_inputs, fast)
        outputs = self.read(fast)
        slow = self.planner(torch.cat([embedded, fast], dim=1), slow)
        return PonderStep(outputs[:, :4], outputs[:, 4], slow, fast)
