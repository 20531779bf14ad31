"""The tiny policy: a lookup table of 14 bytes, optimised by simulated annealing.

The walker faces the direction of its last move, and has one memory bit and a counter.

| Bits    | Meaning |
| 0–95    | A turn and the next memory bit, per (memory bit, goal ahead, walls front/right/left) |
| 96–103  | Per wall pattern: whether a trigger inverts that memory bit |
| 104–111 | The counter's period. A counter reset is a trigger, and so is a blocked move |
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from wavesearch.arrays import Float64Array, Int64Array, Mask, UInt8Array
from wavesearch.config import BaseConfig
from wavesearch.errors import RunError
from wavesearch.jit import compile_helper, compile_kernel
from wavesearch.runs.run import POLICY_FILE
from wavesearch.walkers.environment import Memory, Observations
from wavesearch.walkers.mazes import MOVES, STAY, MazeBatch
from wavesearch.walkers.policies import TrainedPolicy

BYTE_COUNT = 14
BIT_COUNT = 8 * BYTE_COUNT
INVERT_BYTE, PERIOD_BYTE = 12, 13
MUTATIONS_PER_BATCH = 100
INITIAL_TEMPERATURE = 0.012  # as a failure rate


class TinyConfig(BaseConfig):
    """The tiny policy has no [size] keys."""


class TinyPolicy(TrainedPolicy):
    config_class = TinyConfig
    maze_family = "grids"
    observation_keys = ("walls", "last_move", "has_moved", "goal_ahead")

    def __init__(self, config: TinyConfig) -> None:
        super().__init__(config)
        self.policy_bytes = nn.Buffer(torch.randint(256, (BYTE_COUNT,), dtype=torch.uint8))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Return the policy whose 14 bytes are the file at `path`."""
        if (size := path.stat().st_size) != BYTE_COUNT:
            raise RunError(
                f"{path} is corrupt: it has {size} bytes, not {BYTE_COUNT}. Copy it again."
            )
        policy = cls(TinyConfig())
        policy.policy_bytes.copy_(torch.tensor([*path.read_bytes()]))
        return policy

    def to_bytes(self) -> bytes:
        return self.policy_bytes.cpu().numpy().tobytes()

    def validate_run_files(self, directory: Path) -> None:
        if self.from_file(path := directory / POLICY_FILE).to_bytes() != self.to_bytes():
            raise RunError(f"{path} is corrupt: it differs from the weights. Copy the run again.")

    def select_moves(self, observations: Observations, memory: Memory) -> tuple[Int64Array, Memory]:
        (states,) = memory or [np.zeros((len(observations["walls"]), 2), np.int64)]
        outputs = _apply_policy_to_batch(
            self.policy_bytes.cpu().numpy(),
            _pack_walls(observations["walls"]),
            observations["last_move"] % STAY,
            observations["has_moved"],
            observations["goal_ahead"],
            states,
        )
        return outputs[:, 0], (outputs[:, 1:],)

    def run_annealing_step(
        self, mazes: MazeBatch, progress: float, rng: np.random.Generator
    ) -> float:
        """Try random mutations on `mazes`, and return the resulting failure rate on them.

        The temperature falls to 0 as `progress` goes from 0 to 1.
        """
        # A mutation flips up to 8 bits, most of them near one random bit.
        count = MUTATIONS_PER_BATCH
        is_flipped = rng.geometric(0.45, (count, 1)) > np.arange(8)
        shape = is_flipped.shape
        nearby_bits = rng.integers(BIT_COUNT, size=(count, 1)) + rng.integers(-2, 3, shape)
        bits = np.where(rng.random(shape) < 0.6, nearby_bits, rng.integers(BIT_COUNT, size=shape))
        mutations = np.zeros((count, BIT_COUNT), bool)
        mutations[is_flipped.nonzero()[0], bits[is_flipped] % BIT_COUNT] = True
        policy_bytes, failure_rate = _try_mutations(
            self.policy_bytes.cpu().numpy(),
            np.packbits(mutations, axis=1, bitorder="little"),
            INITIAL_TEMPERATURE * (1 - progress) ** 2 * rng.exponential(size=count),
            _pack_walls(mazes.walls),
            np.column_stack([mazes.start, mazes.goal, mazes.max_move_counts]),
        )
        self.policy_bytes.copy_(torch.from_numpy(policy_bytes))
        return failure_rate


