"""Bring data/onnx up to date with the packaged runs and their source: `make exports`."""

import shutil
from pathlib import Path
from unittest import mock

from wavesearch import load_planner
from wavesearch.benchmarks.measurement import use_empty_cache
from wavesearch.networks import loading

RUN_NAMES = ("frontier", "dense", "latent", "latent-maze-hard", "published-small")
THREAD_COUNT = 2  # on one thread, a planner may load fewer exports


def list_loaded_exports() -> set[Path]:
    """Load the packaged runs, and return the ONNX files that they use."""
    with mock.patch.object(loading, "OnnxFunction", wraps=loading.OnnxFunction) as spy:
        for name in RUN_NAMES:
            load_planner(name, threads=THREAD_COUNT)
    return {call.args[0] for call in spy.call_args_list}


def update_exports() -> None:
    with use_empty_cache():
        loaded_paths = list_loaded_exports()
        packaged_paths = set(loading.PACKAGED_EXPORTS.iterdir())
        for path in loaded_paths - packaged_paths:
            key, _source_digest = path.stem.split("-")
            shutil.copy(path, loading.PACKAGED_EXPORTS / f"{key}.onnx")
    for path in packaged_paths - loaded_paths:
        path.unlink()


if __name__ == "__main__":
    update_exports()
