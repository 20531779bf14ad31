"""A network's sample pool survives a checkpoint."""

import pytest
import torch

from wavesearch.planners import create_task
from wavesearch.runs.weights import read_weights
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

COMMON_OVERRIDES = "validations=1 task.validation_routes=1 task.validation_window=48"
OVERRIDES = {
    "dense": "steps=12 size={width=16,depth=2,hidden=16}",
    "frontier-directed": "steps=12 compile=false task.rollouts=3",
    "latent": "steps=6 task.samples=2",
}


def create_interrupted_task(recipe, device):
    task = create_task(recipe, device)
    compute_loss = task.compute_loss

    def compute_loss_until_timeout(step):
        if step > recipe.steps // 2:
            raise TimeoutError
        return compute_loss(step)

    task.compute_loss = compute_loss_until_timeout
    return task


@pytest.mark.parametrize("name", OVERRIDES)
def test_resumed_run_has_the_same_weights_as_an_uninterrupted_one(name, tmp_path):
    recipe = read_recipe(name, f"{COMMON_OVERRIDES} {OVERRIDES[name]}".split())
    options = TrainingOptions(threads=1, checkpoint_seconds=0)
    uninterrupted = train(recipe, create_task, tmp_path / "first", TrainingOptions(threads=1))
    with pytest.raises(TimeoutError):
        train(recipe, create_interrupted_task, tmp_path / "second", options)
    resumed = train(recipe, create_task, tmp_path / "second", options)
    expected = read_weights(uninterrupted.weights_path)
    torch.testing.assert_close(read_weights(resumed.weights_path), expected, rtol=0, atol=0)
