"""The dense task in the training loop."""

from pathlib import Path

import numpy as np
import pytest
import torch

import wavesearch as ws
from wavesearch.networks.dense import teacher
from wavesearch.networks.dense.batch import create_batch
from wavesearch.networks.dense.config import EMPTY
from wavesearch.networks.dense.data import CROP_SIZE
from wavesearch.networks.dense.task import MAX_REPLAY_COUNT, DenseTask
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

TINY = [
    "steps=12",
    "validations=1",
    "size={width=16, depth=2, hidden=16}",
    "task={validation_routes=1, validation_window=48}",
]
CUSTOM_TRUNK = """
from torch import nn
from wavesearch.networks.dense.config import CELLS, FEATURES, OUTPUTS

class MeanTrunk(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.read = nn.Linear(CELLS * FEATURES, CELLS * OUTPUTS)

    def forward(self, tokens, neighbours):
        return self.read(tokens + tokens[neighbours].mean(dim=1))
"""
SUBCLASS = """
from wavesearch.networks.dense.model import Trunk

class Same(Trunk):
    pass
"""
EXAMPLES = Path(__file__).parents[2] / "examples"


def test_loss_reaches_every_parameter():
    task = DenseTask(read_recipe("dense-quick", [*TINY, "validations=0"]), torch.device("cpu"))
    task.compute_loss(0).backward()
    assert [name for name, value in task.model.named_parameters() if not value.grad.any()] == []


def create_custom_task(model):
    overrides = [*TINY, "validations=0", "compile=false", *[f"model='{model}'"] * bool(model)]
    torch.manual_seed(0)
    return DenseTask(read_recipe("dense", overrides), torch.device("cpu"))


def test_unchanged_subclass_has_the_loss_of_the_default_trunk(tmp_path):
    (tmp_path / "trunk.py").write_text(SUBCLASS)
    loss_terms = []
    for model in (None, f"{tmp_path}/trunk.py:Same"):
        (task := create_custom_task(model)).compute_loss(0)
        loss_terms.append(task.loss_terms)
    assert loss_terms[0] == loss_terms[1]
    assert loss_terms[0]["probe"] > 0


@pytest.mark.parametrize("model", ["conv_trunk.py:ConvTrunk", "grid_trunk.py:GridTrunk"])
def test_probe_loss_trains_the_embedding_of_any_trunk(model):
    task = create_custom_task(EXAMPLES / model)
    optimizer, losses = torch.optim.Adam(task.model.trunk.embed.parameters(), 0.02), []
    task.sum_losses = lambda probe, **_: probe
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(loss := task.compute_loss(0))
        loss.backward()
        optimizer.step()
    assert 0 < losses[-1] < 0.8 * losses[0]


def test_computing_a_loss_does_not_advance_the_pool():
    task = create_custom_task(None)
    before = task.state_dict()
    task.compute_loss(0)
    torch.testing.assert_close(task.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("model", ["trunk.py:MeanTrunk", EXAMPLES / "grid_trunk.py:GridTrunk"])
def test_custom_trunk_trains_and_runs_on_both_engines(tmp_path, model):
    (tmp_path / "trunk.py").write_text(CUSTOM_TRUNK)
    recipe = read_recipe("dense", [*TINY, "compile=false", f"model='{tmp_path / model}'"])
    run = train(recipe, DenseTask, tmp_path / "run", TrainingOptions(threads=1))
    query = ws.Map.from_mask(np.zeros((9, 21), bool)), (1, 1), (7, 19)
    first, second = (
        next(ws.load_planner(run.directory, engine=engine).trace(*query, probabilities=True))
        for engine in ("auto", "torch")
    )
    assert first.depth[1, 1] == 1
    np.testing.assert_allclose(first.depth, second.depth, atol=1e-4)
    np.testing.assert_allclose(*(x.probabilities["path"] for x in (first, second)), atol=1e-4)


def test_late_front_is_not_asked_to_advance_two_bands():
    blocked = np.zeros((CROP_SIZE, CROP_SIZE), bool)
    seeds = teacher.create_cell_seeds(blocked, 0)
    cost = teacher.search_from_seeds(blocked, np.ones(blocked.shape, np.float32), seeds).cost
    depth = np.where(teacher.compute_cell_costs(cost) == 0, np.float32(1), np.float32(EMPTY))
    late = teacher.Episode(blocked, np.ones(blocked.shape, np.float32), cost - 20, depth)
    batch = create_batch([late], [late], 20.0, np.random.default_rng(0))
    assert batch.has_errors.all()
    is_expected = (batch.true_depth[0] >= 0) & ~batch.is_ignored[0]
    assert teacher.compute_cell_costs(cost)[is_expected].max() == pytest.approx(20, abs=0.5)


def test_no_sample_multiplies_in_the_replay_buffer():
    task = DenseTask(read_recipe("dense", [*TINY, "validations=0"]), torch.device("cpu"))
    for step in range(30):  # the weights are constant, so the worst samples stay the worst
        task.compute_loss(step)
        task.advance_samples(step)
    *_, replay_counts = task.state_dict()["replay_buffer"]
    assert replay_counts.max() == MAX_REPLAY_COUNT
