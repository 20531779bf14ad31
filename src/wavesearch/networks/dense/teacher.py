"""The teacher: exact cost fields, and the labels of SEARCH, BACK and the state token."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Float32Array, Float64Array, Mask, UInt8Array
from wavesearch.jit import compile_kernel
from wavesearch.maps.grid_map import compute_clearance_prices
from wavesearch.networks.dense.config import (
    BACK,
    DONE,
    DRAW,
    EMPTY,
    MAX_DEPTH,
    SEARCH,
)
from wavesearch.runs.custom_code import CustomCode, require_plane, wrap_custom_errors
from wavesearch.search.cells import CELL_SIZE, downsample_mask, draw_coarse_path
from wavesearch.search.dijkstra import SearchTree, dijkstra_kernel
from wavesearch.training.symmetries import apply_symmetry

PRICE_WEIGHT = 0.8  # the default fraction of each price above 1 that the wave counts
UNREACHABLE = 1e6  # the cost of a pixel that no path reaches; finite, so that sums are defined
LEAK_DEPTH = -0.5  # a reached cell whose true depth is lower has leaked
TEMPERATURE = 0.7  # of the soft labels, in units of cost
OFF_PATH, BESIDE_PATH, ON_PATH = range(3)

_BACK_RADIUS = 2.4  # in bands: how far from the cursor BACK labels are computed
_DEPTH_REWARD = 0.6  # below 1, so that the best next cursor is the first cell of depth 1


def get_next_state(state: int, cursor_reached: bool, has_deep: bool, has_recent: bool) -> int:
    """Return the state that follows `state`, from the predicates of the written scratchpad."""
    if state == SEARCH:
        return BACK if cursor_reached else SEARCH if has_recent else DRAW
    if state == BACK:
        return BACK if has_deep else DRAW
    return DONE


@dataclass
class DenseTeacher:
    """The cost field that SEARCH learns. A recipe's `teacher` may name a subclass."""

    clearance_price: float  # the districts', times `task.price_weight`

    def compute_prices(self, blocked: Mask) -> Float32Array:
        """Return each pixel's price, of at least 1. BACK draws the cheapest path under it."""
        return compute_clearance_prices(blocked, self.clearance_price)

    def compute_costs(
        self, blocked: Mask, price: Float32Array, seed_cost: Float64Array
    ) -> Float64Array:
        """Return the cost at which the wave reaches each pixel, or UNREACHABLE.

        It starts at the pixels whose `seed_cost` is below UNREACHABLE, with that cost.
        """
        return search_from_seeds(blocked, price, seed_cost).cost


class CheckedTeacher(DenseTeacher):
    """Calls the teacher of `code`, or the default one, and validates what it returns."""

    def __init__(self, code: CustomCode | None, clearance_price: float) -> None:
        self._code = code
        with wrap_custom_errors(code):
            teacher_class = code.load_class(DenseTeacher) if code else DenseTeacher
            self._teacher: DenseTeacher = teacher_class(clearance_price)

    def compute_prices(self, blocked: Mask) -> Float32Array:
        with wrap_custom_errors(self._code):
            price = require_plane(self._teacher.compute_prices(blocked), blocked.shape, "prices")
            if not price[~blocked].min() >= 1:
                raise ValueError(f"it returned the price {price[~blocked].min():g}, not at least 1")
        return np.ascontiguousarray(price, np.float32)

    def compute_costs(
        self, blocked: Mask, price: Float32Array, seed_cost: Float64Array
    ) -> Float64Array:
        with wrap_custom_errors(self._code):
            cost = self._teacher.compute_costs(blocked, price, seed_cost)
            return np.fmin(require_plane(cost, blocked.shape, "costs"), UNREACHABLE, order="C")


