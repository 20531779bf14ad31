"""Looking inside a rollout, experiments, figures, the notebook and the published recipe."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image

import wavesearch as ws
from wavesearch.render.gif import Recording
from wavesearch.routes.district import load_district
from wavesearch.routes.sampling import route_set
from wavesearch.runs.run import find_run
from wavesearch.search.route import STATES, CellState

ROOT = Path(__file__).parents[1]
ROUTES = "--district maze-house-dev --window 64"


@pytest.fixture(scope="module")
def query():
    return route_set("maze-house-dev", window=64, n=1)[0].query


@pytest.mark.parametrize(
    ("name", "plane", "cell_state"),
    [
        ("frontier", "path", CellState.PATH),
        ("dense", "path", CellState.PATH),
        ("published-small", "marked", CellState.MARKED),
    ],
)
def test_trace_probabilities_explain_outputs(query, name, plane, cell_state):
    planner = ws.load_planner(name)
    steps = list(planner.trace(*query, probabilities=True))
    assert [STATES[step.state_logits.argmax()] for step in steps] == [step.state for step in steps]
    is_likely = steps[-1].probabilities[plane] > 0.5
    assert is_likely.any()
    assert (steps[-1].pad[is_likely] == cell_state).all()
    assert next(planner.trace(*query)).probabilities is None


@pytest.mark.parametrize("name", ["frontier", "dense", "published-small", "unet", "one-pass"])
def test_module_is_the_one_that_runs_in_torch(query, name):
    planner, calls = ws.load_planner(name, engine="torch"), []
    for module in planner.module.modules():
        module.register_forward_hook(lambda *_: calls.append(1))
    planner.route(*query)
    assert calls


def test_exact_planner_has_no_module_and_no_probabilities(query):
    planner = ws.load_planner("exact")
    assert planner.module is None
    with pytest.raises(ws.InputError, match="not a looped network"):
        planner.trace(*query, probabilities=True)


def test_max_passes_is_labelled_and_is_no_free_result(wavesearch):
    shutil.copytree(
        find_run("frontier").directory, "mine", ignore=shutil.ignore_patterns("results")
    )
    command = f"eval mine {ROUTES} --n 8 --save --json"
    assert wavesearch(f"{command} --plot passes.pdf")[0] == 0
    (record,) = find_run("mine").read_records().values()
    limit = sorted(record.records.passes)[3]
    (limited,) = json.loads(wavesearch(f"{command} --max-passes {limit}")[1])
    assert limited["solved"]["solved"] == sum(passes <= limit for passes in record.records.passes)
    assert f"at most {limit} passes" in Path("mine/README.md").read_text()
    assert [*find_run("mine").read_free_running_records().values()] == [record]
    assert Path("passes.pdf").read_bytes().startswith(b"%PDF")
    assert "not a looped network" in wavesearch("eval exact --max-passes 3")[2]


def test_compare_groups_runs_that_differ_only_by_seed(wavesearch):
    for name, changes in {"a": {}, "b": {"seed": 1}, "c": {"seed": 2, "steps": 5}}.items():
        shutil.copytree(find_run("published-small").directory, name)
        config = json.loads(Path(name, "config.json").read_bytes())
        config["recipe"] |= changes
        Path(name, "config.json").write_text(json.dumps(config))
    shutil.copy(find_run("published-256").weights_path, "b")
    command = "compare a b c --district maze-thin-dev --n 8 --engine torch --format svg --json"
    result = json.loads(wavesearch(command)[1])
    rates = [planner["solved"]["share"] for planner in result["planners"][:2]]
    (group,) = result["seed_groups"]
    assert (group["planners"], group["seeds"]) == (["a", "b"], [0, 1])
    expected = pytest.approx([np.mean(rates), np.std(rates, ddof=1)])
    assert [group["mean"], group["standard_deviation"]] == expected
    assert "Standard deviation" in wavesearch("compare comparison --out again")[1]
    assert "<svg" in Path("comparison/solved.svg").read_text()


def test_recording_drops_repeated_frames(query):
    first, *_, last = ws.load_planner("frontier").trace(*query)
    assert len(Recording.from_steps([first] * 100 + [last]).steps) == 2


def test_gif_shows_teacher_path(wavesearch):
    dark_counts = []
    for option in ("", "--show-teacher"):
        assert wavesearch(f"gif frontier {ROUTES} --out a.gif {option}")[0] == 0
        with Image.open("a.gif") as gif:
            dark_counts.append(np.count_nonzero(np.array(gif.convert("L")) == 0))
    assert dark_counts[1] > dark_counts[0] + 200


@pytest.mark.parametrize("panel_count", [1, 2, 6, 13])
def test_filmstrip_has_distinct_passes(wavesearch, panel_count):
    assert wavesearch(f"gif frontier {ROUTES} --out strip.svg --panels {panel_count}")[0] == 0
    titles = {line for line in Path("strip.svg").read_text().splitlines() if "<!-- Pass " in line}
    assert len(titles) == panel_count


def test_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/workbench.ipynb", as_version=4)
    notebook.cells[1].source += "\nSTEPS, ROUTES = 3, 2"
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    entries = json.loads((tmp_path / "comparison/comparison.json").read_bytes())["entries"]
    plain, tied = (entry["about"]["parameters"] for entry in entries)
    assert tied < plain


@pytest.mark.parametrize("name", ["helsinki", "monaco"])
def test_built_district_equals_its_source(name):
    """To update it: wavesearch build NAME --portable --out data/built"""
    built, expected = (
        load_district(source, classes=True) for source in (ROOT / f"data/built/{name}-built", name)
    )
    assert (built.description, built.sampling_digest) == (
        expected.description,
        expected.sampling_digest,
    )
    for plane_name, plane in expected.ground.classes.items():
        assert (built.ground.classes[plane_name] == plane).all()


def test_make_reproduce_published_needs_no_map_library_and_resumes(tmp_path):
    for library in ("osmium", "osmnx", "geopandas", "shapely", "rasterio", "pyproj"):
        (tmp_path / f"{library}.py").write_text("raise ImportError")
    keys = ["steps=2", "validations=0", "task.routes=8", "task.batch=2", "size.width=24"]
    arguments = f"--out {tmp_path} --n 2" + "".join(f" --set {key}" for key in keys)
    variables = [
        f"ARGS={arguments}",
        f"PYTHONPATH={tmp_path}",
        f"BIN={Path(sys.executable).parent}",
    ]
    command = ["make", "-C", ROOT, "reproduce-published", "DEVICE=cpu", *variables]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert (first.returncode, first.stderr.count("Training")) == (0, 3), first.stderr
    assert (second.stdout, second.stderr.count("Training")) == (first.stdout, 0)
    assert "77.6" in first.stdout
    assert len(find_run(tmp_path / "published-stage2").read_records()) == 3
