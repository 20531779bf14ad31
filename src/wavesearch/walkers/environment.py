"""The maze environment, the observations that it offers, and running a policy in it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import Float64Array, Int64Array, Mask
from wavesearch.evaluation.statistics import SuccessRate
from wavesearch.walkers.mazes import MOVES, STAY, MazeBatch

type Observations = Mapping[str, NDArray[Any]]  # by key; the first axis is the batch
type Memory = tuple[Any, ...]  # arrays or tensors whose first axis is the batch; initially ()
type MoveOverride = Callable[[MazeEnvironment, Int64Array], Int64Array]

HISTORY_LENGTH = 3


class Policy(ABC):
    """Selects moves from the observations in `observation_keys`, and from nothing else."""

    observation_keys: tuple[str, ...]

    @abstractmethod
    def select_moves(self, observations: Observations, memory: Memory) -> tuple[Int64Array, Memory]:
        """Return an index into MOVES per walker, and the next memory."""

    def count_ponder_steps(self, memory: Memory) -> Float64Array | None:
        """Return each walker's ponder steps so far, or None if the policy does not ponder."""
        return None


class MazeEnvironment:
    """One walker per unfinished maze. A move into a wall counts, and leaves the walker in place."""

    def __init__(self, mazes: MazeBatch) -> None:
        self.mazes, self.move_count = mazes, 0
        self.maze_indices = np.arange(len(mazes))
        self.positions = mazes.start.copy()
        self.history = np.full((len(mazes), HISTORY_LENGTH), STAY)  # the latest move first
        self.has_moved = np.zeros(len(mazes), bool)

    def get_at_positions[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return the entries of `array` [B, n, n, ...] at the walkers' cells."""
        return array[self.maze_indices, self.positions[:, 0], self.positions[:, 1]]

    @property
    def is_at_goal(self) -> Mask:
        return np.equal(self.get_at_positions(self.mazes.distance), 0)

    @property
    def goal_offsets(self) -> Int64Array:
        return self.mazes.goal[self.maze_indices] - self.positions

    @property
    def adjacent_walls(self) -> Mask:
        return self.get_at_positions(self.mazes.walls)

    @property
    def optimal_moves(self) -> Mask:
        return self.get_at_positions(self.mazes.optimal_moves)

    def get_observations(self, keys: tuple[str, ...]) -> Observations:
        """Return the observations named by `keys`; "initial_map" only before the first move."""
        available_keys = (key for key in keys if key != "initial_map" or self.move_count == 0)
        return {key: OBSERVERS[key](self) for key in available_keys}

    def apply_moves(self, moves: Int64Array) -> None:
        hits_wall = self.adjacent_walls[np.arange(len(moves)), moves % STAY]
        self.has_moved = ~hits_wall & (moves != STAY)
        self.positions = self.positions + MOVES[moves] * self.has_moved[:, None]
        self.history = np.column_stack([moves, self.history[:, :-1]])
        self.move_count += 1

    def retain_walkers(self, is_active: Mask, memory: Memory) -> Memory:
        """Remove the walkers outside `is_active`, and return `memory` without their rows."""
        if is_active.all():
            return memory
        self.maze_indices, self.positions = self.maze_indices[is_active], self.positions[is_active]
        self.history, self.has_moved = self.history[is_active], self.has_moved[is_active]
        return tuple(array[is_active] for array in memory)


def _observe_map(environment: MazeEnvironment) -> Mask:
    """Return [B, 6, n, n]: four planes of walls, the walker and the goal."""
    mazes, indices = environment.mazes, environment.maze_indices
    walls = mazes.walls[indices].transpose(0, 3, 1, 2)
    markers = np.zeros_like(walls[:, :2])
    for plane, cells in enumerate((environment.positions, mazes.goal[indices])):
        markers[np.arange(len(markers)), plane, cells[:, 0], cells[:, 1]] = True
    return np.concatenate([walls, markers], axis=1)


def _is_blocked(environment: MazeEnvironment, offsets: Int64Array) -> Mask:
    """Return [B, a, b] for `offsets` [a, b, 2] from each walker. Outside the maze is blocked."""
    blocked, indices = environment.mazes.blocked, environment.maze_indices[:, None, None]
    cells = environment.positions[:, None, None] + offsets
    clipped = cells.clip(0, blocked.shape[1] - 1)
    is_outside = (cells != clipped).any(axis=-1)
    return np.asarray(blocked[indices, clipped[..., 0], clipped[..., 1]] | is_outside)


def _observe_view(environment: MazeEnvironment, size: int) -> Mask:
    """Return [B, 2, size, size] around each walker: blocked cells, and the goal."""
    offsets = np.indices((size, size)).transpose(1, 2, 0) - size // 2
    is_goal = (environment.goal_offsets[:, None, None] == offsets).all(axis=-1)
    return np.stack([_is_blocked(environment, offsets), is_goal], axis=1)


def _observe_ranges(environment: MazeEnvironment) -> Int64Array:
    """Return [B, 4]: the count of consecutive free cells in each direction."""
    distances = np.arange(1, environment.mazes.blocked.shape[1] + 1)
    rays = MOVES[:STAY, None] * distances[:, None]
    return np.asarray(_is_blocked(environment, rays).argmax(axis=-1))


def _observe_goal_ahead(environment: MazeEnvironment) -> Mask:
    """Return [B]: whether the goal lies in the half-plane that the last move faced."""
    headings = MOVES[environment.history[:, 0]]
    return np.asarray((environment.goal_offsets * headings).sum(axis=1) > 0)


OBSERVERS: Mapping[str, Callable[[MazeEnvironment], NDArray[Any]]] = {
    "map": _observe_map,
    "initial_map": _observe_map,
    "walls": lambda environment: environment.adjacent_walls,
    "last_move": lambda environment: environment.history[:, 0],
    "history": lambda environment: environment.history,
    "has_moved": lambda environment: environment.has_moved,
    "goal_ahead": _observe_goal_ahead,
    "view3": partial(_observe_view, size=3),
    "view5": partial(_observe_view, size=5),
    "offset": lambda environment: environment.goal_offsets,
    "ranges": _observe_ranges,
}


@dataclass(frozen=True)
class EpisodeResults:
    """One entry per maze."""

    reached_goal: Mask
    move_counts: Int64Array
    ponder_step_counts: Float64Array | None = None


def iterate_moves(
    policy: Policy, mazes: MazeBatch, override: MoveOverride | None = None
) -> Iterator[tuple[MazeEnvironment, Memory]]:
    """Yield the environment and memory after each move, until every episode has ended.

    `override` maps the environment and the policy's moves to the moves that are applied.
    """
    environment = MazeEnvironment(mazes)
    memory: Memory = ()
    while len(environment.maze_indices):
        observations = environment.get_observations(policy.observation_keys)
        moves, memory = policy.select_moves(observations, memory)
        environment.apply_moves(override(environment, moves) if override else moves)
        yield environment, memory
        has_moves_left = environment.move_count < mazes.max_move_counts[environment.maze_indices]
        memory = environment.retain_walkers(~environment.is_at_goal & has_moves_left, memory)


def run_episodes(
    policy: Policy, mazes: MazeBatch, override: MoveOverride | None = None
) -> EpisodeResults:
    """Return the results of `policy` on `mazes`. For `override`, see `iterate_moves`."""
    reached_goal, move_counts = np.zeros(len(mazes), bool), np.zeros(len(mazes), np.int64)
    ponder_step_counts = np.zeros(len(mazes))
    for environment, memory in iterate_moves(policy, mazes, override):
        indices = environment.maze_indices
        reached_goal[indices], move_counts[indices] = environment.is_at_goal, environment.move_count
        if (counts := policy.count_ponder_steps(memory)) is not None:
            ponder_step_counts[indices] = counts
    has_pondered = ponder_step_counts.any()
    return EpisodeResults(reached_goal, move_counts, ponder_step_counts if has_pondered else None)


def compute_move_accuracy(policy: Policy, mazes: MazeBatch) -> SuccessRate | None:
    """Return the rate of optimal moves of `policy` while it is forced along a shortest path."""
    outcomes: list[bool] = []

    def force_optimal_moves(environment: MazeEnvironment, moves: Int64Array) -> Int64Array:
        optimal_moves = environment.optimal_moves
        outcomes.extend(optimal_moves[np.arange(len(moves)), moves].tolist())
        return np.asarray(optimal_moves.argmax(axis=1))

    run_episodes(policy, mazes, force_optimal_moves)
    return SuccessRate.from_outcomes(outcomes)


def compute_recovery_rate(policy: Policy, mazes: MazeBatch) -> SuccessRate | None:
    """Return the success rate after one forced non-optimal move, at the first opportunity.

    Episodes without such an opportunity are excluded; the result is None if all are.
    """
    was_forced = np.zeros(len(mazes), bool)

    def force_wrong_move(environment: MazeEnvironment, moves: Int64Array) -> Int64Array:
        wrong_moves = ~environment.adjacent_walls & ~environment.optimal_moves[:, :STAY]
        is_forced = wrong_moves.any(axis=1) & ~was_forced[environment.maze_indices]
        was_forced[environment.maze_indices[is_forced]] = True
        return np.where(is_forced, wrong_moves.argmax(axis=1), moves)

    results = run_episodes(policy, mazes, force_wrong_move)
    return SuccessRate.from_outcomes(results.reached_goal[was_forced].tolist())
