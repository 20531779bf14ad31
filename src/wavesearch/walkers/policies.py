"""The base class of trained policies, the blind, local and overhead ones, and rule-based ones.

Attribute names of modules are the tensor names of stored weights.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.arrays import Int64Array, Mask
from wavesearch.config import BaseConfig
from wavesearch.errors import MapError
from wavesearch.walkers.environment import HISTORY_LENGTH, Memory, Observations, Policy
from wavesearch.walkers.mazes import STAY

type TensorObservations = Mapping[str, Tensor]
type LossFunction = Callable[[Tensor], Tensor]  # from move logits to one loss per walker

WALKER_PLANE, GOAL_PLANE = 4, 5  # of the "map" observation
VIEW_CHANNELS = 16
_EXTRA_INPUT_WIDTHS = {"history": 5 * HISTORY_LENGTH, "offset": 4, "ranges": 4}


class TrainedPolicy(nn.Module, Policy):
    """A subclass's `forward(observations, memory)` returns the move logits and the next memory."""

    config_class: ClassVar[type[BaseConfig]]  # the schema of the recipe's [size]
    maze_family: ClassVar[Literal["thin-wall", "obstacles", "grids"]]  # what it is scored on
    extra_metrics: ClassVar[tuple[Literal["move_accuracy", "recovery"], ...]] = ()
    max_maze_size: int | None = None

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def convert_observations(self, observations: Observations) -> TensorObservations:
        device = next(self.parameters()).device
        return {key: torch.as_tensor(array, device=device) for key, array in observations.items()}

    @torch.no_grad()
    def select_moves(self, observations: Observations, memory: Memory) -> tuple[Int64Array, Memory]:
        logits, memory = self(self.convert_observations(observations), memory)
        return logits.argmax(dim=1).cpu().numpy(), memory

    def compute_move_losses(
        self, observations: TensorObservations, memory: Memory, loss_function: LossFunction
    ) -> tuple[Tensor, Tensor, Memory]:
        """Return the losses, the logits and the next memory of one move in training."""
        logits, memory = self(observations, memory)
        return loss_function(logits), logits, memory

    def get_plan_logits(self, memory: Memory) -> Tensor | None:
        """Return the move logits [B, size², 5] for all cells, if `memory` holds any."""
        return None

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        """Return the hidden weight matrices, for Muon."""
        return []

    def validate_run_files(self, directory: Path) -> None:
        """Raise RunError if another file of the run in `directory` contradicts the weights."""

    def validate_maze_size(self, name: str, size: int) -> None:
        """Raise MapError, which calls this policy `name`, if `size` exceeds its limit."""
        if self.max_maze_size and size > self.max_maze_size:
            raise MapError(
                f"{name} takes mazes of at most {self.max_maze_size} cells a side, not {size}. "
                f"Choose smaller mazes, or train one with --set size.side={size}."
            )


def collect_matrices(*modules: nn.Module | None) -> list[nn.Parameter]:
    """Return the two-dimensional parameters of `modules`, skipping None."""
    parameters = (parameter for module in modules if module for parameter in module.parameters())
    return [parameter for parameter in parameters if parameter.ndim == 2]


class BlindConfig(BaseConfig):
    width: PositiveInt = Field(default=32, description="Layer width")


class BlindPolicy(TrainedPolicy):
    """An MLP on the four walls of the walker's cell, with no memory."""

    config_class = BlindConfig
    maze_family = "thin-wall"
    observation_keys = ("walls",)

    def __init__(self, config: BlindConfig) -> None:
        super().__init__(config)
        self.mlp = nn.Sequential(nn.Linear(4, config.width), nn.ReLU(), nn.Linear(config.width, 4))

    def forward(self, observations: TensorObservations, memory: Memory) -> tuple[Tensor, Memory]:
        return self.mlp(observations["walls"].float()), memory