def _pack_walls(walls: Mask) -> UInt8Array:
    """Return `walls` [..., 4] as bit masks, in which bit d is the wall in direction d."""
    return walls.view(np.uint8) @ np.array([1, 2, 4, 8], np.uint8)


@compile_kernel
def _unpack_table(policy: UInt8Array) -> Int64Array:
    """Return the 32 table entries of three bits."""
    words = [policy[bit // 8] + 256 * policy[bit // 8 + 1] >> bit % 8 for bit in range(0, 96, 3)]
    return np.array(words, np.int64) & 7


@compile_helper
def _apply_policy(
    policy: UInt8Array,
    table: Int64Array,
    walls: int,
    heading: int,
    has_moved: bool,
    is_goal_ahead: bool,
    memory_bit: int,
    counter: int,
) -> tuple[int, int, int]:
    """Return the move, the next memory bit and the next counter value."""
    rotated_walls = 17 * walls >> heading
    pattern = rotated_walls & 3 | rotated_walls >> 1 & 4
    entry = table[16 * memory_bit + 8 * is_goal_ahead + pattern]
    is_reset = counter == policy[PERIOD_BYTE]
    invert_bit = int(policy[INVERT_BYTE]) >> pattern & (is_reset or not has_moved)
    return heading + entry & 3, entry >> 2 ^ invert_bit, 0 if is_reset else counter + 1


@compile_kernel
def _apply_policy_to_batch(
    policy: UInt8Array,
    walls: UInt8Array,
    headings: Int64Array,
    has_moved: Mask,
    is_goal_ahead: Mask,
    states: Int64Array,
) -> Int64Array:
    table, outputs = _unpack_table(policy), np.empty((len(walls), 3), np.int64)
    for index in range(len(walls)):
        outputs[index, 0], outputs[index, 1], outputs[index, 2] = _apply_policy(
            policy,
            table,
            int(walls[index]),
            headings[index],
            has_moved[index],
            is_goal_ahead[index],
            states[index, 0],
            states[index, 1],
        )
    return outputs


@compile_kernel
def _simulate_episode(
    policy: UInt8Array, table: Int64Array, walls: UInt8Array, episode: Int64Array
) -> int:
    """Return 1 for a failure and 0 for a success. Only annealing uses this fast simulation."""
    row, column, goal_row, goal_column, max_moves = episode
    heading, memory_bit, counter, has_moved, is_goal_ahead = 0, 0, 0, False, False
    for _ in range(max_moves):
        cell_walls = int(walls[row, column])
        heading, memory_bit, counter = _apply_policy(
            policy, table, cell_walls, heading, has_moved, is_goal_ahead, memory_bit, counter
        )
        row_step, column_step = MOVES[heading, 0], MOVES[heading, 1]
        has_moved = not cell_walls >> heading & 1
        row, column = row + has_moved * row_step, column + has_moved * column_step
        if row == goal_row and column == goal_column:
            return 0
        is_goal_ahead = (goal_row - row) * row_step + (goal_column - column) * column_step > 0
    return 1


@compile_kernel
def _try_mutations(
    policy: UInt8Array,
    mutations: UInt8Array,
    tolerances: Float64Array,
    walls: UInt8Array,
    episodes: Int64Array,
) -> tuple[UInt8Array, float]:
    """Accept each mutation that raises the failure rate by at most its tolerance."""
    table, maze_count = _unpack_table(policy), len(episodes)
    failures = np.array(
        [_simulate_episode(policy, table, walls[i], episodes[i]) for i in range(maze_count)]
    )
    for trial in range(len(mutations)):
        candidate, new_failures = policy ^ mutations[trial], failures.copy()
        table, net_losses, difference_count = _unpack_table(candidate), 0, 0
        for index in range(maze_count):
            new_failures[index] = _simulate_episode(candidate, table, walls[index], episodes[index])
            net_losses += new_failures[index] - failures[index]
            difference_count += new_failures[index] != failures[index]
            if net_losses - tolerances[trial] * (index + 1) > 1 + 1.5 * math.sqrt(difference_count):
                break  # already significantly worse
        else:
            if net_losses <= tolerances[trial] * maze_count:
                policy, failures = candidate, new_failures
    return policy, failures.mean()
