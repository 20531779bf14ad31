"""The dense network in the rollout loop."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import Float32Array, Region
from wavesearch.errors import QueryTooLargeError
from wavesearch.geometry import CellRectangle
from wavesearch.networks.backends import Backend, TorchBackend
from wavesearch.networks.dense.config import (
    BACK_STEP,
    CURSOR,
    DEPTH,
    EMPTY,
    LAST_OUTPUTS,
    PATH,
    RECENT_DEPTH,
    DenseConfig,
)
from wavesearch.networks.dense.cpu_backend import CpuBackend
from wavesearch.networks.dense.teacher import get_next_state
from wavesearch.networks.loading import ModelLoader
from wavesearch.networks.runtime import Runtime
from wavesearch.networks.unrolling import ModuleRolloutModel, ModuleScratchpad
from wavesearch.runs.run import CONFIG_FILE, Run
from wavesearch.search.cells import CELL_SIZE, downsample_mask, upsample_mask
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutOverrides
from wavesearch.search.route import STATES, CellState, State, Step

MAX_MAP_SIZE = 2048  # of a square map, in pixels; its cached activations take 1 GB
STALL_PASSES = 10  # in which the wave neither grows to a new size nor retreats
COST_MARGIN = 1.15  # the wave's costs are approximate


class DenseScratchpad(ModuleScratchpad):
    def __init__(self, backend: Backend, query: Query) -> None:
        grid_map, _, self.goal = query
        super().__init__(
            backend,
            np.array([grid_map.blocked, *query.create_endpoint_planes()]),
            # Enough for a corridor one pixel wide that winds through every free pixel, both ways.
            max_passes=grid_map.free_cell_count + 20,
            # A patch list: the patches with a free pixel, a solid one, and one outside the map.
            tokens_per_pass=2 + int(downsample_mask(downsample_mask(~grid_map.blocked)).sum()),
        )
        self.searched_depth: Float32Array | None = None  # at the end of SEARCH
        self._max_reached_count, self._max_depth, self._idle_passes = 1.0, 0.0, 0

    def record_pass(self, state: State, values: Any, summary: Float32Array) -> None:
        if state is State.BACK and self.searched_depth is None:
            self.searched_depth = self.read()[DEPTH]
        super().record_pass(state, values, summary)
        reached_count, max_depth = summary.tolist()
        has_progressed = reached_count > self._max_reached_count or max_depth < self._max_depth
        self._max_reached_count = max(self._max_reached_count, reached_count)
        self._max_depth = max_depth
        self._idle_passes = 0 if has_progressed else self._idle_passes + 1
        self.is_stalled = self._idle_passes >= STALL_PASSES

    def to_pixels(self, cells: NDArray[Any]) -> NDArray[Any]:
        return np.ascontiguousarray(upsample_mask(cells, self.shape))

    def create_step(self, pass_index: int, state: State, /) -> Step:
        values = self.read()
        depth = np.where(values[DEPTH] > EMPTY, values[DEPTH], np.float32(np.nan))
        cell_states = (depth >= 1) * np.uint8(CellState.CLOSED)
        cell_states[depth < 1] = CellState.OPEN
        cell_states[values[PATH] > 0] = CellState.PATH
        if state in (State.BACK, State.DRAW):
            cell_states[values[CURSOR] > 0] = CellState.CURSOR
        return Step(pass_index, state, self.to_pixels(cell_states), depth=self.to_pixels(depth))

    def compute_probabilities(self) -> dict[str, Float32Array]:
        from scipy.special import expit, softmax  # slow to import

        reached_logit, _, cursor_logit, path_logit = self.read()[LAST_OUTPUTS]
        return {
            "reached": self.to_pixels(expit(reached_logit)),
            "cursor": self.to_pixels(softmax(cursor_logit)),  # it sums to 1 over the cells
            "path": self.to_pixels(expit(path_logit)),
        }


class DenseRolloutModel(ModuleRolloutModel[DenseScratchpad]):
    cell_size, line_width = CELL_SIZE, 3 * CELL_SIZE
    max_worker_count = 4  # each holds one route's activations

    def __init__(self, backend: Backend, band: float, *, is_batched: bool) -> None:
        super().__init__(backend)
        self._band, self.batch_size = band, self.batch_size if is_batched else 1

    @classmethod
    def from_module(cls, model: Any, config: DenseConfig, device: object) -> DenseRolloutModel:
        """Return the rollout model that calls `model`, a DenseModel on `device`."""
        # In one patch list, a custom trunk's global operations would mix the routes.
        is_batched = model.layout != "list"
        return cls(TorchBackend(model, device), config.band, is_batched=is_batched)

    def validate_query(self, query: Query) -> None:
        height, width = query.grid_map.shape
        if height * width > MAX_MAP_SIZE**2:
            raise QueryTooLargeError(
                f"The map has {height:,} × {width:,} cells, and the dense network reads at most "
                f"the area of {MAX_MAP_SIZE:,} × {MAX_MAP_SIZE:,}. Crop the map, or use the "
                "planner 'frontier', which takes any size."
            )

    def create_scratchpad(self, query: Query) -> DenseScratchpad:
        self.validate_query(query)
        return DenseScratchpad(self.backend, query)

    def find_competing_region(self, scratchpad: DenseScratchpad) -> Region | None:
        """Return the bounds of the cells that lay further behind the last front than the goal."""
        if scratchpad.searched_depth is None:
            return None
        (height, width), goal = scratchpad.shape, scratchpad.goal
        rows, columns = np.ogrid[:height:CELL_SIZE, :width:CELL_SIZE]
        distances = np.hypot(rows - goal[0], columns - goal[1])
        depth = scratchpad.searched_depth[: distances.shape[0], : distances.shape[1]]
        is_competing = (depth > EMPTY) & (distances <= COST_MARGIN * self._band * (depth + 1))
        return CellRectangle(*CELL_SIZE * np.array(CellRectangle.from_mask(is_competing))).region

    def create_teacher_overrides(self, query: Query) -> RolloutOverrides[DenseScratchpad]:
        return RolloutOverrides(_get_teacher_state)


def _get_teacher_state(scratchpad: DenseScratchpad, state: State, _passes: int) -> State:
    """Return the teacher's next state, from the scratchpad that a pass is about to read.

    The rule is stated for the written scratchpad, whose depths are BACK_STEP lower after BACK
    and 1 higher after SEARCH, so the thresholds move by those. SEARCH can end one pass late.
    """
    depth, cursor = scratchpad.read()[[DEPTH, CURSOR]]
    next_state = get_next_state(
        STATES.index(state),
        cursor_reached=bool(depth.flat[cursor.argmax()] > EMPTY),
        has_deep=bool(depth.max() >= 1 + BACK_STEP),
        has_recent=bool(((depth > EMPTY) & (depth < RECENT_DEPTH - 1)).any()),
    )
    return STATES[next_state]


def load_planner(run: Run, runtime: Runtime) -> LoopedPlanner[DenseScratchpad]:
    """Return the planner of `run`. With a cached ONNX export, this does not import torch."""
    config = DenseConfig.from_dict(run.config.size, run.directory / CONFIG_FILE)
    loader = ModelLoader(run, runtime, f"{__package__}.model:DenseModel", config)
    if runtime.engine == "torch" or runtime.device != "cpu":
        model = DenseRolloutModel.from_module(loader.get_model(), config, runtime.device)
    else:
        model = DenseRolloutModel(CpuBackend(loader, config), config.band, is_batched=False)
    if loader.uses_onnx:  # a call is too small to share among threads, so each takes its own routes
        model.worker_count = runtime.threads
    return loader.create_planner(model)
