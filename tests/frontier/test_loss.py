"""The loss of one cell, by hand. Zero logits give 1/5 to a cell state and 1/9 to a parent."""

from math import log

import pytest
import torch

from wavesearch.networks.frontier.config import FrontierTaskConfig
from wavesearch.networks.frontier.labels import OPTIMAL, SUBOPTIMAL
from wavesearch.networks.frontier.layout import (
    BUDGET_OUTPUT,
    BUDGET_SCALE,
    CLOSED,
    EMPTY,
    OPEN,
    OUTPUTS,
    PARENT_LOGITS,
)
from wavesearch.networks.frontier.loss import compute_cell_losses

NORTH, EAST, SOUTH, WEST = range(PARENT_LOGITS, PARENT_LOGITS + 8, 2)
# A cell that should open with a budget of 1.5, and point north or east.
REACHED_CLASSES = dict.fromkeys([OPEN, NORTH, EAST, BUDGET_OUTPUT], OPTIMAL) | dict.fromkeys(
    [CLOSED, SOUTH], SUBOPTIMAL
)
REACHED_TARGET = {OPEN: 1, NORTH: 1, BUDGET_OUTPUT: 1.5 / BUDGET_SCALE}


def compute_losses(outputs, classes=REACHED_CLASSES, target=REACHED_TARGET):
    config = FrontierTaskConfig(parent_weight=1, budget_weight=2)
    rows = torch.zeros(3, 1, OUTPUTS)
    for row, values in zip(rows, (outputs, classes, target), strict=True):
        for index, value in values.items():
            row[0, index] = value
    return [float(loss) for loss in compute_cell_losses(*rows, config)]


def test_uniform_outputs_cost_the_log_of_each_label_set():
    invalid_loss, optimal_loss = compute_losses({})
    assert invalid_loss == pytest.approx(-log(2 / 5) - log(3 / 9))
    budget_loss = 1.5 - 0.05 / 2
    assert optimal_loss == pytest.approx(-1.15 * log(1 / 5) - log(2 / 9) + 2 * budget_loss)


@pytest.mark.parametrize(
    ("parent", "expected"),
    [
        (NORTH, (0, 0)),
        (EAST, (0, 0)),
        (SOUTH, (0, 30 - log(2))),
        (WEST, (30 - log(3), 30 - log(2))),
    ],
)
def test_only_an_invalid_parent_has_both_losses(parent, expected):
    outputs = {OPEN: 30, parent: 30, BUDGET_OUTPUT: REACHED_TARGET[BUDGET_OUTPUT]}
    assert compute_losses(outputs) == pytest.approx(expected, abs=1e-4)


def test_parent_and_budget_of_a_cell_that_stays_empty_are_free():
    classes = {EMPTY: OPTIMAL, OPEN: SUBOPTIMAL, SOUTH: SUBOPTIMAL}
    losses = compute_losses({EMPTY: 30, WEST: 30, BUDGET_OUTPUT: 9}, classes, {EMPTY: 1})
    assert losses == pytest.approx((0, 0), abs=1e-4)
