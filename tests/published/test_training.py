import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import wavesearch as ws
from wavesearch.errors import RunError
from wavesearch.files import get_packaged_path
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.data import CachedPredictions, TeacherStore
from wavesearch.networks.published.loss import compute_losses
from wavesearch.networks.published.task import PublishedTask, PublishedTaskConfig
from wavesearch.networks.published.teacher import get_state_index
from wavesearch.routes.sampling import route_set
from wavesearch.runs.weights import read_weights
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe
from wavesearch.training.symmetries import apply_symmetry

CPU = torch.device("cpu")
SHORT = ["steps=4", "validations=0", "compile=false", "task.routes=12", "task.batch=4"]
SHORT += ['districts=["maze-house-dev"]']
NARROW = [*SHORT, "size.width=24", "size.depth=1"]
SMALL_CONFIG = PublishedConfig(window=36, patch=6, front_m=8)
# Prints the largest teacher label, and the number of marked cells among the cached predictions.
CACHE_SCRIPT = """
import sys, torch
from wavesearch.networks.published import config, data, planes
from wavesearch.routes.sampling import route_set

routes = route_set("maze-thin-dev", "train", window=36, n=2)
store = data.TeacherStore([routes], config.PublishedConfig(window=36, patch=6), torch.device("cpu"))
predict = lambda planes, *_: (planes[:, ::2, ::2] >> 15).bool()
predictions = data.CachedPredictions(store, predict, "markers", 2)
marked = predictions.get_scratchpads(torch.tensor([0]), torch.tensor([1])).sum()
print(int(store.fields.max()), int(marked))
"""


class Batch(NamedTuple):
    planes: torch.Tensor
    inputs: torch.Tensor
    targets: torch.Tensor
    states: torch.Tensor
    next_states: torch.Tensor
    changed_weight: torch.Tensor
    outputs: torch.Tensor


def record_batches(recipe_name, overrides):
    """Return the arguments of the loss, and the model's outputs, at every step of a recipe."""
    recipe = read_recipe(recipe_name, [*NARROW, *overrides])
    task, batches = PublishedTask(recipe, CPU), []

    def record_batch(*arguments):
        *losses, outputs = task._compute_batch_loss(*arguments)
        batches.append(Batch(*arguments, outputs))
        return *losses, outputs

    task._compiled_batch_loss = record_batch
    for step in range(recipe.steps):
        task.compute_loss(step)
        task.advance_samples(step)
    return batches


def test_each_stage_continues_from_previous_weights(tmp_path):
    previous_run = None
    for stage in ("published", "published-stage2", "published-stage3", "published-stage4"):
        overrides = ["task.routes=3", "task.batch=2", "size.patch=32", "size.heads=1"]
        overrides += [f"init_from='{previous_run.directory}'"] if previous_run else []
        recipe = read_recipe(stage, [*NARROW, *overrides])
        run = train(recipe, PublishedTask, tmp_path / stage, TrainingOptions())
        if previous_run:
            before = read_weights(previous_run.weights_path)["head.proj.weight"]
            after = read_weights(run.weights_path)["head.proj.weight"]
            assert 0 < (after - before).abs().max() < 1e-3
        previous_run = run
    assert ws.load_planner(run.directory, engine="torch").window_size == 512


def test_full_recipe_has_published_size_and_gradients_for_all_parameters():
    task = PublishedTask(read_recipe("published", [*SHORT, "task.batch=1"]), CPU)
    assert task.size == PublishedConfig()
    task.compute_loss(0).backward()
    assert all(parameter.grad.any() for parameter in task.model.parameters())


@pytest.mark.parametrize(
    "name", sorted(path.stem for path in get_packaged_path("harness").rglob("published*.toml"))
)
def test_packaged_recipe_is_valid(name):
    recipe = read_recipe(name)
    assert PublishedTaskConfig.from_dict(recipe.task, name).batch >= 8
    assert PublishedConfig.from_dict(recipe.size, name).window >= 96


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    recipe = read_recipe("published-small-96", [*NARROW, "task.own_from=0"])
    uninterrupted = train(recipe, PublishedTask, tmp_path / "uninterrupted", TrainingOptions())
    *unfinished, resumed = (
        train(recipe, PublishedTask, tmp_path / "resumed", TrainingOptions(minutes=0))
        for _ in range(recipe.steps)
    )
    assert unfinished == [None] * 3
    assert resumed.weights_digest == uninterrupted.weights_digest


def test_validation_reports_tidy_and_cell_rules():
    overrides = [*NARROW, "validations=1", "task.validation_routes=12"]
    task = PublishedTask(read_recipe("published-small-96", overrides), CPU)
    with torch.no_grad():  # mark every cell, and predict DONE in the first pass
        task.model.head["proj"].bias[1::2] = task.model.token_head.bias[40] = 100
    success_rates = task.validate()
    assert success_rates["tidy"] == 0 < success_rates["cell"]