class LocalConfig(BaseConfig):
    view: Literal[3, 5] = Field(default=5, description="The view's size, in cells")
    extras: tuple[Literal["history", "offset", "ranges"], ...] = Field(
        default=(), description="Further observations"
    )
    width: PositiveInt = Field(default=128, description="Layer width")
    lstm: bool = Field(default=False, description="Add an LSTM")


class LocalPolicy(TrainedPolicy):
    """An MLP, or a convolution and an LSTM, on a small view of an obstacle grid."""

    config_class = LocalConfig
    maze_family = "obstacles"
    extra_metrics = ("move_accuracy",)

    def __init__(self, config: LocalConfig) -> None:
        super().__init__(config)
        width, has_lstm = config.width, config.lstm
        self.observation_keys = (f"view{config.view}", *config.extras)
        self.eye = nn.Sequential(nn.Conv2d(2, VIEW_CHANNELS, 3), nn.ReLU()) if has_lstm else None
        view_width = VIEW_CHANNELS * (config.view - 2) ** 2 if has_lstm else 2 * config.view**2
        extra_width = sum(_EXTRA_INPUT_WIDTHS[key] for key in config.extras)
        self.embed = nn.Linear(view_width + extra_width, width)
        self.lstm = nn.LSTMCell(width, width) if has_lstm else None
        self.hidden = nn.Linear(width, width)
        self.read = nn.Linear(width, 4)

    def forward(self, observations: TensorObservations, memory: Memory) -> tuple[Tensor, Memory]:
        view_key, *extra_keys = self.observation_keys
        view = observations[view_key].float()
        view = self.eye(view) if self.eye else view
        extras = [_encode_extra_input(key, observations[key]) for key in extra_keys]
        x = self.embed(torch.cat([view.flatten(1), *extras], dim=1)).relu()
        if self.lstm:
            memory = self.lstm(x, memory or None)
            x = x + memory[0]
        return self.read(self.hidden(x).relu()), memory

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        return collect_matrices(self.hidden, self.lstm)


def _encode_extra_input(key: str, values: Tensor) -> Tensor:
    if key == "history":
        return functional.one_hot(values, 5).flatten(1).float()
    return torch.cat([values / 4, values.sign()], dim=1) if key == "offset" else values / 4


class OverheadConfig(BaseConfig):
    side: int = Field(default=7, ge=5, le=31, description="The maximum maze size")
    depth: PositiveInt = Field(default=5, description="Convolutions")
    kernel: int = Field(default=3, ge=1, description="Their kernel size")
    width: PositiveInt = Field(default=32, description="Layer width")
    tied: bool = Field(default=False, description="Share the layers after the first")


class MatrixConvolution(nn.Linear):
    """A 2-D convolution that stores its weight as a matrix, so that Muon can train it."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(kernel_size * kernel_size * in_channels, out_channels)
        self.weight_shape = out_channels, kernel_size, kernel_size, in_channels

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight.view(self.weight_shape).permute(0, 3, 1, 2)
        return functional.conv2d(input, weight, self.bias, padding="same")


class MazeEncoder(nn.Module):
    """A CNN from the "map" observation [B, 6, m, m] to [B, side², width]; it pads with walls."""

    def __init__(self, config: OverheadConfig) -> None:
        super().__init__()
        self.config = config
        self.first = MatrixConvolution(5, config.width, config.kernel)
        layer_count = min(config.depth - 1, 1) if config.tied else config.depth - 1
        self.layers = nn.ModuleList(
            MatrixConvolution(config.width, config.width, config.kernel) for _ in range(layer_count)
        )

    def forward(self, planes: Tensor) -> Tensor:
        padding = (0, self.config.side - planes.shape[-1]) * 2
        walls, goal = planes[:, :WALKER_PLANE].float(), planes[:, GOAL_PLANE:].float()
        inputs = torch.cat([functional.pad(x, padding) for x in (1 - walls, 3 * goal)], dim=1)
        embedded = self.first(inputs.contiguous(memory_format=torch.channels_last))
        x = embedded.relu()
        for index in range(self.config.depth - 1):
            x = (self.layers[index % len(self.layers)](x) + embedded).relu()
        return x.flatten(2).mT  # type: ignore[no-any-return]


def get_walker_plane(planes: Tensor, size: int) -> Tensor:
    """Return the walker's one-hot position [B, size²] in the "map" observation `planes`."""
    padding = (0, size - planes.shape[-1]) * 2
    return functional.pad(planes[:, WALKER_PLANE].float(), padding).flatten(1)


