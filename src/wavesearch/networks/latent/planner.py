"""The latent network in the rollout loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wavesearch.arrays import Cell, Float32Array, Int32Array, Region, UInt8Array
from wavesearch.errors import InputError, QueryTooLargeError
from wavesearch.networks.backends import Backend, TorchBackend, load_backend
from wavesearch.networks.latent.config import OUTPUT_CHANNELS, LatentConfig
from wavesearch.networks.latent.cpu_backend import CpuBackend, SparseScratchpad
from wavesearch.networks.latent.scratchpad import (
    LatentScratchpad,
    create_planes,
    iterate_cursor,
    to_cell,
)
from wavesearch.networks.loading import ModelLoader, Weights
from wavesearch.networks.runtime import Runtime, wrap_torch_module
from wavesearch.networks.unrolling import ModuleRolloutModel
from wavesearch.registry import get_model_spec
from wavesearch.routes.benchmarks import MAZE_UNIQUE
from wavesearch.runs.run import Run
from wavesearch.search.cells import draw_coarse_path, upsample_mask
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutModel, RolloutOverrides
from wavesearch.search.route import STATES, PlannerOutput, State, create_path_output

if TYPE_CHECKING:
    from wavesearch.networks.latent.model import LatentModel

MAX_WHOLE_MAP_CELLS = 2**20  # for the model's own pass, which takes about 4 kB a cell


class LatentRolloutModel[S: LatentScratchpad](RolloutModel[S]):
    """What does not depend on the backend."""

    def __init__(self, config: LatentConfig) -> None:
        self.config, self.cell_size = config, config.cell_size
        self.line_width = 1 if config.cell_size == 1 else 3 * config.cell_size

    def find_competing_region(self, scratchpad: S) -> Region:
        return scratchpad.find_wave_region()

    def create_teacher_overrides(self, query: Query) -> RolloutOverrides[S]:
        raise InputError("The latent network has no teacher to take states from. Use mode free.")

    def follow_moves(self, query: Query, moves: UInt8Array) -> PlannerOutput:
        """Return what BACK and DRAW make of `Step.moves` from another start, with no search."""
        size, shape = self.cell_size, query.grid_map.shape
        start, goal = (to_cell(pixel, size) for pixel in query[1:])
        cell_moves = moves[::size, ::size]
        path: dict[Cell, None] = {}
        for cell in iterate_cursor(cell_moves.item, start, goal, cell_moves.shape):
            if cell in path:
                break
            path[cell] = None
        output = create_path_output(pixels := size * np.array(list(path)), shape)
        if size > 1:
            output = PlannerOutput(upsample_mask(draw_coarse_path(pixels, shape), shape), "done")
        return output if goal in path else replace(output, termination_reason="stalled")


class WholeMapScratchpad(LatentScratchpad):
    """The model's own scratchpad tensor, in the form that `backend` gives it."""

    def __init__(self, backend: Backend, query: Query, config: LatentConfig) -> None:
        super().__init__(query, config)
        self._backend, self._progress = backend, 0.0
        self.shape = self.rows * config.cell_size, self.columns * config.cell_size
        self.planes, self.values = backend.initialize(create_planes(query, config.cell_size))

    def read_output(self, channel: int) -> Float32Array:
        return self._backend.to_numpy(self.values[channel])

    def copy_hidden_state(self) -> tuple[Float32Array, Int32Array]:
        planes = self._backend.to_numpy(self.values[OUTPUT_CHANNELS:][: self.config.channels])
        slots = np.arange(planes[0].size, dtype=np.int32).reshape(planes[0].shape)
        return planes.reshape(len(planes), -1).copy().T, slots

    def record_pass(self, state: State, values: Any, summary: Float32Array) -> None:
        self.values = values
        self.token_count += self.rows * self.columns * self.config.iterations
        self.record_progress(summary[0] > self._progress)
        self._progress = summary[0]