def search_from_seeds(
    blocked: Mask,
    price: Float32Array,
    seed_cost: Float64Array,
    *,
    goal: tuple[int, int] = (-1, -1),
    limit: float = math.inf,
) -> SearchTree:
    """Run Dijkstra from the pixels whose `seed_cost` is below UNREACHABLE.

    It stops at the pixel `goal` or the cost `limit`. Pixels not reached then cost UNREACHABLE.
    """
    status, parent = np.zeros((2, *blocked.shape), np.uint8)
    tree = SearchTree(status, seed_cost.copy(), np.empty(blocked.shape), parent)
    seeds = np.ascontiguousarray(np.argwhere(seed_cost < UNREACHABLE))
    dijkstra_kernel(
        blocked, price, seeds, goal, limit, False, 0, status, tree.cost, tree.path_length, parent
    )
    tree.cost[~tree.reached] = UNREACHABLE
    return tree


def create_cell_seeds(excluded: Mask, cell: int) -> Float64Array:
    """Return seed costs of 0 on the pixels of the cell with index `cell` that are not excluded."""
    row, column = divmod(cell, excluded.shape[1] // CELL_SIZE)
    pixels = np.s_[2 * row : 2 * row + 2, 2 * column : 2 * column + 2]
    seed_cost = np.full(excluded.shape, UNREACHABLE)
    seed_cost[pixels] = UNREACHABLE * excluded[pixels]
    return seed_cost


@compile_kernel
def compute_cell_costs(cost: Float64Array) -> Float64Array:
    """Return the least of each cell's four pixel costs, as [cells]."""
    upper = np.minimum(cost[::2, ::2], cost[::2, 1::2])
    return np.minimum(upper, np.minimum(cost[1::2, ::2], cost[1::2, 1::2])).ravel()


@dataclass(frozen=True, eq=False)
class Episode:
    """A square crop with its true cost field, and a scratchpad part of the way through SEARCH."""

    blocked: Mask  # [size, size], as are the next two
    price: Float32Array
    cost: Float64Array  # relative to the scratchpad's front, so negative behind it
    depth: Float32Array  # [cells]: the scratchpad, from the teacher or from the network
    pass_count: int = 0
    replay_count: int = 0  # how often it has entered the replay buffer

    def apply_symmetry(self, symmetry_index: int) -> Episode:
        """Return the episode under one of the square's eight symmetries."""
        planes = self.blocked, self.price, self.cost, self.depth.reshape(len(self.cost[::2]), -1)
        blocked, price, cost, depth = (apply_symmetry(plane, symmetry_index) for plane in planes)
        return replace(self, blocked=blocked, price=price, cost=cost, depth=depth.ravel())


def compute_true_depth(cost: Float64Array, band: float) -> Float32Array:
    """Return each cell's depth, for pixel costs relative to the front; negative beyond it."""
    return (compute_cell_costs(cost) / -band).astype(np.float32)


def create_scratchpad_depth(true_depth: Float32Array) -> Float32Array:
    """Return the teacher's scratchpad: `true_depth`, with the cells beyond the front empty."""
    return np.where(true_depth >= 0, true_depth, np.float32(EMPTY))


class BackSample(NamedTuple):
    """Two cursors on an episode's scratchpad, and the labels of that BACK pass, each [cells]."""

    depth: Float32Array  # the episode's, or that with a decoy
    cursor: int
    previous: int
    cursor_probabilities: Float32Array  # all zero if no cell of depth 1 is within reach
    is_wrong_cursor: Mask
    path_labels: UInt8Array  # OFF_PATH, BESIDE_PATH or ON_PATH


def sample_back_pass(episode: Episode, band: float, rng: Generator) -> BackSample:
    """Sample a cursor and a previous cursor as a rollout has them, and label the pass."""
    blocked, cell_cost = episode.blocked, compute_cell_costs(episode.cost)
    # A cell whose two free pixels touch only at a corner lies on both sides of a fence.
    is_split = _find_split_cells(blocked)
    cursor = _sample_cursor(episode, cell_cost, band, rng)
    seed_cost = create_cell_seeds(episode.cost > cell_cost[cursor] + band / 2, cursor)
    tree = search_from_seeds(blocked, episode.price, seed_cost, limit=_BACK_RADIUS * band)
    distance = compute_cell_costs(tree.cost)

    is_candidate = (episode.depth >= 1) & (cell_cost < -LEAK_DEPTH * band)
    score = distance - _DEPTH_REWARD * band * np.minimum(episode.depth, MAX_DEPTH)
    score = np.where(is_candidate, score + band / 4 * is_split, UNREACHABLE)
    regret, has_target = score - score.min(), score.min() < UNREACHABLE / 2
    probabilities = np.exp(-np.minimum(regret / TEMPERATURE, 30)) * has_target
    probabilities /= max(probabilities.sum(), 1)

    detour = np.maximum(cell_cost[cursor] + distance - cell_cost, 0)
    mismatch = np.abs(distance - band * _sample_segment_length(rng)) + detour + 4 * is_split
    previous = int((mismatch - rng.gumbel(size=len(mismatch))).argmin())
    if rng.random() < 0.08:  # as in the first BACK pass
        previous = cursor
    end = (create_cell_seeds(blocked, previous) + tree.cost).argmin()
    path = tree.get_path(divmod(int(end), len(blocked)))
    path_labels = np.uint8(BESIDE_PATH) * (
        draw_coarse_path(path, blocked.shape) & downsample_mask(~blocked)
    )
    path_labels[*path.T // CELL_SIZE] = ON_PATH
    depth = episode.depth
    if rng.random() < 0.3:
        depth = _add_decoy(episode, (distance == UNREACHABLE) & (cell_cost > band), band, rng)
    return BackSample(
        depth,
        cursor,
        previous,
        probabilities.astype(np.float32),
        regret > band / 2 if has_target else distance == UNREACHABLE,
        path_labels.ravel(),
    )


def _add_decoy(episode: Episode, eligible: Mask, band: float, rng: Generator) -> Float32Array:
    """Return the episode's depths plus a small wave from one of the `eligible` cells.

    A leak leaves such a wave, and in BACK its source looks like the start.
    """
    if not len(cells := np.flatnonzero(eligible & ~episode.blocked[::2, ::2].ravel())):
        return episode.depth
    seed_cost = create_cell_seeds(episode.blocked, int(rng.choice(cells)))
    front = rng.uniform(1, 1.2)
    tree = search_from_seeds(episode.blocked, episode.price, seed_cost, limit=front * band)
    decoy = create_scratchpad_depth(compute_true_depth(tree.cost - front * band, band))
    return np.where(eligible & (episode.depth == EMPTY), decoy, episode.depth)


def _sample_cursor(episode: Episode, cell_cost: Float64Array, band: float, rng: Generator) -> int:
    is_reached = episode.depth > EMPTY
    if rng.random() < 0.12:  # a cursor that has fallen behind the retreating front
        eligible = ~is_reached & (cell_cost < 0.8 * band)
    else:
        max_depth = (0.4, 1.0, 2.5)[int(np.searchsorted([0.65, 0.94], rng.random()))]
        eligible = is_reached & (episode.depth < max_depth) & (cell_cost < -LEAK_DEPTH * band)
    if not eligible.any():
        eligible = cell_cost < UNREACHABLE / 2
    # Weighted by price, since narrow passages have few cells and cause most errors.
    weights = np.cumsum(eligible * episode.price[::2, ::2].ravel() ** 2)
    return int(np.searchsorted(weights, rng.random() * weights[-1], side="right"))


def _sample_segment_length(rng: Generator) -> float:
    """Return the cost between the two cursors, in bands."""
    low, high = ((0.7, 1.45), (0.7, 2.2), (0.0, 1.45))[
        int(np.searchsorted([0.65, 0.8], rng.random()))
    ]
    return rng.uniform(low, high)


@compile_kernel
def _find_split_cells(blocked: Mask) -> Mask:
    north_west, north_east = blocked[::2, ::2], blocked[::2, 1::2]
    is_split = (north_west == blocked[1::2, 1::2]) & (north_east == blocked[1::2, ::2])
    return (is_split & (north_west != north_east)).ravel()  # type: ignore[no-any-return]
