"""The diagnostics scripts that study the frontier network."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import wavesearch as ws
from wavesearch.cli import run_command
from wavesearch.files import get_packaged_path
from wavesearch.networks.frontier.layout import DIRECTIONS, PARENT_LOGITS
from wavesearch.runs.run import find_run
from wavesearch.search.query import Query
from wavesearch.search.route import State, Step

DIAGNOSTICS = Path(__file__).parents[2] / "diagnostics"
ROUTES = "--district maze-house-dev --split val --window 48 --n 3"


@pytest.fixture
def run_script(capsys, monkeypatch, tmp_path):
    """Return a function that runs a script in an empty directory, and returns its stdout."""
    monkeypatch.chdir(tmp_path)

    def run_main(name, arguments):
        with pytest.raises(SystemExit, match="0"):
            run_command(runpy.run_path(DIAGNOSTICS / f"{name}.py")["main"], arguments.split())
        return capsys.readouterr().out

    return run_main


@pytest.fixture
def faulty_run(tmp_path):
    """The shipped network, edited to predict the parent NW wherever that move is blocked."""
    directory = shutil.copytree(get_packaged_path("runs/frontier"), tmp_path / "faulty")
    weights = safetensors.numpy.load_file(directory / "model.safetensors")
    weights["cells.outputs.weight"][PARENT_LOGITS + 7, DIRECTIONS + 7] = 500
    safetensors.numpy.save_file(weights, directory / "model.safetensors")
    return directory


def test_wave_failures_finds_output_that_broke_route(faulty_run):
    script = runpy.run_path(DIAGNOSTICS / "wave_failures.py")
    query = Query(ws.Map.from_mask(np.zeros((1, 3), dtype=bool)), (0, 0), (0, 2))
    planner = ws.load_planner(faulty_run, engine="torch")
    route, deviations = script["find_deviations"](find_run(faulty_run), planner, query)
    cause = script["find_likely_cause"](route, deviations)
    assert route.status == "failed"
    assert (cause.pass_index, cause.cell, cause.output_name) == (1, (0, 2), "invalid parent")
    assert (cause.predicted, cause.expected) == ("NW", ("W",))


@pytest.mark.usefixtures("faulty_run")
def test_wave_failures_lists_and_plots_failures(run_script):
    arguments = "faulty --district maze-untrained --window 48 --n 3 --most 1 --json"
    report = json.loads(run_script("wave_failures", arguments))
    assert (report["failed"], len(report["routes"])) == (3, 1)
    assert "NW" in report["routes"][0]["first"]
    assert Path("failures.png").read_bytes().startswith(b"\x89PNG")


def test_wave_failures_finds_leak_through_wall():
    blocked = np.zeros((20, 20), dtype=bool)
    blocked[:, 10] = True
    query, marks = Query(ws.Map.from_mask(blocked), (5, 8), (5, 18)), np.zeros((20, 20), np.uint8)
    check_steps = runpy.run_path(DIAGNOSTICS / "wave_failures.py")["_check_steps"]
    marks[4:8, 6:10] = 1
    assert list(check_steps(query, [Step(1, State.SEARCH, marks)], 40)) == []
    marks[4:6, 12:14] = 1
    (leak,) = check_steps(query, [Step(1, State.SEARCH, marks)], 40)
    assert (leak.output_name, leak.cell) == ("leak", (4, 12))


def test_wave_failures_diagnoses_published_network(run_script):
    arguments = "published-small --district maze-thin-dev --n 6 --most 2 --out plot.svg --json"
    report = json.loads(run_script("wave_failures", arguments))
    assert any(route["cause"] for route in report["routes"])
    assert "<svg" in Path("plot.svg").read_text()


def test_frontier_ablations_labels_scheduled_entry(run_script):
    stdout = run_script("frontier_ablations", f"frontier {ROUTES} --out record")
    entries = json.loads(Path("record/comparison.json").read_bytes())["entries"]
    results = [(entry["report"]["mode"], entry["report"]["solved"]["solved"]) for entry in entries]
    assert results == [("free", 3), ("scheduled", 3)]
    assert "frontier, scheduled" in stdout


def test_pad_damage_corrupts_scratchpad(run_script):
    run_script("scratchpad_damage", f"frontier {ROUTES} --out damage.json")
    (result,) = json.loads(Path("damage.json").read_bytes())["planners"]
    assert result["undamaged"] == [""] * 3
    assert all(result["damaged"]["BACK"]["half of the marks erased"])


def test_training_record_downsamples_loss_curve(run_script):
    run_script("training_record", "frontier --out training.json")
    summary = json.loads(Path("training.json").read_bytes())["frontier"]
    assert [*map(int, summary["loss"])] == list(range(15_000, 150_001, 15_000))
    assert summary["recipe"]["steps"] == 150_000