class OverheadPolicy(TrainedPolicy):
    """A CNN that predicts a move for every cell of the maze; the walker's position selects one."""

    config_class = OverheadConfig
    maze_family = "thin-wall"
    extra_metrics = ("recovery",)
    observation_keys = ("map",)

    def __init__(self, config: OverheadConfig) -> None:
        super().__init__(config)
        self.max_maze_size = config.side
        self.trunk = MazeEncoder(config)
        # Like a CNN's dense head, this gives a shallow network a global receptive field.
        self.across = nn.Linear(config.side**2, config.side**2)
        self.read = nn.Sequential(nn.Linear(2 * config.width, 32), nn.ReLU(), nn.Linear(32, 5))

    def predict_all_cells(self, planes: Tensor) -> Tensor:
        """Return the move logits [B, side², 5] for the "map" observation `planes`."""
        cells = self.trunk(planes)
        logits: Tensor = self.read(torch.cat([cells, self.across(cells.mT).mT], dim=2))
        return logits

    def forward(self, observations: TensorObservations, memory: Memory) -> tuple[Tensor, Memory]:
        planes = observations["map"]
        # The memory is only a cache: the logits do not depend on the walker's position.
        (logits,) = memory or [self.predict_all_cells(planes)]
        position = get_walker_plane(planes, self.config.side)
        return (position[..., None] * logits).sum(dim=1), (logits,)

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        return collect_matrices(self.trunk.layers)


class RandomPolicy(Policy):
    """Selects uniformly among the unblocked moves."""

    observation_keys = ("walls",)

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def select_moves(self, observations: Observations, memory: Memory) -> tuple[Int64Array, Memory]:
        walls = observations["walls"]
        return (self._rng.random(walls.shape) - walls).argmax(axis=1), memory


class WallFollowerPolicy(Policy):
    """Follows the wall on its right."""

    observation_keys = ("walls", "last_move")

    def select_moves(self, observations: Observations, memory: Memory) -> tuple[Int64Array, Memory]:
        return select_right_hand_moves(observations["walls"], observations["last_move"]), memory


def select_right_hand_moves(walls: Mask, last_moves: Int64Array) -> Int64Array:
    """Return the first unblocked move among right, ahead, left and back, for `walls` [B, 4]."""
    order = (last_moves[:, None] + (1, 0, 3, 2)) % 4
    return order[np.arange(len(order)), np.take_along_axis(walls, order, 1).argmin(axis=1)]


class NoBacktrackPolicy(Policy):
    """Selects a blind policy's best unblocked move, and reverses only in a dead end."""

    observation_keys = ("walls", "last_move")

    def __init__(self, blind_policy: TrainedPolicy) -> None:
        self._blind_policy = blind_policy

    @torch.no_grad()
    def select_moves(self, observations: Observations, memory: Memory) -> tuple[Int64Array, Memory]:
        walls, last_moves = observations["walls"], observations["last_move"][:, None]
        logits, _ = self._blind_policy({"walls": torch.as_tensor(walls)}, ())
        is_reversal = (np.arange(4) == (last_moves + 2) % 4) & (last_moves != STAY)
        return (logits.softmax(dim=1).numpy() - 4 * walls - 2 * is_reversal).argmax(axis=1), memory
