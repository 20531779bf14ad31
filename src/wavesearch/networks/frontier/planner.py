"""The frontier network in the rollout loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from wavesearch.arrays import Float32Array, Int64Array, Region
from wavesearch.errors import InputError
from wavesearch.networks.frontier.config import FrontierTaskConfig
from wavesearch.networks.frontier.layout import (
    CELLS,
    DRAW,
    FEATURES,
    PREDICATE_COUNT,
    SEARCH,
    FrontierSize,
)
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad, create_token_batch
from wavesearch.networks.frontier.tokens import fill_features, pool_predicates
from wavesearch.networks.frontier.wave import choose_goal_weight
from wavesearch.networks.loading import ModelLoader
from wavesearch.networks.runtime import (
    ArrayFunction,
    Runtime,
    wrap_torch_module,
)
from wavesearch.networks.stages import run_stages
from wavesearch.runs.run import CONFIG_FILE, Run
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutModel, RolloutOverrides
from wavesearch.search.route import STATES, State

if TYPE_CHECKING:
    from wavesearch.networks.frontier.model import FrontierModel

ONNX_BATCH_SIZE = 16
MIN_SHARED_TOKENS = 512
DRAW_CHUNK_TOKENS = 1024  # small enough for the features to stay in the processor's cache
_STATE_INDICES = {state: index for index, state in enumerate(STATES)}


class FrontierRolloutModel(RolloutModel[FrontierScratchpad]):
    """Runs the four parts of a FrontierModel, each given as a function of arrays."""

    def __init__(
        self,
        run_search: ArrayFunction,
        run_back: ArrayFunction,
        run_cell_head: ArrayFunction,
        run_state_token: ArrayFunction,
        size: FrontierSize,
        task: FrontierTaskConfig,
        device: str,
    ) -> None:
        self._run_trunks, self._run_cell_head = (run_search, run_back), run_cell_head
        self._run_state_token, self.size = run_state_token, size
        self.goal_weight = size.goal_weight  # α; a user may lower it, down to 0 for the plain wave
        self._price_weight = task.visible_price_weight
        # For a large pass of one route, which can share the cores.
        self.run_long_search = run_search
        self.batch_size = 32 if device == "cpu" else 256

    @classmethod
    def from_torch(
        cls, model: FrontierModel, size: FrontierSize, task: FrontierTaskConfig, device: str
    ) -> Self:
        """Wrap `model`, which is on `device`."""
        run_search, run_back, run_cell_head, run_state_token = (
            wrap_torch_module(module, device)
            for module in (model, model.create_back_model(), model.cells, model.state_token)
        )
        return cls(run_search, run_back, run_cell_head, run_state_token, size, task, device)

    def create_scratchpad(self, query: Query) -> FrontierScratchpad:
        if not 0 <= self.goal_weight <= self.size.goal_weight:
            raise InputError(
                f"goal_weight is {self.goal_weight}, but this network was trained with 0 to "
                f"{self.size.goal_weight}. Choose a value in that range."
            )
        goal_weight = choose_goal_weight(query, self.goal_weight)
        return FrontierScratchpad.from_query(query, self.size, goal_weight, self._price_weight)

    def run_pass(
        self, scratchpads: Sequence[FrontierScratchpad], states: Sequence[State]
    ) -> list[State]:
        state_indices = [_STATE_INDICES[state] for state in states]
        predicates = np.empty((len(scratchpads), PREDICATE_COUNT), np.float32)
        for state in set(state_indices):
            rows = [row for row, own_state in enumerate(state_indices) if own_state == state]
            if state == DRAW:
                predicates[rows] = [self._run_draw_pass(scratchpads[row]) for row in rows]
            else:
                predicates[rows] = self._run_trunk_pass([scratchpads[row] for row in rows], state)
        (logits,) = self._run_state_token(np.array(state_indices), predicates)
        for row, scratchpad in enumerate(scratchpads):
            if scratchpad.pass_outputs:
                scratchpad.pass_outputs.state_logits = logits[row]
        return [STATES[index] for index in logits.argmax(axis=1).tolist()]

    def find_competing_region(self, scratchpad: FrontierScratchpad) -> Region:
        return scratchpad.find_competing_region()

    def create_teacher_overrides(self, query: Query) -> RolloutOverrides[FrontierScratchpad]:
        from wavesearch.networks.frontier.teacher import compute_next_state

        def force_state(scratchpad: FrontierScratchpad, state: State, _passes: int) -> State:
            return STATES[compute_next_state(scratchpad, _STATE_INDICES[state])]

        return RolloutOverrides(force_state)

    def _run_trunk_pass(
        self, scratchpads: Sequence[FrontierScratchpad], state: int
    ) -> Float32Array:
        """Run SEARCH or BACK, and return each scratchpad's pooled predicate logits."""
        batch = create_token_batch(scratchpads, state)
        is_long = len(scratchpads) == 1 and len(batch.features) >= MIN_SHARED_TOKENS
        run_trunk = self.run_long_search if is_long and state == SEARCH else self._run_trunks[state]
        outputs, predicates = run_trunk(batch.features, batch.neighbours)
        for scratchpad, offset in zip(scratchpads, batch.offsets, strict=False):
            has_changed = scratchpad.write_outputs(scratchpad.active_patches, outputs, offset)
            scratchpad.end_pass(state, has_changed)
        return pool_predicates(predicates, np.array(batch.offsets))

    def _run_draw_pass(self, scratchpad: FrontierScratchpad) -> Float32Array:
        """Run DRAW, and return the pooled predicate logits."""
        has_changed, pooled = False, np.full(PREDICATE_COUNT, -np.inf, np.float32)
        for first in range(0, scratchpad.select_active_patches(DRAW), DRAW_CHUNK_TOKENS):
            patches = scratchpad.active_patches[first : first + DRAW_CHUNK_TOKENS]
            features = np.zeros((len(patches), CELLS, FEATURES), np.float32)
            fill_features(scratchpad.search_fields, DRAW, patches, features)
            outputs, predicates = self._run_cell_head(features)
            has_changed |= scratchpad.write_outputs(patches, outputs, 0)
            pooled = np.maximum(pooled, pool_predicates(predicates, np.array([0, len(patches)]))[0])
        scratchpad.end_pass(DRAW, has_changed)
        return pooled


