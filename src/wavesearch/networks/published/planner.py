"""The published network in the rollout loop. With a cached ONNX export, torch is not imported."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from wavesearch.arrays import Float32Array, Mask
from wavesearch.networks.backends import Backend, load_backend
from wavesearch.networks.loading import ModelLoader, Weights
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.planes import Window, encode_query_planes, includes_class_planes
from wavesearch.networks.published.teacher import TeacherLabeller, get_state_index
from wavesearch.networks.runtime import Runtime
from wavesearch.networks.unrolling import ModuleRolloutModel, ModuleScratchpad
from wavesearch.registry import ModelSpec, get_model_spec
from wavesearch.runs.run import Run
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.dijkstra import search_map
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutOverrides
from wavesearch.search.route import STATES, CellState, State, Step

MODEL_NAME = f"{__package__}.model:WaveTransformer"
CPU_BATCH_TOKENS = 1024  # a larger batch would not fit the processor's cache


class PublishedScratchpad(ModuleScratchpad):
    """It never counts as stalled, since a pass may change the state without changing a cell."""

    def __init__(self, backend: Backend, query: Query, config: PublishedConfig) -> None:
        self.window = Window.from_query(query, config.window)
        self.marked_region, self._patch_cells = self.window.region, config.patch // CELL_SIZE
        planes = encode_query_planes(self.window.crop_query(query))
        super().__init__(backend, planes, config.max_passes, config.patches_per_side**2)

    @property
    def cells(self) -> Mask:
        """A copy of the window's marked cells [C, C]. Assign to it to replace them."""
        return self._backend.decode(self.values)

    @cells.setter
    def cells(self, cells: Mask) -> None:
        values, size = self.read().copy(), self._patch_cells
        values[: size**2] = rearrange(cells - 0.5, "(r u) (c v) -> (u v) r c", u=size, v=size)
        self.write(values)

    def to_pixels(self, cells: NDArray[Any]) -> NDArray[Any]:
        return self.window.to_map_pixels(cells)

    def create_step(self, pass_index: int, state: State, /) -> Step:
        return Step(pass_index, state, self.get_drawing() * np.uint8(CellState.MARKED))

    def compute_probabilities(self) -> dict[str, Float32Array]:
        size = self._patch_cells
        logits = rearrange(self.read()[: size**2], "(u v) r c -> (r u) (c v)", u=size)
        return {"marked": self.to_pixels((1 + np.tanh(logits / 2)) / 2)}


class PublishedNetwork(ModuleRolloutModel[PublishedScratchpad]):
    cell_size, line_width = CELL_SIZE, 3 * CELL_SIZE
    reads_whole_map = False
    can_claim_no_route = False
    animates_initial_scratchpad = True

    def __init__(self, backend: Backend, config: PublishedConfig) -> None:
        super().__init__(backend)
        self.config, self.window_size = config, config.window
        self.labeller = TeacherLabeller(config.front_m)
        if backend.is_cpu:
            self.batch_size = max(CPU_BATCH_TOKENS // config.patches_per_side**2, 1)
        self.max_call_pixels = self.batch_size * config.window**2

    def validate_query(self, query: Query) -> None:
        Window.from_query(query, self.config.window)

    def create_scratchpad(self, query: Query) -> PublishedScratchpad:
        return PublishedScratchpad(self.backend, query, self.config)

    def create_teacher_overrides(self, query: Query) -> RolloutOverrides[PublishedScratchpad]:
        """Return the teacher's 2n + 1 states; n is 1 if the window holds no route."""
        grid_map, start, goal = Window.from_query(query, self.config.window).crop_query(query)
        if not search_map(grid_map, start, goal).is_reached(goal):
            return create_state_schedule(1)
        (labels,) = self.labeller.compute_labels(grid_map, start, [goal])
        return create_state_schedule(labels.front_count)


def create_state_schedule(
    front_count: int, skipped_passes: int = 0
) -> RolloutOverrides[PublishedScratchpad]:
    """Return the teacher's state overrides for `front_count` fronts, after `skipped_passes`."""

    def force_state(_scratchpad: PublishedScratchpad, _state: State, passes_done: int) -> State:
        state_index: int = get_state_index(skipped_passes + passes_done + 1, front_count)
        return STATES[state_index]

    return RolloutOverrides(force_state, max_passes=2 * front_count + 1 - skipped_passes)


def get_spec_for_planes(model_name: str, plane_indices: Sequence[int]) -> ModelSpec:
    """Return the spec of `model_name`, with the inputs of a run that reads `plane_indices`."""
    spec = get_model_spec(model_name)
    if includes_class_planes(plane_indices):
        return spec
    description = spec.input_description.replace("Class planes", "Buildings")
    return replace(spec, input_description=description)


def load_planner(source: Run | Weights, runtime: Runtime) -> LoopedPlanner[PublishedScratchpad]:
    """Return the planner of a run or a checkpoint, on a window of `runtime.window` if set."""
    weights = Weights.from_source(source)
    config = weights.parse_config(PublishedConfig).with_window(runtime.window)
    loader = ModelLoader(weights, runtime, MODEL_NAME, config)
    example_planes = np.zeros((config.window, config.window), np.int32)
    network = PublishedNetwork(load_backend(loader, example_planes), config)
    network.labeller = TeacherLabeller(config.front_m, weights.custom_code.get("teacher"))
    planner = loader.create_planner(network)
    planner.spec = get_spec_for_planes("published", config.planes)
    return planner


def create_untrained_planner(
    runtime: Runtime, config: PublishedConfig | None = None, *, bf16: bool = False
) -> LoopedPlanner[PublishedScratchpad]:
    """Return a planner for benchmarks: seeded random weights, forced to take 2n + 1 passes.

    `config` defaults to the published size. `bf16` runs in torch, whatever `runtime.engine` is.
    """
    size = (config or PublishedConfig()).model_dump()
    weights = Weights("published, untrained", "published", size, Path("untrained"), "", None)
    planner = load_planner(weights, replace(runtime, engine="torch") if bf16 else runtime)
    if bf16 and planner.module:
        planner.module.bfloat16()
    return planner.with_teacher_states()
