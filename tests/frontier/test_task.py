import torch

from wavesearch.networks.frontier.layout import CELLS, FEATURES, PRICE
from wavesearch.planners import create_task
from wavesearch.training.optimizers import Optimizer
from wavesearch.training.recipe import read_recipe


def test_network_trained_without_prices_ignores_them():
    recipe = read_recipe("frontier-no-price", ["validations=0", "compile=false", "task.rollouts=2"])
    task = create_task(recipe, torch.device("cpu"))
    optimizer = Optimizer(task.model, task.get_block_matrices(), recipe.optimizer)
    for step in range(3):
        task.compute_loss(step).backward()
        optimizer.step(1.0)
    features, neighbours = torch.rand(5, CELLS, FEATURES), torch.randint(5, (5, 8))
    expensive_features = features.clone()
    expensive_features[..., PRICE] += 1
    expected = task.model(features, neighbours)
    torch.testing.assert_close(task.model(expensive_features, neighbours), expected)
