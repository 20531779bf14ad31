from pathlib import Path

import pytest

from wavesearch.planners import create_task
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

TINY_OVERRIDES = (
    "steps=24",
    "validations=1",
    "compile=false",
    "size.width=16",
    "size.hidden=16",
    "task.rollouts=4",
    "task.validation_routes=1",
    "task.validation_window=64",
)


@pytest.fixture(scope="session")
def train_tiny():
    """Return a function that trains a tiny frontier network.

    `hooks` maps a step to a function that is called at its start.
    """

    def run_training(directory, *overrides, hooks=None, task_factory=create_task, **options):
        def create_hooked_task(recipe, device):
            task = task_factory(recipe, device)
            compute_loss = task.compute_loss

            def compute_loss_after_hook(step):
                if hooks and step in hooks:
                    hooks[step]()
                return compute_loss(step)

            task.compute_loss = compute_loss_after_hook
            return task

        recipe = read_recipe("frontier", [*TINY_OVERRIDES, *overrides])
        options = TrainingOptions(threads=1, **options)
        return train(recipe, create_hooked_task, Path(directory), options)

    return run_training


@pytest.fixture(scope="session")
def uninterrupted_run(train_tiny, tmp_path_factory):
    return train_tiny(tmp_path_factory.mktemp("runs") / "uninterrupted")
