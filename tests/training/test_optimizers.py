"""The learning rate schedule, and training on devices without foreach, fused or float64 kernels."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from wavesearch.planners import create_task
from wavesearch.training.optimizers import Optimizer, get_learning_rate_multiplier
from wavesearch.training.recipe import OptimizerConfig, read_recipe

ROUTES = "size.window=48 task.routes=4 task.batch=2 task.validation_routes=1"
MAZES = "task.mazes=16 task.batch=4 task.validation_mazes=4"
SMALL_RECIPES = {
    "frontier": "task.rollouts=2 task.validation_routes=1 task.validation_window=32",
    "dense": "size.depth=1 task.validation_routes=1 task.validation_window=48",
    "published-small-96": f"{ROUTES} size.depth=1 task.own_from=0",
    "one-pass-96": f"{ROUTES} size.depth=1",
    "unet-96": f"{ROUTES} size.widths=[4,4]",
    "unet-mazes": "size.picture=16 size.widths=[4,4] task.validation_routes=1",
    **{f"walkers/{name}": MAZES for name in ("blind", "local-lstm", "overhead", "spider", "tiny")},
}


class Float64Recorder(TorchDispatchMode):
    """Records the operators that read or return a float64 tensor."""

    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        tensors = filter(torch.is_tensor, tree_leaves((arguments, keywords, result)))
        if any(tensor.dtype == torch.float64 for tensor in tensors):
            self.operators.add(str(operator))
        return result


def test_learning_rate_warms_up_holds_and_decays():
    def get_multipliers(config, steps):
        return [get_learning_rate_multiplier(step, 100, config) for step in steps]

    linear = OptimizerConfig(warmup=10, falling_share=0.5)
    assert get_multipliers(linear, (4, 30, 75)) == pytest.approx([0.5, 1, 0.5])
    cosine = OptimizerConfig(warmup=0, shape="cosine", falling_share=1, final_share=0.1)
    assert get_multipliers(cosine, (0, 50, 100)) == pytest.approx([1, 0.55, 0.1])


def test_optimizer_resumes_on_device_without_foreach_or_fused_kernels():
    """torch rejects `foreach=True` on the meta device as it does on mps."""
    state = None
    for device in ("cpu", "meta"):
        model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)).to(device)
        optimizer = Optimizer(model, [model[0].weight], OptimizerConfig(muon_rate=0.01))
        if state:
            optimizer.load_state_dict(state)
        model(torch.ones(5, 3, device=device)).sum().backward()
        optimizer.step(1.0)
        state = optimizer.state_dict()
    assert {int(entry["step"]) for entry in state["adam"]["state"].values()} == {2}
    assert not any(group["fused"] for group in state["adam"]["param_groups"])


@pytest.mark.parametrize("name", SMALL_RECIPES)
def test_task_uses_no_float64_tensor(name):
    recipe = read_recipe(name, [*SMALL_RECIPES[name].split(), "compile=false"])
    with Float64Recorder() as recorder:
        task = create_task(recipe, torch.device("cpu"))
        for step in range(2):
            task.compute_loss(step)
            task.advance_samples(step)
        task.validate()
    assert recorder.operators == set()
    with recorder:
        torch.ones(1).double()
    assert recorder.operators
