"""The latent task in the training loop, on every kind of source."""

from pathlib import Path

import numpy as np
import pytest
import torch

import wavesearch as ws
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.networks.latent.task import LatentTask
from wavesearch.routes.selection import select_route_set
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

TINY = ["steps=6", "validations=1", "task={samples=2, validation_routes=1, validation_window=48}"]
TINY_OPTIONS = "--set steps=2 --set task.samples=1 --set validations=0 --threads 1 --out run"
GRU = Path(__file__).parents[2] / "examples/gru_cell.py"


def write_route_file(path, cells, **arrays):
    obstacles = np.zeros((6, 6), bool)
    obstacles[1, 1] = True
    paths = {"paths": [*cells] * 3, "path_offsets": np.arange(4) * len(cells)} if cells else {}
    np.savez(path, obstacles=obstacles, endpoints=[[(0, 0), (2, 3)]] * 3, **paths | arrays)


DETOUR = [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1), (3, 2), (2, 3)]


def test_short_training_on_small_mazes_solves_larger_ones(tmp_path):
    overrides = ['districts=["easy-to-hard-11"]', "steps=350", "validations=0", "compile=false"]
    overrides += ["task={samples=8, crop_size=10, generated_routes=100}", "optimizer.rate=0.01"]
    recipe = read_recipe("latent-maze-hard", [*overrides, "optimizer.muon_rate=0.02"])
    run = train(recipe, LatentTask, tmp_path, TrainingOptions(threads=1))
    routes = select_route_set("easy-to-hard-21", n=10)
    report = evaluate(ws.load_planner(run.directory, engine="torch"), routes)
    assert report.share("exact_match").solved >= 8


@pytest.mark.parametrize("override", ["seed=0", "task.starts=all", f"model={GRU}:ConvGru"])
def test_loss_reaches_every_parameter(override):
    recipe = read_recipe("latent", [*TINY, "validations=0", override])
    task = LatentTask(recipe, torch.device("cpu"))
    task.compute_loss(0).backward()
    assert [name for name, value in task.model.named_parameters() if not value.grad.any()] == []


def test_run_with_the_example_cell_loads_and_calls_that_cell(tmp_path):
    recipe = read_recipe("latent", [*TINY, f"model={GRU}:ConvGru"])
    planner = ws.load_planner(train(recipe, LatentTask, tmp_path, TrainingOptions()).directory)
    calls = []
    planner.module.cell.register_forward_hook(lambda cell, *_: calls.append(type(cell).__name__))
    route = planner.route(ws.Map.from_mask(np.zeros((9, 12), bool)), (0, 0), (8, 11))
    assert calls == ["ConvGru"] * 8 * route.passes


def test_route_file_is_learned_from_its_own_paths_and_eval_reports_the_overlap(wavesearch):
    write_route_file("routes.npz", [*DETOUR[:3], (2, 0), (1, 0), *DETOUR[2:]])  # a pause, a loop
    assert wavesearch("export --district routes.npz --out copy.npz")[0] == 0
    assert np.load("copy.npz")["paths"].tolist() == [[*cell] for cell in DETOUR] * 3
    assert wavesearch(f"train latent-quick --district routes.npz {TINY_OPTIONS}")[0] == 0
    _, output, errors = wavesearch("eval run --district copy.npz --engine torch")
    assert "overlap" in output + errors


@pytest.mark.parametrize(
    ("cells", "arrays", "message"),
    [
        ([], {}, "has no routes to learn from"),
        (DETOUR[1:], {}, "runs from (1, 0) to (2, 3), not from (0, 0) to (2, 3)"),
        ([(0, 0), (2, 3)], {}, "skips a cell at (2, 3)"),
        ([(0, 0), (-1, 0), *DETOUR], {}, "leaves the map at (-1, 0)"),
        ([(0, 0), (1, 1), (2, 2), (2, 3)], {}, "enters an obstacle at (1, 1)"),
        ([(0, 0), (0, 1), (1, 2), (2, 3)], {}, "cuts an obstacle's corner at (1, 2)"),
        (DETOUR, {"connectivity": 4}, "moves diagonally on a 4-connected map at (2, 3)"),
        ([*DETOUR[:-1], (3, 3), (2, 3)], {"connectivity": 4}, "Train latent-maze-hard"),
        (DETOUR, {"path_offsets": [0, 7, 14, 20]}, "path_offsets must rise from 0 to 21"),
    ],
)
def test_unusable_route_file_is_rejected(wavesearch, cells, arrays, message):
    write_route_file("routes.npz", cells, **arrays)
    code, _, errors = wavesearch(f"train latent-quick --district routes.npz {TINY_OPTIONS}")
    assert (code, message in errors) == (2, True), errors


@pytest.mark.parametrize("source", ["routes.npz", "maze-unique"])
@pytest.mark.parametrize("recipe", ["frontier-quick", "dense-quick"])
def test_network_with_a_teacher_rejects_finished_routes(wavesearch, recipe, source):
    write_route_file("routes.npz", DETOUR)
    code, _, errors = wavesearch(f"train {recipe} --district {source}")
    assert (code, "holds finished routes" in errors) == (2, True), errors


def test_export_writes_the_listed_path_of_a_benchmark(wavesearch):
    maze = np.full((30, 30), 2, np.uint8)
    maze[0, 0], maze[2, 2] = 3, 4
    for listed in [(1, 0), (2, 0), (2, 1)], [(0, 1), (0, 2), (1, 2)]:
        answer = maze.copy()
        answer[*np.transpose(listed)] = 5
        np.save("all__inputs.npy", maze.reshape(1, -1))
        np.save("all__labels.npy", answer.reshape(1, -1))
        assert wavesearch("export --district all__inputs.npy")[0] == 0
        assert np.load("routes.npz")["paths"][1:-1].tolist() == [[*cell] for cell in listed]
