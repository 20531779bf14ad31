"""Small neural networks that run a path search on real maps."""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wavesearch.errors import InputError
    from wavesearch.maps.grid_map import Map
    from wavesearch.maps.load import load_map
    from wavesearch.networks.dataset import TeacherDataset
    from wavesearch.planners import load_planner
    from wavesearch.prices.preference import load_price_model
    from wavesearch.search.planner import Planner
    from wavesearch.search.route import Route

__all__ = [
    "InputError",
    "Map",
    "Planner",
    "Route",
    "TeacherDataset",
    "load_map",
    "load_planner",
    "load_price_model",
]

# Both libraries read these when they are imported, which other dependencies can also trigger.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `import wavesearch` loads no heavy library.
_MODULE_BY_NAME = {
    "InputError": "errors",
    "Map": "maps.grid_map",
    "Planner": "search.planner",
    "Route": "search.route",
    "TeacherDataset": "networks.dataset",
    "load_map": "maps.load",
    "load_planner": "planners",
    "load_price_model": "prices.preference",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'wavesearch' has no attribute {name!r}")
    return getattr(import_module(f"wavesearch.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