def _run_staged_pass(
    stages: Sequence[ArrayFunction],
    run_cell_head: ArrayFunction,
    features: Float32Array,
    neighbours: Int64Array,
) -> tuple[Float32Array, Float32Array]:
    """Return what `FrontierModel.forward` does, faster."""
    outputs, predicate_logits = run_cell_head(features)
    outputs += run_stages(stages, features, neighbours).reshape(outputs.shape)
    return outputs, predicate_logits


def load_planner(run: Run, runtime: Runtime) -> LoopedPlanner[FrontierScratchpad]:
    """Return the planner of a frontier run."""
    size = FrontierSize.from_dict(run.config.size, run.directory / CONFIG_FILE)
    loader = ModelLoader(run, runtime, f"{__package__}.model:FrontierModel", size)
    load = partial(loader.load_function, thread_count=1)
    features, neighbours = np.zeros((5, CELLS, FEATURES), np.float32), np.zeros((5, 8), np.int64)
    state_inputs = np.zeros(5, np.int64), np.zeros((5, PREDICATE_COUNT), np.float32)
    run_back = load("back", lambda model: model.create_back_model(), features, neighbours)
    run_cell_head = load("cells", lambda model: model.cells, features)
    run_state_token = load("state", lambda model: model.state_token, *state_inputs)
    load_search = partial(load, "search", lambda model: model, features, neighbours)
    run_search: ArrayFunction
    if loader.uses_onnx and not loader.custom_model:
        widths = size.width, 8 * size.key, 8 * size.key, 8 * size.value
        activations = [np.zeros((len(features), width), np.float32) for width in widths]
        stages = loader.load_stages(size.depth, features, activations)
        run_search = partial(_run_staged_pass, stages, run_cell_head)
    else:
        run_search = load_search()
    task = FrontierTaskConfig.from_run(run)
    rollout_model = FrontierRolloutModel(
        run_search, run_back, run_cell_head, run_state_token, size, task, runtime.device
    )
    if loader.uses_onnx:
        # Most passes are too small to split among threads, so each thread runs its own routes.
        rollout_model.batch_size, rollout_model.worker_count = ONNX_BATCH_SIZE, runtime.threads
        if runtime.threads != 1:
            load_search()  # exports it now; the cores are counted only if a pass is large
            load_long_search = cache(partial(load_search, thread_count=None))
            rollout_model.run_long_search = lambda *inputs: load_long_search()(*inputs)
    planner = loader.create_planner(rollout_model)
    planner.spec = replace(run.spec, supports_four_connectivity=task.four_connected > 0)
    if not task.sees_price:
        description = run.spec.input_description.replace(", prices", "")
        planner.spec = replace(planner.spec, input_description=description, uses_prices=False)
    return planner