class WholeMapRolloutModel(
    LatentRolloutModel[WholeMapScratchpad], ModuleRolloutModel[WholeMapScratchpad]
):
    """Calls the model's `step` on the whole map: for hooks, GPUs and custom cells."""

    def __init__(self, backend: Backend, config: LatentConfig) -> None:
        LatentRolloutModel.__init__(self, config)
        ModuleRolloutModel.__init__(self, backend)

    def validate_query(self, query: Query) -> None:
        height, width = query.grid_map.shape
        if height * width > (max_area := MAX_WHOLE_MAP_CELLS * self.cell_size**2):
            raise QueryTooLargeError(
                f"The map has {height:,} × {width:,} cells. With the torch engine, a GPU or a "
                f"custom cell, the latent network reads at most {max_area:,}. Crop the map."
            )

    def create_scratchpad(self, query: Query) -> WholeMapScratchpad:
        self.validate_query(query)
        return WholeMapScratchpad(self.backend, query, self.config)


class SparseRolloutModel(LatentRolloutModel[SparseScratchpad]):
    """Computes only where the hidden state is changing, on a CPU."""

    def __init__(self, backend: CpuBackend) -> None:
        super().__init__(backend.config)
        self._backend = backend
        # A maze's wave has too few cells to fill a call, and a city's fills the cache.
        self.batch_size = 16 if self.cell_size == 1 else 2

    def create_scratchpad(self, query: Query) -> SparseScratchpad:
        return self._backend.create_scratchpad(query)

    def run_pass(
        self, scratchpads: Sequence[SparseScratchpad], states: Sequence[State], /
    ) -> list[State]:
        logits = self._backend.step(scratchpads, np.array(list(map(STATES.index, states))))
        for scratchpad, state_logits in zip(scratchpads, logits, strict=True):
            if scratchpad.pass_outputs:
                scratchpad.pass_outputs.probabilities = scratchpad.compute_probabilities()
                scratchpad.pass_outputs.state_logits = state_logits
        return [STATES[index] for index in logits.argmax(axis=1)]


def _can_skip_cells(config: LatentConfig, device: str, is_custom: bool) -> bool:
    """Only the built-in cell is known to read just its neighbours, and to rest at zero."""
    return config.zero_rest_state and device == "cpu" and not is_custom


def wrap_model(model: LatentModel, device: str, is_custom: bool) -> LatentRolloutModel[Any]:
    """Return `model`, which is on `device`, as a rollout model in eager torch."""
    if not _can_skip_cells(model.config, device, is_custom):
        return WholeMapRolloutModel(TorchBackend(model, device), model.config)

    def load_function(_name: str, select: Any, *_examples: Any, **_options: Any) -> Any:
        return wrap_torch_module(select(model))

    return SparseRolloutModel(CpuBackend(load_function, model.config))


def load_planner(run: Run | Weights, runtime: Runtime) -> LoopedPlanner[Any]:
    """Return the planner of `run`. With a cached ONNX export, this does not import torch."""
    config = Weights.from_source(run).parse_config(LatentConfig)
    loader = ModelLoader(run, runtime, f"{__package__}.model:LatentModel", config)
    model: LatentRolloutModel[Any]
    if runtime.engine != "torch" and _can_skip_cells(
        config, runtime.device, bool(loader.custom_model)
    ):
        model = SparseRolloutModel(CpuBackend(loader.load_function, config))
        if loader.uses_onnx:  # a call is too small to share, so each thread takes its own routes
            model.worker_count = runtime.threads
    else:
        loader.uses_onnx = runtime.engine == "onnx"
        example_planes = np.zeros((3, 16, 24), np.bool_)
        model = WholeMapRolloutModel(load_backend(loader, example_planes, (0, 2, 3)), config)
    planner = loader.create_planner(model)
    spec = replace(get_model_spec("latent"), supports_four_connectivity=config.connectivity == 4)
    planner.spec = (
        replace(spec, default_districts=(MAZE_UNIQUE,)) if config.connectivity == 4 else spec
    )
    return planner
