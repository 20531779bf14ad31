"""The dense network in the rollout loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import Region
from wavesearch.errors import QueryTooLargeError
from wavesearch.hardware import get_core_count
from wavesearch.maps.grid_map import Map
from wavesearch.networks.dense.config import (
    BACK_STEP,
    CELLS,
    EMPTY,
    OUTPUTS,
    RECENT_DEPTH,
    DenseConfig,
)
from wavesearch.networks.dense.incremental import IncrementalTrunk, get_activation_widths
from wavesearch.networks.dense.scratchpad import DenseScratchpad
from wavesearch.networks.dense.teacher import get_next_state
from wavesearch.networks.runtime import ArrayFunction, RunLoader, Runtime, wrap_torch_module
from wavesearch.runs.run import CONFIG_FILE, Run
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutModel, RolloutOverrides
from wavesearch.search.route import STATES, State

if TYPE_CHECKING:
    from wavesearch.networks.dense.model import DenseModel

MAX_MAP_SIZE = 2048  # of a square map, in pixels; its cached activations take 1 GB
MAX_WORKERS = 4  # each holds one route's activations


class DenseRolloutModel(RolloutModel[DenseScratchpad]):
    """`function` is `DenseModel.forward`. Subclasses may compute the same result another way."""

    cell_size, line_width = CELL_SIZE, 3 * CELL_SIZE

    def __init__(self, function: ArrayFunction, config: DenseConfig) -> None:
        self._function, self._config = function, config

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
        return DenseScratchpad(query, self._config.band)

    def run_pass(
        self, scratchpads: Sequence[DenseScratchpad], states: Sequence[State], /
    ) -> list[State]:
        next_states = []
        for scratchpad, state in zip(scratchpads, states, strict=True):
            depth, path, cursor, previous, state_logits, *logits = self._run_model(
                scratchpad, state
            )
            if scratchpad.pass_outputs:
                scratchpad.pass_outputs.probabilities = scratchpad.compute_probabilities(*logits)
                scratchpad.pass_outputs.state_logits = state_logits
            scratchpad.write(depth, path, int(cursor), int(previous))
            next_states.append(STATES[int(state_logits.argmax())])
        return next_states

    def find_competing_region(self, scratchpad: DenseScratchpad) -> Region | None:
        return scratchpad.find_competing_region()

    def create_teacher_overrides(self, query: Query) -> RolloutOverrides[DenseScratchpad]:
        return RolloutOverrides(_get_teacher_state)

    def _run_model(self, scratchpad: DenseScratchpad, state: State) -> Sequence[NDArray[Any]]:
        scratchpad.encode(state)
        tokens = scratchpad.tokens
        return self._function(tokens.features, tokens.neighbours, *scratchpad.get_inputs(state))


class IncrementalRolloutModel(DenseRolloutModel):
    """Recomputes only the tokens that a pass can have changed. `writer` is `Writer.forward`."""

    def __init__(
        self, stages: Sequence[ArrayFunction], writer: ArrayFunction, config: DenseConfig
    ) -> None:
        super().__init__(writer, config)
        self._stages = stages

    def _run_model(self, scratchpad: DenseScratchpad, state: State) -> Sequence[NDArray[Any]]:
        if scratchpad.trunk is None:
            scratchpad.trunk = IncrementalTrunk(self._stages, self._config, scratchpad.tokens)
        outputs = scratchpad.trunk.update_outputs(scratchpad.encode(state))
        return self._function(outputs, *scratchpad.get_inputs(state))


def _get_teacher_state(scratchpad: DenseScratchpad, state: State, _passes: int) -> State:
    """Return the teacher's next state, from the scratchpad that a pass is about to read.

    The rule is stated for the written scratchpad, whose depths are BACK_STEP lower after BACK
    and 1 higher after SEARCH, so the thresholds move by those. SEARCH can end one pass late.
    """
    depth = scratchpad.depth
    next_state = get_next_state(
        STATES.index(state),
        cursor_reached=bool(depth[scratchpad.cursor] > EMPTY),
        has_deep=bool(depth.max() >= 1 + BACK_STEP),
        has_recent=bool(((depth > EMPTY) & (depth < RECENT_DEPTH - 1)).any()),
    )
    return STATES[next_state]


def wrap_model(model: DenseModel, config: DenseConfig, device: str) -> DenseRolloutModel:
    """Return `model`, which is on `device`, as a rollout model in eager torch."""
    from wavesearch.networks.dense.model import Trunk
    from wavesearch.networks.layers import split_stages

    if device != "cpu" or type(model.trunk) is not Trunk:
        return DenseRolloutModel(wrap_torch_module(model, device), config)
    stages = [wrap_torch_module(stage) for stage in split_stages(model.trunk)]
    return IncrementalRolloutModel(stages, wrap_torch_module(model.writer), config)


def load_planner(run: Run, runtime: Runtime) -> LoopedPlanner[DenseScratchpad]:
    """Return the planner of `run`. With a cached ONNX export, this does not import torch."""
    config = DenseConfig.from_dict(run.config.size, run.directory / CONFIG_FILE)
    custom_code = run.custom_code.get("model")

    def create_model() -> DenseModel:
        from wavesearch.networks.dense.model import DenseModel

        return DenseModel(config, custom_code)

    # A call is too small to share among threads, so each core takes its own routes.
    loader = RunLoader(run, runtime, create_model, [f"{__package__}.model"], onnx_thread_count=1)
    example = DenseScratchpad(
        Query(Map.from_mask(np.zeros((8, 12), np.bool_)), (0, 0), (0, 0)), config.band
    )
    tokens, inputs = example.tokens, example.get_inputs(State.SEARCH)
    # A custom trunk's receptive field is unknown, and a GPU is faster on the whole map.
    if custom_code or runtime.device != "cpu":
        model = DenseRolloutModel(
            loader.load_part(
                "model", lambda model: model, tokens.features, tokens.neighbours, *inputs
            ),
            config,
        )
    else:
        *activations, outputs = (
            np.zeros((len(tokens), width), np.float32)
            for width in (*get_activation_widths(config), CELLS * OUTPUTS)
        )
        stages = loader.load_stages(config.depth, tokens.features, activations)
        writer = loader.load_part("writer", lambda model: model.writer, outputs, *inputs)
        model = IncrementalRolloutModel(stages, writer, config)
    if runtime.uses_onnx:
        model.worker_count = min(runtime.threads or get_core_count(), MAX_WORKERS)
    planner = LoopedPlanner(run.name, model)
    planner.load_module = loader.get_model
    return planner
