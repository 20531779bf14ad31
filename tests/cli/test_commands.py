import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from wavesearch.arrays import FULL_REGION
from wavesearch.cli import get_commands
from wavesearch.maps.mazes import generate_maze
from wavesearch.registry import MODEL_SPECS, ModelSpec
from wavesearch.search.rollout import LoopedPlanner, RolloutModel, RolloutOverrides
from wavesearch.search.route import State, Step

ROOT = Path(__file__).parents[2]


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-c", "import wavesearch.cli as c; c.main()"]
    result = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "torch", "scipy", "pydantic", "PIL"}


def test_eval_and_gif_of_frontier_import_no_published_module(tmp_path):
    script = """
import contextlib, sys
from wavesearch.cli import main

for line in ("eval frontier --n 1 --mode both", "gif frontier"):
    with contextlib.suppress(SystemExit):
        main([*line.split(), "--district", "maze-house-dev", "--window", "48"])
print([name for name in sys.modules if "published" in name or "baselines" in name])
"""
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert ("SCHEDULED" in stdout, (tmp_path / "route-0.gif").exists()) == (True, True)
    assert stdout.splitlines()[-1] == "[]"


def test_eval_and_gif_accept_looped_planner_of_another_model(wavesearch, monkeypatch):
    """The model has 2 m cells and a window size, as the published network does."""

    class ForeignModel(RolloutModel):
        cell_size, line_width, window_size = 2, 6, 48

        def create_scratchpad(self, query):
            drawing = np.zeros(query.grid_map.shape, dtype=bool)
            return SimpleNamespace(
                max_passes=3,
                token_count=0,
                is_stalled=False,
                marked_region=FULL_REGION,
                get_drawing=lambda: drawing,
                create_step=lambda index, state: Step(index, state, drawing.astype(np.uint8)),
            )

        def run_pass(self, scratchpads, states):
            return states

        def create_teacher_overrides(self, query):
            return RolloutOverrides(lambda *_: State.DONE)

    module = SimpleNamespace(create_planner=lambda: LoopedPlanner("foreign", ForeignModel()))
    spec = ModelSpec(
        "foreign", "Nothing", factory="foreign:create_planner", default_districts=("maze-thin-dev",)
    )
    monkeypatch.setitem(sys.modules, "foreign", module)
    monkeypatch.setitem(MODEL_SPECS, "foreign", spec)
    summaries = json.loads(wavesearch("eval foreign --n 1 --mode both --json")[1])
    assert [(summary["mode"], summary["mean_passes"]) for summary in summaries] == [
        ("free", 3),
        ("scheduled", 1),
    ]
    exit_code, stdout, _ = wavesearch("gif foreign --save-frames")
    assert (exit_code, "maze-thin-dev, 48 m" in stdout) == (1, True)
    assert len(list(Path("route-0-frames").iterdir())) == 1 + 2  # its second pass repeats the first


def test_eval_and_gif_use_default_district_of_network(wavesearch):
    (summary,) = json.loads(wavesearch("eval unet-mazes --n 1 --engine torch --json")[1])
    assert summary["set"]["name"].startswith("division")
    assert "on division" in wavesearch("gif unet-mazes --engine torch")[1]


@pytest.mark.parametrize("name", get_commands())
def test_commands_share_common_options(wavesearch, name):
    exit_code, stdout, _ = wavesearch(f"{name} -h")
    assert (exit_code, "[[" in stdout, "--json" in stdout) == (0, False, name != "serve")
    if name in ("route", "eval", "gif", "compare"):
        assert all(flag in stdout for flag in ("--engine", "--device", "--threads", "--trust-code"))


def test_eval_script_scores_four_standard_sets(tmp_path):
    script = ROOT / "diagnostics" / "wave_rollout_eval.py"
    command = [sys.executable, script, "exact", "--n", "3", "--mode", "free", "--json"]
    summaries = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert {summary["set"]["name"]: summary["solved"]["solved"] for summary in summaries} == {
        f"{name}, 256 m": 3 for name in ("helsinki test", "monaco", "maze-house", "maze-thin")
    }
    assert not list(tmp_path.iterdir())


