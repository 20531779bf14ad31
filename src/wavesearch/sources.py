"""Digests of source code, so that a cache never outlives the code that filled it."""

from __future__ import annotations

import importlib.util
from functools import cache
from itertools import takewhile
from pathlib import Path

from wavesearch.files import compute_digest, compute_file_digest, read_text

_PACKAGE_DIRECTORY = Path(__file__).parent
_BASE_MODULES = ("arrays.py", "config.py", "files.py", "geometry.py")
# The packages that cached results depend on. Each imports only those before it.
_LAYERS = ("maps", "search", "routes", "runs", "training", "networks")
# What a model imports from outside `networks`, and the files there that only training uses.
_MODEL_IMPORTS = (
    "config.py",
    "runs/custom_code.py",
    "search/cells.py",
    "search/dijkstra.py",
    "search/route.py",
)
_TRAINING_MODULES = ("batch", "crops", "data", "dataset", "loss", "probe", "sources", "task")


@cache
def compute_source_digest(*module_names: str) -> str:
    """Return a hash of the code that these modules or packages can use, for a cache key."""
    return compute_digest(
        [compute_file_digest(path) for name in module_names for path in list_module_sources(name)]
    )


def list_module_sources(module_name: str) -> list[Path]:
    """Return the files of a module's directory, of its parent packages and of the lower layers."""
    top_level, *parts = module_name.split(".")
    if top_level == "wavesearch":  # found by path, so that nothing is imported
        path = _PACKAGE_DIRECTORY.joinpath(*parts)
        if not (path.is_dir() or path.with_suffix(".py").is_file()):
            raise ModuleNotFoundError(f"No source file for the module {module_name!r}")
        parents = takewhile(lambda parent: parent != _PACKAGE_DIRECTORY, path.parents)
        paths = [*path.rglob("*.py"), *(file for parent in parents for file in parent.glob("*.py"))]
        paths = paths or [path.with_suffix(".py")]
        lower_layers = tuple(takewhile(lambda layer: layer != parts[0], _LAYERS))
    else:
        if not ((spec := importlib.util.find_spec(module_name)) and spec.origin):
            raise ModuleNotFoundError(f"No source file for the module {module_name!r}")
        path, lower_layers = Path(spec.origin), _LAYERS
        paths = list(path.parent.rglob("*.py")) if spec.parent else [path]
    paths += [_PACKAGE_DIRECTORY / name for name in _BASE_MODULES]
    paths += [file for layer in lower_layers for file in (_PACKAGE_DIRECTORY / layer).rglob("*.py")]
    return sorted(paths)


@cache
def compute_network_digest(model_module: str) -> str:
    """Return a hash of `list_network_sources`, which is the same for any line endings."""
    return compute_digest([read_text(path) for path in list_network_sources(model_module)])


def list_network_sources(model_module: str) -> list[Path]:
    """Return the files that may define the exports of a model in `wavesearch.networks`.

    Editing a loss or a map reader changes none. A test checks the list against the imports.
    """
    directory = _PACKAGE_DIRECTORY.joinpath(*model_module.split(".")[1:-1])
    paths = [*directory.glob("*.py"), *directory.parent.glob("*.py")]
    paths = [path for path in paths if path.stem not in _TRAINING_MODULES]
    return sorted([*paths, *(_PACKAGE_DIRECTORY / name for name in _MODEL_IMPORTS)])
