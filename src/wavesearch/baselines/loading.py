"""From a run of a single-pass baseline to its planner.

A model's module, and with it torch, is imported only if no ONNX export is cached.
"""

from __future__ import annotations

import numpy as np

from wavesearch.baselines.config import MAZE_PLANE_COUNT, MazeUNetConfig, UNetConfig
from wavesearch.baselines.planners import MazePlanner, SinglePassPlanner
from wavesearch.networks.loading import ModelLoader, Weights
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.planner import get_spec_for_planes
from wavesearch.networks.runtime import Runtime
from wavesearch.runs.run import CONFIG_FILE, Run
from wavesearch.search.cells import CELL_SIZE


def load_one_pass_planner(source: Run | Weights, runtime: Runtime) -> SinglePassPlanner:
    """Return the planner of a `one-pass` run, or of the author's one-pass checkpoint."""
    weights = Weights.from_source(source)
    config = weights.parse_config(PublishedConfig).with_window(runtime.window)
    loader = ModelLoader(
        weights, runtime, "wavesearch.baselines.one_pass:OnePassTransformer", config
    )
    example = np.zeros((2, config.window, config.window), np.int32)
    predict = loader.load_function("one-pass", lambda model: model, example)
    planner = SinglePassPlanner(weights.name, config.window, predict)
    planner.load_module = loader.get_model
    planner.spec = get_spec_for_planes(weights.network, config.planes)
    return planner


def load_unet_planner(run: Run, runtime: Runtime) -> SinglePassPlanner:
    """Return the planner of a `unet` run, on a window of `runtime.window` if that is set."""
    config = UNetConfig.from_dict(run.config.size, run.directory / CONFIG_FILE)
    window_size = runtime.window or config.window
    window_size += -window_size % CELL_SIZE
    loader = ModelLoader(run, runtime, "wavesearch.baselines.unet:CityUNet", config)
    example = np.zeros((2, window_size, window_size), np.int32)
    predict = loader.load_function("unet", lambda model: model, example)
    planner = SinglePassPlanner(run.name, window_size, predict)
    planner.load_module = loader.get_model
    planner.spec = get_spec_for_planes(run.config.network, config.planes)
    return planner


def load_maze_planner(run: Run, runtime: Runtime) -> MazePlanner:
    """Return the planner of a `unet-mazes` run."""
    config = MazeUNetConfig.from_dict(run.config.size, run.directory / CONFIG_FILE)
    loader = ModelLoader(
        run, runtime, "wavesearch.baselines.unet:UNet", config, MAZE_PLANE_COUNT, 1
    )
    example = np.zeros((2, MAZE_PLANE_COUNT, config.picture, config.picture), np.float32)
    predict = loader.load_function("unet", lambda model: model, example)
    planner = MazePlanner(run.name, config.picture, predict)
    planner.load_module = loader.get_model
    return planner
