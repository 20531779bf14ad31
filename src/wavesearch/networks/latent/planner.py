"""The latent network in the rollout loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wavesearch.arrays import Float32Array, Region, UInt8Array
from wavesearch.errors import InputError, QueryTooLargeError
from wavesearch.hardware import get_core_count
from wavesearch.networks.backends import Backend, TorchBackend, load_backend
from wavesearch.networks.latent.config import LatentConfig
from wavesearch.networks.latent.cpu_backend import CpuBackend, SparseScratchpad
from wavesearch.networks.latent.scratchpad import LatentScratchpad, create_planes
from wavesearch.networks.loading import ModelLoader, Weights
from wavesearch.networks.runtime import Runtime, wrap_torch_module
from wavesearch.networks.unrolling import ModuleRolloutModel, ModuleScratchpad
from wavesearch.registry import get_model_spec
from wavesearch.routes.benchmarks import MAZE_UNIQUE
from wavesearch.runs.run import Run
from wavesearch.search.cells import draw_coarse_path, upsample_mask
from wavesearch.search.dijkstra import COLUMN_STEP, NO_PARENT, ROW_STEP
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
        cell, goal = ((row // size * size, column // size * size) for row, column in query[1:])
        path = dict.fromkeys([cell])
        while cell != goal and (move := moves[cell]) != NO_PARENT:
            cell = cell[0] + size * ROW_STEP[move], cell[1] + size * COLUMN_STEP[move]
            if cell in path or not (0 <= cell[0] < shape[0] and 0 <= cell[1] < shape[1]):
                break
            path[cell] = None
        output = create_path_output(pixels := np.array(list(path)), shape)
        if size > 1:
            output = PlannerOutput(upsample_mask(draw_coarse_path(pixels, shape), shape), "done")
        return output if cell == goal else replace(output, termination_reason="stalled")


class WholeMapScratchpad(LatentScratchpad, ModuleScratchpad):  # type: ignore[override]
    """The model's own scratchpad tensor."""

    def __init__(self, backend: Backend, query: Query, config: LatentConfig) -> None:
        LatentScratchpad.__init__(self, query, config)
        planes = create_planes(query, config.cell_size)
        cell_updates = self.rows * self.columns * config.iterations
        ModuleScratchpad.__init__(self, backend, planes, self.max_passes, cell_updates)
        self._progress = 0.0

    def read(self) -> Float32Array:
        return ModuleScratchpad.read(self)

    def record_pass(self, state: State, values: Any, summary: Float32Array) -> None:
        super().record_pass(state, values, summary)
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


def wrap_model(model: LatentModel, device: str, is_custom: bool) -> LatentRolloutModel[Any]:
    """Return `model`, which is on `device`, as a rollout model in eager torch."""
    if is_custom or device != "cpu" or not model.config.zero_rest_state:
        return WholeMapRolloutModel(TorchBackend(model, device), model.config)

    def load_function(_name: str, select: Any, *_examples: Any, **_options: Any) -> Any:
        return wrap_torch_module(select(model))

    return SparseRolloutModel(CpuBackend(load_function, model.config))


def load_planner(run: Run | Weights, runtime: Runtime) -> LoopedPlanner[Any]:
    """Return the planner of `run`. With a cached ONNX export, this does not import torch."""
    config = Weights.from_source(run).parse_config(LatentConfig)
    loader = ModelLoader(run, runtime, f"{__package__}.model:LatentModel", config)
    model: LatentRolloutModel[Any]
    # Only the built-in cell is known to read just its neighbours, and to rest at zero.
    can_skip = config.zero_rest_state and not loader.custom_model
    if can_skip and runtime.device == "cpu" and runtime.engine != "torch":
        model = SparseRolloutModel(CpuBackend(loader.load_function, config))
        if loader.uses_onnx:  # a call is too small to share, so each thread takes its own routes
            model.worker_count = runtime.threads or get_core_count()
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
