"""The published network in the rollout loop, and the loading of its weights.

Torch is imported only if there is no cached ONNX export.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wavesearch.networks.published.config import STATE_BY_CLASS, TASK_ROW, PublishedConfig
from wavesearch.networks.published.planes import Window, encode_query_planes, includes_class_planes
from wavesearch.networks.published.scratchpad import PublishedScratchpad, create_seed_cells
from wavesearch.networks.published.teacher import TeacherLabeller, get_state_index
from wavesearch.networks.runtime import ArrayFunction, Runtime, load_function, wrap_torch_module
from wavesearch.registry import ModelSpec, get_model_spec
from wavesearch.runs.custom_code import CustomCode
from wavesearch.runs.run import CONFIG_FILE, Run
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.dijkstra import search_map
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutModel, RolloutOverrides
from wavesearch.search.route import STATES, State

if TYPE_CHECKING:
    from torch import Tensor, nn

    from wavesearch.networks.published.model import WaveTransformer

CPU_BATCH_TOKENS = 1024  # a larger batch would not fit the processor's cache
GPU_BATCH_SIZE = 64
# The modules whose source is part of an ONNX export's cache key.
MODEL_SOURCES = (f"{__package__}.config", f"{__package__}.model", "wavesearch.search.cells")


@dataclass(frozen=True)
class PublishedWeights:
    """The weights of the published network or its one-pass baseline, from a run or a checkpoint."""

    name: str  # of the planner
    model_name: str  # in the registry
    config: PublishedConfig
    path: Path
    digest: str
    read_tensors: Callable[[], Mapping[str, Tensor]]
    task_row: int = TASK_ROW  # the task condition that a one-pass model was trained with
    custom_code: CustomCode | None = None
    teacher_code: CustomCode | None = None

    @classmethod
    def from_source(
        cls, source: Run | PublishedWeights, window_size: int | None = None
    ) -> PublishedWeights:
        """Return the weights of `source`, for `window_size` pixels or else its training window."""
        if isinstance(source, PublishedWeights):
            return replace(source, config=source.config.with_window(window_size))

        def read_tensors() -> Mapping[str, Tensor]:
            from wavesearch.runs.weights import read_weights

            return read_weights(source.weights_path)

        config = PublishedConfig.from_dict(source.config.size, source.directory / CONFIG_FILE)
        return cls(
            source.name,
            source.config.network,
            config.with_window(window_size),
            source.weights_path,
            source.weights_digest,
            read_tensors,
            custom_code=source.custom_code.get("model"),
            teacher_code=source.custom_code.get("teacher"),
        )

    @property
    def cache_key(self) -> object:
        code_key = self.custom_code and self.custom_code.cache_key
        return self.digest, self.config.model_dump(), self.task_row, code_key

    def create_model(self) -> WaveTransformer:
        """Return the looped model with these weights, frozen and in evaluation mode."""
        from wavesearch.runs.weights import load_weights_strict

        model = _create_frozen_model(self.config, self.custom_code)
        load_weights_strict(model, self.read_tensors(), self.path)
        return model


class PublishedNetwork(RolloutModel[PublishedScratchpad]):
    cell_size, line_width = CELL_SIZE, 3 * CELL_SIZE
    reads_whole_map = False
    can_claim_no_route = False
    animates_initial_scratchpad = True

    def __init__(
        self, config: PublishedConfig, embed_map: ArrayFunction, predict: ArrayFunction, device: str
    ) -> None:
        """`embed_map` and `predict` are the model's `embed_map` and `forward`, on arrays."""
        self.config, self._embed_map, self._predict = config, embed_map, predict
        self.window_size, self.labeller = config.window, TeacherLabeller(config.front_m)
        cpu_batch_size = max(CPU_BATCH_TOKENS // config.patches_per_side**2, 1)
        self.batch_size = cpu_batch_size if device == "cpu" else GPU_BATCH_SIZE

    @classmethod
    def from_module(cls, model: WaveTransformer, device: str) -> PublishedNetwork:
        """Return the network that runs `model`, which is on `device`, in eager torch."""
        from wavesearch.networks.published.model import MapEmbedding

        embed_map = wrap_torch_module(MapEmbedding(model), device)
        return cls(model.config, embed_map, wrap_torch_module(model, device), device)

    def validate_query(self, query: Query) -> None:
        Window.from_query(query, self.config.window)

    def create_scratchpad(self, query: Query) -> PublishedScratchpad:
        window = Window.from_query(query, self.config.window)
        windowed_query = window.crop_query(query)
        (map_tokens,) = self._embed_map(encode_query_planes(windowed_query)[None])
        cell_indices = np.arange(self.config.cells_per_side)
        (seed,) = create_seed_cells(np.array([windowed_query.start]), cell_indices)
        return PublishedScratchpad(window, map_tokens[0], seed, self.config.max_passes)

    def run_pass(
        self, scratchpads: Sequence[PublishedScratchpad], states: Sequence[State]
    ) -> list[State | None]:
        cell_logits, token_logits = self._predict(
            np.stack([scratchpad.map_tokens for scratchpad in scratchpads]),
            np.stack([scratchpad.cells for scratchpad in scratchpads]),
            np.array([STATES.index(state) for state in states]),
        )
        for row, scratchpad in enumerate(scratchpads):
            scratchpad.cells = cell_logits[row] >= 0
            scratchpad.token_count += len(scratchpad.map_tokens)
            if outputs := scratchpad.pass_outputs:
                probabilities = (1 + np.tanh(cell_logits[row] / 2)) / 2
                outputs.probabilities = {"marked": scratchpad.window.to_map_pixels(probabilities)}
                outputs.state_logits = token_logits[row, list(STATE_BY_CLASS)]
        return [STATE_BY_CLASS.get(index) for index in token_logits.argmax(axis=1).tolist()]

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


def load_planner(
    source: Run | PublishedWeights, runtime: Runtime
) -> LoopedPlanner[PublishedScratchpad]:
    """Return the planner of a run or a checkpoint, on a window of `runtime.window` if set."""
    weights = PublishedWeights.from_source(source, runtime.window)
    get_model = cache(weights.create_model)
    network = _load_network(weights.config, get_model, weights.cache_key, runtime)
    network.labeller = TeacherLabeller(weights.config.front_m, weights.teacher_code)
    planner = LoopedPlanner(weights.name, network)
    planner.load_module = get_model
    planner.spec = get_spec_for_planes(weights.model_name, weights.config.planes)
    return planner


def create_untrained_planner(
    runtime: Runtime, config: PublishedConfig | None = None, *, bf16: bool = False
) -> LoopedPlanner[PublishedScratchpad]:
    """Return a planner for benchmarks: seeded random weights, forced to take 2n + 1 passes.

    `config` defaults to the published size. `bf16` runs in torch, whatever `runtime.engine` is.
    """
    model_config = (config or PublishedConfig()).with_window(runtime.window)
    if bf16:
        runtime.set_torch_threads()
        model = _create_frozen_model(model_config).bfloat16().to(runtime.device)
        network = PublishedNetwork.from_module(model, runtime.device)
    else:
        cache_key = "untrained", model_config.model_dump()
        network = _load_network(
            model_config, lambda: _create_frozen_model(model_config), cache_key, runtime
        )
    planner = LoopedPlanner("published, untrained", network)
    planner.spec = get_spec_for_planes("published", model_config.planes)
    return planner.with_teacher_states()


def _create_frozen_model(
    config: PublishedConfig, custom_code: CustomCode | None = None
) -> WaveTransformer:
    """Return a model with seeded initial weights. The global random state does not change."""
    import torch

    from wavesearch.networks.published.model import WaveTransformer

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return WaveTransformer(config, custom_code).eval().requires_grad_(False)


def _load_network(
    config: PublishedConfig,
    create_model: Callable[[], WaveTransformer],
    cache_key: object,
    runtime: Runtime,
) -> PublishedNetwork:
    get_model = cache(create_model)

    def build_embedding() -> nn.Module:
        from wavesearch.networks.published.model import MapEmbedding

        return MapEmbedding(get_model())

    planes = np.zeros((2, config.window, config.window), np.int32)
    map_tokens = np.zeros((2, config.patches_per_side**2, config.width), np.float32)
    scratchpads = np.zeros((2, config.cells_per_side, config.cells_per_side), bool)
    states = np.zeros(2, np.int64)
    embed_map, predict = (
        load_function(
            build_module, inputs, runtime, cache_key=(cache_key, name), source_modules=MODEL_SOURCES
        )
        for name, build_module, inputs in (
            ("embed_map", build_embedding, [planes]),
            ("forward", get_model, [map_tokens, scratchpads, states]),
        )
    )
    return PublishedNetwork(config, embed_map, predict, runtime.device)
