"""Files that users already hold still load completely.

The samples are never regenerated: a new format gets its own directory. The town is synthetic.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from wavesearch.comparison import views
from wavesearch.comparison.results import Comparison
from wavesearch.planners import create_task, load_planner
from wavesearch.routes.district import load_district
from wavesearch.runs.card import format_results_block
from wavesearch.runs.run import Run
from wavesearch.training.checkpoint import read_matching_checkpoint, restore_checkpoint
from wavesearch.training.optimizers import Optimizer
from wavesearch.training.recipe import read_recipe

V1 = Path(__file__).parent / "v1"


@pytest.mark.parametrize("name", ["town.toml", "town-built"])
def test_district_loads_with_all_planes(name):
    district = load_district(V1 / name, classes=True)
    grid_map = district.ground
    assert (grid_map.shape, grid_map.cell_m, grid_map.report.read["building"]) == ((350, 442), 1, 6)
    assert grid_map.to_pixel(3.0001, 45.1536) == (316, 28)
    buildings = grid_map.blocked & grid_map.covered
    assert buildings.sum() == 2 * 400 + 360 + 3 * 480
    assert (grid_map.price.min(), grid_map.price.max()) == (1, 5)
    assert np.array_equal(grid_map.classes["noise"], 2 * buildings)
    assert [region.rectangle for region in district.footprint.held_out] == [(0, 100, 300, 300)]


def test_run_loads_with_its_record():
    run = Run.open(V1 / "run")
    assert run.config.model_dump(mode="json", exclude_unset=True) == json.loads(
        (V1 / "run/config.json").read_bytes()
    )
    table = " ".join(format_results_block(run).split())
    assert "| town test, 48 m | 0 | free | strict | 0 / 4 |" in table
    grid_map = load_district(V1 / "town-built").ground.window(100, 100, 9, 9)
    assert load_planner(run.directory, engine="torch").route(grid_map, (0, 0), (8, 8)).passes == 1


def test_bundle_reproduces(wavesearch, monkeypatch):
    monkeypatch.setattr("wavesearch.networks.runtime.Runtime.uses_onnx", False)  # a slow export
    shutil.copy(V1 / "bundle.tar.gz", ".")
    exit_code, stdout, _ = wavesearch("reproduce bundle.tar.gz --json")
    (result,) = json.loads(stdout)["sets"]
    assert (exit_code, result["name"], result["reproduced"]["n"]) == (0, "town test, 48 m", 4)


def test_comparison_loads_and_renders(tmp_path):
    comparison = Comparison.read(V1 / "comparison")
    solved_counts = {entry.name: sum(entry.report.get_outcomes()) for entry in comparison.entries}
    assert solved_counts == {"exact": 4, "straight": 2}
    assert "set 8649a84e94840cea" in views.format_results_table(comparison)
    assert len(views.write_plots(comparison, tmp_path)) == 2


def test_evaluation_record_loads_as_comparison():
    (entry,) = Comparison.read(next(V1.glob("run/results/*.json"))).entries
    assert entry.report.get_failures() == ["gave_up"] * 4


def test_walker_checkpoint_loads():
    recipe = read_recipe(str(V1 / "unfinished/recipe.toml"))
    task = create_task(recipe, torch.device("cpu"))
    optimizer = Optimizer(task.model, task.get_block_matrices(), recipe.optimizer)
    stored = torch.load(path := V1 / "unfinished/checkpoint.pt")
    state = restore_checkpoint(
        read_matching_checkpoint(path, stored["inputs"], task.recipe), task, optimizer
    )
    assert (state.step, state.losses) == (1, [(1, 0.75)])
    assert torch.equal(task.model.policy_bytes, stored["model"]["policy_bytes"])
