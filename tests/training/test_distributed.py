"""Two local processes on gloo."""

import json
import subprocess
import sys
from contextlib import suppress
from unittest.mock import Mock

import pytest
import torch

from wavesearch.training import distributed

# It trains for 4 steps, kills itself before the fifth if told to, and reports on each rank.
SCRIPT = """
import contextlib, json, os, shutil, sys
from pathlib import Path

from wavesearch.planners import create_task
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

RECIPES = {
    "frontier": ["task.rollouts=4"],
    "dense": ["size.depth=1", "task.search_samples=2", "task.back_samples=2"],
    "published-small-96": ["size.window=48", "size.width=24", "task.routes=12", "task.batch=4"],
}


def run(name, directory, *overrides, kill_step=None):
    losses, tasks = [], []

    def create_observed_task(recipe, device):
        tasks.append(task := create_task(recipe, device))
        compute_loss = task.compute_loss

        def observe_loss(step):
            if step == kill_step:
                os._exit(1)
            losses.append((loss := compute_loss(step)).item())
            return loss

        task.compute_loss = observe_loss
        return task

    recipe = read_recipe(name, ["steps=6", "validations=0", *RECIPES[name], *overrides])
    options = TrainingOptions(checkpoint_seconds=0)
    run = train(recipe, create_observed_task, Path(directory), options)
    weights = [tensor.double().sum().item() for tensor in tasks[0].model.parameters()]
    report = {"losses": losses, "weights": weights, "has_run": run is not None}
    Path(f"{directory}-{os.environ['RANK']}.json").write_text(json.dumps(report))


if sys.argv[1] == "first":
    for name in RECIPES:
        run(name, name)
    # Each rank has a directory of its own, as on machines without a shared disk.
    Path(f"rank-{os.environ['RANK']}").mkdir()
    with contextlib.chdir(f"rank-{os.environ['RANK']}"):
        if os.environ["RANK"] == "0":
            shutil.copytree("../frontier", "parent")
        run("frontier", "../continued", "init_from=parent")
    run("frontier", "killed", kill_step=4)
else:
    run("frontier", "killed")
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("distributed")
    (directory / "script.py").write_text(SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    for stage, is_killed in (("first", True), ("resume", False)):
        command = [*torchrun, *options, "script.py", stage]
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=600)
        assert bool(result.returncode) == is_killed, result.stderr
    return directory


def read_reports(directory, name):
    return [json.loads((directory / f"{name}-{rank}.json").read_bytes()) for rank in range(2)]


@pytest.mark.parametrize("name", ["frontier", "dense", "published-small-96", "continued"])
def test_ranks_have_equal_weights_and_different_batches(directory, name):
    first, second = read_reports(directory, name)
    assert first["weights"] == second["weights"]
    assert not set(first["losses"]) & set(second["losses"])
    assert (first["has_run"], second["has_run"]) == (True, False)
    assert json.loads((directory / name / "config.json").read_bytes())["training"]["processes"] == 2


def test_killed_job_resumes_to_same_weights(directory):
    reports = zip(
        read_reports(directory, "killed"), read_reports(directory, "frontier"), strict=True
    )
    for resumed, uninterrupted in reports:
        assert len(resumed["losses"]) < 6
        assert resumed["weights"] == uninterrupted["weights"]


@pytest.mark.parametrize("fails", [False, True])
def test_rank_selects_its_gpu_first_and_destroys_group_only_after_success(monkeypatch, fails):
    calls = Mock()
    calls.zeros.return_value.device = torch.device("cuda:1")
    for name in ("TORCHELASTIC_RUN_ID", "RANK", "LOCAL_RANK"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "set_device", calls.set_device)
    monkeypatch.setattr(torch, "zeros", calls.zeros)
    monkeypatch.setattr(torch.distributed, "init_process_group", calls.init_process_group)
    monkeypatch.setattr(distributed, "atexit", atexit := Mock())
    with suppress(ZeroDivisionError), distributed.join_process_group("cuda"):
        if fails:
            raise ZeroDivisionError
    set_device, zeros, _ = calls.mock_calls
    assert (set_device.args, zeros.kwargs) == ((torch.device("cuda:1"),), {"device": "cuda:1"})
    assert atexit.register.called != fails
