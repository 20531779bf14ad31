import sys

import numpy as np
import pytest
import torch

import wavesearch as ws
from wavesearch.baselines.config import UNetConfig
from wavesearch.baselines.planners import MazePlanner, decode_maze_logits, resize_mask
from wavesearch.baselines.single_pass_task import compute_dice_loss
from wavesearch.baselines.unet import CityUNet
from wavesearch.errors import InputError, QueryTooLargeError, RunError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.planners import create_task
from wavesearch.routes import mazes
from wavesearch.routes.sampling import route_set
from wavesearch.search.cells import draw_coarse_path
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

CPU = torch.device("cpu")
CITY = ['districts=["maze-house-dev"]', "task.routes=8", "task.batch=4", "task.validation_routes=2"]
TINY_OVERRIDES = {
    "one-pass-96": [*CITY, "size.width=24", "size.depth=1"],
    "unet-96": [*CITY, "size.widths=[4, 8]"],
    "unet-mazes": ["size.widths=[4, 8]", "size.picture=16", "task.validation_routes=2"],
}


@pytest.mark.parametrize("name", TINY_OVERRIDES)
def test_baseline_trains_resumes_and_loads(name, tmp_path):
    recipe = read_recipe(name, [*TINY_OVERRIDES[name], "steps=2", "validations=1"])
    uninterrupted = train(recipe, create_task, tmp_path / "uninterrupted", TrainingOptions())
    assert train(recipe, create_task, tmp_path / "resumed", TrainingOptions(minutes=0)) is None
    resumed = train(recipe, create_task, tmp_path / "resumed", TrainingOptions())
    assert resumed.weights_digest == uninterrupted.weights_digest

    planner = ws.load_planner(resumed.directory, engine="torch")
    route = planner.route(ws.Map.from_mask(np.zeros((11, 15), bool)), (1, 1), (9, 12))
    assert (route.passes, route.drawing.shape) == (1, (11, 15))


def test_target_is_final_teacher_drawing():
    overrides = [*TINY_OVERRIDES["one-pass-96"], "task.routes=1", "task.symmetries=false"]
    task = create_task(read_recipe("one-pass-96", overrides), CPU)
    task._compiled_batch_loss = lambda planes, targets: (targets, torch.zeros(()))
    example = route_set("maze-house-dev", "train", window=96, n=1)[0]
    assert np.array_equal(task.compute_loss(0)[0], draw_coarse_path(example.path, (96, 96)))


def test_one_pass_training_and_loaded_run_use_task_row_31():
    recipe = read_recipe("one-pass-96", [*TINY_OVERRIDES["one-pass-96"], "validations=0"])
    task = create_task(recipe, CPU)
    task.compute_loss(0).backward()
    assert task.model.cond_emb.weight.grad.any(dim=1).nonzero().ravel().tolist() == [0, 31]
    assert ws.load_planner("one-pass", engine="torch").module.task_row == 31


@pytest.mark.parametrize(
    ("looped_name", "baseline_name"),
    [
        ("published-small-96", "one-pass-96"),
        ("published-small-144", "one-pass-144"),
        ("published-mazes", "one-pass-mazes"),
        ("published", "one-pass"),
    ],
)
def test_paired_recipes_share_trunk_and_routes(looped_name, baseline_name):
    looped, baseline = read_recipe(looped_name), read_recipe(baseline_name)
    assert PublishedConfig(**looped.size) == PublishedConfig(**baseline.size)
    assert (looped.districts, looped.seed) == (baseline.districts, baseline.seed)
    for key in ("routes", "batch", "over_buildings", "symmetries"):
        assert looped.task.get(key) == baseline.task.get(key)
    assert baseline.steps >= looped.steps


def test_dice_loss_is_zero_for_target_and_one_for_its_complement():
    targets = (torch.arange(400).reshape(1, 20, 20) % 2).float()
    assert compute_dice_loss(targets, targets) == 0
    assert compute_dice_loss(1 - targets, targets) == pytest.approx(1, abs=0.01)


def test_timm_encoder_accepts_any_even_window():
    model = CityUNet(UNetConfig(encoder="timm/test_resnet", widths=(4, 8))).eval()
    (logits,) = model(torch.zeros(2, 70, 70, dtype=torch.int32))
    assert logits.shape == (2, 35, 35)
    with pytest.raises(RunError, match="resnet18"):
        CityUNet(UNetConfig(encoder="no_such_net"))


def test_missing_extra_raises_error_with_install_command(monkeypatch):
    for name in ("timm", "transformers", "peft"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=r'pip install -e ".\[baselines\]"'):
        CityUNet(UNetConfig(encoder="resnet18"))
    with pytest.raises(InputError, match=r'pip install -e ".\[baselines\]"'):
        ws.load_planner("vlm")


@pytest.mark.parametrize("shape", [(5, 5), (63, 9), (127, 127), (128, 128)])
def test_resized_maze_decodes_to_same_cells(shape):
    cells = np.random.default_rng(0).random(shape) < 0.5
    assert np.array_equal(decode_maze_logits(resize_mask(cells, 128) - 0.5, shape), cells)


def test_division_set_has_every_size_and_corner_to_corner_routes():
    routes = mazes.create_division_set("test", n=10, seed=0)
    queries = [routes.get_query(index) for index in range(10)]
    assert [(len(grid_map.blocked), start, goal) for grid_map, start, goal in queries] == [
        (size, (1, 1), (size - 2, size - 2)) for size in mazes.EVALUATION_SIZES
    ]
    assert evaluate(ws.load_planner("exact"), routes).solved.value == 1
    assert routes.fingerprint != mazes.create_division_set("val", n=10, seed=0).fingerprint


def test_marking_every_corridor_solves_no_large_maze():
    planner = MazePlanner("all corridors", 128, lambda images: [0.5 - images[:, 0]])
    routes = mazes.create_division_set("val", n=3, seed=0, maze_sizes=[31])
    assert evaluate(planner, routes).failures("strict") == {"stray_cells": 3}
    with pytest.raises(QueryTooLargeError, match="at most 128"):
        planner.route(ws.Map.from_mask(np.zeros((129, 9), bool)), (0, 0), (5, 5))