def test_cell_loss_weights_positive_and_changed_cells():
    logits = torch.tensor([0.0, 0.0, math.log(3), math.log(3)])  # probabilities 1/2 and 3/4
    targets, inputs = torch.tensor([[0, 1, 0, 1], [0, 1, 1, 0]]).bool()
    states = torch.tensor([0])
    loss, _ = compute_losses(
        logits, torch.zeros(1, 4), inputs, targets, states, 7.0, torch.tensor(5.0)
    )
    expected = (8 * math.log(2) + 6 * math.log(4) + 42 * math.log(4 / 3)) / (1 + 7 + 6 + 42)
    assert loss == pytest.approx(expected)


def test_states_are_sampled_4_4_1_and_changed_weight_decays_in_middle_third():
    overrides = ["size.window=64", "steps=6", "task.batch=250", "task.lit_weight=7"]
    batches = record_batches("published", overrides)
    assert [float(batch.changed_weight) for batch in batches] == pytest.approx([5, 5, 5, 2.5, 0, 0])
    states = torch.cat([batch.states for batch in batches])
    assert (states.bincount() / 1500).tolist() == pytest.approx([4 / 9, 4 / 9, 1 / 9], abs=0.03)


def test_carried_inputs_are_previous_outputs_on_same_map():
    overrides = ["task.own_from=0", "task.own_share=1", "task.noisy_share=0", "task.batch=16"]
    symmetry_change_count = 0
    for previous, batch in pairwise(record_batches("published-small-96", [*overrides, "steps=12"])):
        continues = previous.next_states < 3
        symmetry_index = next(
            index
            for index in range(8)
            if apply_symmetry(previous.planes, index)[continues].equal(batch.planes[continues])
        )
        expected_inputs = apply_symmetry(previous.outputs, symmetry_index)
        assert batch.inputs[continues].equal(expected_inputs[continues])
        assert batch.states[continues].equal(previous.next_states[continues])
        symmetry_change_count += symmetry_index > 0
    assert symmetry_change_count >= 6


def test_cached_predictions_equal_rollout_with_teacher_states():
    store = TeacherStore([route_set("maze-thin-dev", "train", window=36, n=7)], SMALL_CONFIG, CPU)

    def predict(planes, scratchpads, states):
        buildings = (planes[:, ::2, ::2] >> 10 & 1).bool()
        return scratchpads.roll(1, 2) ^ (states == 1)[:, None, None] & buildings

    predictions = CachedPredictions(store, predict, "roll", batch_size=3)
    assert len(np.unique(store.front_counts)) > 1
    for index in torch.arange(7)[:, None]:
        scratchpad, front_count = store.get_seeds(index), store.front_counts[index]
        for passes_done in torch.arange(2 * int(front_count))[:, None]:
            state = get_state_index(passes_done, front_count)
            scratchpad = predict(store.get_planes(index), scratchpad, state)
            assert predictions.get_scratchpads(index, passes_done + 1).equal(scratchpad)


def test_cached_predictions_depend_on_class_planes():
    def predict_noise_plane(planes, scratchpads, states):
        return (planes[:, ::2, ::2] >> 1 & 1).bool()

    routes = route_set("maze-thin-dev", "train", window=36, n=1)
    for noise_class in (0, 1):
        classes = {"noise": np.full(routes.grid_map.shape, noise_class, np.uint8)}
        grid_map = ws.Map(routes.grid_map.blocked, routes.grid_map.price, classes=classes)
        store = TeacherStore([replace(routes, grid_map=grid_map)], SMALL_CONFIG, CPU)
        predictions = CachedPredictions(store, predict_noise_plane, "noise plane", batch_size=1)
        scratchpads = predictions.get_scratchpads(torch.tensor([0]), torch.tensor([1]))
        assert (scratchpads == noise_class).all()


def test_edited_source_neither_reads_nor_overwrites_caches_of_original(tmp_path):
    package = shutil.copytree(Path(ws.__file__).parent, tmp_path / "src/wavesearch")
    (tmp_path / "data").symlink_to(get_packaged_path("data"))

    def run_copy(file_name="teacher.py", original="", edited=""):
        path = package / "networks/published" / file_name
        source = path.read_text(encoding="utf-8")
        assert original in source
        path.write_text(source.replace(original, edited), encoding="utf-8")
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        stdout = subprocess.check_output([sys.executable, "-c", CACHE_SCRIPT], env=environment)
        path.write_text(source, encoding="utf-8")
        return [int(word) for word in stdout.split()]

    max_label, marked_count = run_copy()
    assert 128 <= max_label < 255
    assert run_copy("teacher.py", "|= PATH_BIT", "= 255") == [255, marked_count]
    assert run_copy("planes.py", "MARKER_RADIUS = 3", "MARKER_RADIUS = 99") == [max_label, 18**2]
    assert run_copy() == [max_label, marked_count]


def test_stored_predictions_require_init_from():
    with pytest.raises(RunError, match="--init-from"):
        PublishedTask(read_recipe("published", [*NARROW, "task.own_share=0.5"]), CPU)