def test_built_district_works_in_eval_and_gif(wavesearch, tmp_path):
    blocked = generate_maze("rooms", 660, 660, corridor=12, wall=8, rng=np.random.default_rng(0))
    np.save("town.npy", blocked)
    exit_code, stdout, _ = wavesearch("build town.npy --out built --n 3 --portable --json")
    (district,) = json.loads(stdout)
    assert (exit_code, len(district["sets"])) == (0, 2)
    assert all(Path(path).exists() for path in district["files"])

    exit_code, stdout, _ = wavesearch("eval exact --district built/town-built --n 3 --out results")
    assert f"set {district['sets'][0]['fingerprint']}" in stdout
    (record_path,) = Path("results").iterdir()
    length = json.loads(record_path.read_bytes())["records"]["length_m"][2]
    exit_code, stdout, _ = wavesearch("gif exact --district built/town.toml --route 2")
    assert (exit_code, f"found, {length:.0f} m" in stdout) == (0, True)
    assert Path("route-2.gif").exists()

    toml = Path("built/town.toml")
    toml.write_text(edited := toml.read_text() + "# edited\n")
    assert wavesearch("build town.npy --out built --n 3")[0] == 0
    assert toml.read_text() == edited


def test_scenario_length_is_compared_with_listed_optimum(wavesearch):
    Path("bend.map").write_text("type octile\nheight 2\nwidth 3\nmap\n.@.\n...\n")
    Path("bend.map.scen").write_text("version 1\n0\tmaps/bend.map\t3\t2\t0\t0\t2\t0\t2\n")
    (summary,) = json.loads(wavesearch("eval exact --district bend.map.scen --json")[1])
    assert summary["listed_ratio"] == {"mean": 2, "worst": 2, "n": 1}


def test_demo_writes_one_gif_to_working_directory(wavesearch, tmp_path):
    exit_code, stdout, stderr = wavesearch("demo exact --json")
    (path,) = tmp_path.iterdir()
    assert (exit_code, json.loads(stdout)["files"], stderr) == (
        0,
        [path.name],
        f"Wrote {path.name}\n",
    )
    with Image.open(path) as gif:
        assert gif.is_animated


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval frontir", "no run 'frontir'"),
        ("eval exact --district helsinky", "Did you mean 'helsinki'"),
        ("eval exact --district helsinki --window 512", "too small for windows of 512 m"),
        ("eval exact --window 9999", "Give 32 to 4096"),
        ("eval exact --pairs long", "no pairs 'long'"),
        ("eval exact --n 99999999", "1 to 1,000,000"),
        ("eval exact --mode both", "no states"),
        ("eval exact --save", "--out"),
        ("eval frontier --device abacus", "set --device"),
        ("eval spider", "wavesearch walkers"),
        ("bundle walkers/spider", "is a walker"),
        ("gif exact --out gone/a.gif", "create the directory"),
        ("gif exact --out a.jpg", "End its name in .gif"),
        ("build helsinki --crs 28992", "in its TOML"),
        ("build gone.osm.pbf", "gone.osm.pbf"),
        ("build helsinki --bbox 1,2,3,4", "in its TOML"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_nothing(wavesearch, tmp_path, line, message):
    exit_code, stdout, stderr = wavesearch(line)
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("map_size", "options", "message"),
    [
        (660, "--geotiff --n 1", "no georeference"),
        (660, "--n 9999999", "1 to 1,000,000"),
        (500, "", "too small to split"),
        (200, "", "too small to split"),
    ],
)
def test_rejected_build_writes_nothing(wavesearch, tmp_path, map_size, options, message):
    rng = np.random.default_rng(0)
    np.save("town.npy", generate_maze("rooms", map_size, map_size, corridor=12, wall=8, rng=rng))
    exit_code, _, stderr = wavesearch(f"build town.npy --out built {options}")
    assert (exit_code, message in stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["town.npy"]
