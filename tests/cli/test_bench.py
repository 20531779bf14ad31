import json
import pickle
from pathlib import Path
from shutil import copytree

import pytest

from wavesearch.benchmarks import speed
from wavesearch.benchmarks.commands import WORKLOADS
from wavesearch.cli import get_commands
from wavesearch.files import get_packaged_path
from wavesearch.search.planner import ExactPlanner

QUICK_OPTIONS = "--n 2 --rounds 1 --threads 1 --engine torch --map-type maze --no-memory"


@pytest.fixture
def fast_benchmark(monkeypatch):
    """Replace the published architecture and the subprocesses, which each take seconds."""

    def run_in_this_process(function, *arguments):
        return function(*pickle.loads(pickle.dumps(arguments)))

    monkeypatch.setattr(speed, "run_in_subprocess", run_in_this_process)
    monkeypatch.setattr(speed, "create_untrained_planner", lambda *_, **__: ExactPlanner())
    monkeypatch.setattr(speed, "supports_bf16", lambda: False)


def test_every_command_has_a_workload():
    assert set(get_commands()) - set(WORKLOADS) == {"bench"}


def test_workload_is_measured_at_both_sizes(wavesearch):
    code, stdout, _ = wavesearch("bench --part commands --only load_map --json")
    small, large = json.loads(stdout)["costs"]
    assert (code, small["size"], large["size"]) == (0, 1, 20)
    assert small["peak_mb"] < large["peak_mb"]


@pytest.mark.usefixtures("fast_benchmark")
def test_runs_of_one_network_are_timed_side_by_side(wavesearch):
    copytree(get_packaged_path("runs/frontier"), "copy", ignore=lambda *_: ["results"])
    code, stdout, _ = wavesearch(
        f"bench frontier copy {QUICK_OPTIONS} --max-distance 64 --out speed.json"
    )
    record = json.loads(Path("speed.json").read_bytes())
    assert (code, "Peak memory" in stdout) == (0, False)
    assert [(row["planner"], row["engine"], row["found"]) for row in record["races"]] == 2 * [
        ("frontier", "torch", 2),
        ("copy", "torch", 2),
        ("published", "torch", None),
        ("exact", None, 2),
    ]
    assert [row["planner"] for row in record["ratios"]] == ["frontier"] * 2 + ["copy"] * 2
    assert [(row["planner"], row["apart_m"], row["found"]) for row in record["distances"]] == [
        ("frontier", 64, 2),
        ("copy", 64, 2),
        ("exact", 64, 2),
    ]
    assert (record["run"], len(record["runs"]), record["memory"]) == ("frontier", 2, [])


def test_speedups_compare_equal_engines_and_the_fastest_candidates():
    times_ms = {
        ("a", "onnx", "fp32"): 10,
        ("a", "torch", "fp32"): 40,
        ("b", "onnx", "fp32"): 1,
        ("published", "onnx", "fp32"): 100,
        ("published", "torch", "fp32"): 120,
        ("published", "torch", "bf16"): 50,
    }
    setting = {"ground": "city", "threads": 1, "batched": True}
    rows = [
        setting | {"planner": planner, "engine": engine, "precision": precision, "ms": ms}
        for (planner, engine, precision), ms in times_ms.items()
    ]
    assert speed.compute_speedups(rows, "a") == [
        setting | {"planner": "a", "onnx": 10, "torch": 3, "best": 5}
    ]
    assert speed.compute_speedups(rows, "b")[0]["torch"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--part commands --only evall", "Planner.routes"),
        ("--part commands --rounds 1", "takes only"),
        ("--only eval", "--part commands"),
        ("exact", "not a run of a looped network"),
        ("--map-type mazes", "Did you mean 'maze'"),
        ("--engine jax", "torch"),
    ],
)
def test_invalid_options_are_rejected(wavesearch, arguments, message):
    code, _, stderr = wavesearch(f"bench {arguments}")
    assert (code, message in stderr) == (2, True)
