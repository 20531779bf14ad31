"""The walkers' training tasks: imitation of shortest paths, or simulated annealing."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from wavesearch.arrays import Mask
from wavesearch.config import BaseConfig
from wavesearch.registry import get_model_spec
from wavesearch.routes.sampling import create_rng
from wavesearch.runs.run import POLICY_FILE
from wavesearch.training.recipe import Recipe
from wavesearch.training.task import Task
from wavesearch.walkers.environment import MazeEnvironment, Memory, run_episodes
from wavesearch.walkers.mazes import STAY, MazeBatch, generate_mazes, load_training_pool
from wavesearch.walkers.policies import OverheadPolicy, TrainedPolicy, select_right_hand_moves
from wavesearch.walkers.tiny import TinyPolicy


class WalkerTaskConfig(BaseConfig):
    """The recipe's [task]."""

    sides: tuple[PositiveInt, ...] = Field(min_length=1, description="Maze sizes, 5–201 cells")
    mazes: PositiveInt = Field(
        default=80_000, description="Training mazes, counting four endpoint pairs per layout"
    )
    batch: PositiveInt = Field(default=128, description="Mazes per step")
    moves: PositiveInt = Field(default=24, description="An episode's maximum length")
    own_moves: float = Field(
        default=1.0, ge=0, le=1, description="The probability of an on-policy move"
    )
    hand_weight: NonNegativeFloat = Field(
        default=0.0, description="The loss weight of a wall follower as second teacher"
    )
    validation_mazes: PositiveInt = Field(default=500, description="Validation mazes")


class WalkerTask(Task[BaseConfig, WalkerTaskConfig]):
    """Trains the policy class that the registry names as the network's loader."""

    config_class = WalkerTaskConfig
    model: TrainedPolicy

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        policy_class = get_model_spec(recipe.network).resolve("loader")
        self.size_class = policy_class.config_class
        super().__init__(recipe, device)
        self.model = policy_class(self.size).to(device)
        sizes = self.config.sides
        self.model.validate_maze_size(recipe.network, max(sizes))
        self._pool = load_training_pool(recipe.districts, sizes, self.config.mazes)
        self._validation_mazes = generate_mazes(
            recipe.districts, sizes, "val", n=self.config.validation_mazes, seed=0
        )

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        return self.model.get_block_matrices()

    def compute_loss(self, step: int) -> Tensor:
        rng = create_rng(self.recipe.seed, "train", step)
        mazes = self._pool[rng.integers(len(self._pool), size=self.config.batch)]
        return self.compute_batch_loss(mazes, step, rng)

    @abstractmethod
    def compute_batch_loss(self, mazes: MazeBatch, step: int, rng: Generator) -> Tensor:
        """Return the scalar loss on `mazes`, the batch of `step`."""

    def validate(self) -> dict[str, float]:
        sizes = self._validation_mazes.sizes
        reached_goal = run_episodes(self.model, self._validation_mazes).reached_goal
        return {
            f"{size} × {size}": float(reached_goal[sizes == size].mean())
            for size in np.unique(sizes)
        }


class ImitationTask(WalkerTask):
    """Labels every move of episodes that are sampled from the policy itself, as in DAgger."""

    def compute_batch_loss(self, mazes: MazeBatch, step: int, rng: Generator) -> Tensor:
        policy, environment = self.model, MazeEnvironment(mazes)
        move_losses, plan_loss = [], torch.zeros(())
        memory: Memory = ()
        while len(environment.maze_indices) and environment.move_count < self.config.moves:
            optimal_moves = environment.optimal_moves[:, :STAY]
            observations = environment.get_observations(policy.observation_keys)
            losses, logits, memory = policy.compute_move_losses(
                policy.convert_observations(observations),
                memory,
                partial(self._compute_move_losses, environment),
            )
            move_losses.append(losses)
            if environment.move_count == 0 and (plan := policy.get_plan_logits(memory)) is not None:
                plan_loss = compute_plan_loss(plan, mazes)
            is_on_policy = rng.random((len(optimal_moves), 1)) < self.config.own_moves
            scores = np.where(is_on_policy, logits.detach().cpu().numpy(), 1e4 * optimal_moves)
            environment.apply_moves((scores + rng.gumbel(size=scores.shape)).argmax(axis=1))
            memory = environment.retain_walkers(~environment.is_at_goal, memory)
        return torch.cat(move_losses).mean() + plan_loss

    def _compute_move_losses(self, environment: MazeEnvironment, logits: Tensor) -> Tensor:
        losses = compute_set_nll(logits, environment.optimal_moves[:, :STAY])
        if weight := self.config.hand_weight:
            moves = select_right_hand_moves(environment.adjacent_walls, environment.history[:, 0])
            losses = losses + weight * compute_set_nll(logits, np.eye(4, dtype=bool)[moves])
        return losses


class OverheadTask(WalkerTask):
    """Labels all cells of a maze in one forward pass."""

    model: OverheadPolicy

    def compute_batch_loss(self, mazes: MazeBatch, step: int, rng: Generator) -> Tensor:
        observations = MazeEnvironment(mazes).get_observations(self.model.observation_keys)
        planes = self.model.convert_observations(observations)["map"]
        return compute_plan_loss(self.model.predict_all_cells(planes), mazes)


class AnnealingTask(WalkerTask):
    """Updates the policy's bytes directly. Its loss is the failure rate, and has no gradient."""

    model: TinyPolicy

    def compute_batch_loss(self, mazes: MazeBatch, step: int, rng: Generator) -> Tensor:
        return torch.tensor(self.model.run_annealing_step(mazes, step / self.recipe.steps, rng))

    def get_extra_files(self) -> dict[str, bytes]:
        return {POLICY_FILE: self.model.to_bytes()}


def compute_plan_loss(logits: Tensor, mazes: MazeBatch) -> Tensor:
    """Return the mean loss of `logits` [B, size², 5] over the cells that can reach the goal."""
    padded_size, maze_size = round(logits.shape[1] ** 0.5), mazes.distance.shape[1]
    logits = logits.reshape(len(mazes), padded_size, padded_size, -1)[:, :maze_size, :maze_size]
    is_reachable = torch.as_tensor(mazes.distance >= 0, device=logits.device)
    return compute_set_nll(logits, mazes.optimal_moves)[is_reachable].mean()


def compute_set_nll(logits: Tensor, members: Mask) -> Tensor:
    """Return −log of the total probability of `members`, along the last axis of `logits`."""
    is_excluded = torch.as_tensor(~members, device=logits.device)
    return logits.logsumexp(dim=-1) - logits.masked_fill(is_excluded, -1e4).logsumexp(dim=-1)
