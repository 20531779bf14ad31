"""The plain wave's active patches equal those of a search over all pairs of cells."""

import math
from itertools import product

import numpy as np
import pytest

import wavesearch as ws
from wavesearch.networks.frontier.layout import CLOSED, EMPTY, OPEN, SEARCH, FrontierSize
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad
from wavesearch.search.query import Query


def list_expected_patches(planes, size, goal):
    is_open = planes.cell_state == OPEN
    patches = {(goal[0] // 2, goal[1] // 2)}
    candidates = np.argwhere(~planes.blocked & (planes.cell_state != CLOSED))
    for source, cell in product(np.argwhere(is_open), candidates):
        # The radius is measured from the bounds of the open cells in the source's patch.
        siblings = np.array([x for x in np.argwhere(is_open) if (x // 2 == source // 2).all()])
        is_near = np.abs(cell - cell.clip(siblings.min(0), siblings.max(0))).max() <= size.reach
        shorter, longer = sorted(np.abs(cell - source))
        budget = planes.remaining_budget[*source] + size.reach
        can_pay = size.region == "square" or longer + (math.sqrt(2) - 1) * shorter <= budget
        if is_near and can_pay:
            patches.add(tuple((cell // 2).tolist()))
    return sorted(patches)


@pytest.mark.parametrize("region", ["square", "budget"])
@pytest.mark.parametrize("seed", range(12))
def test_selection_matches_all_pairs(region, seed):
    rng = np.random.default_rng(seed)
    size = FrontierSize(region=region, reach=int(rng.integers(1, 5)))
    blocked = rng.random(rng.integers(9, 20, 2)) < 0.3
    blocked[0, 0] = blocked[-1, -1] = False
    goal = blocked.shape[0] - 1, blocked.shape[1] - 1
    scratchpad = FrontierScratchpad.from_query(Query(ws.Map.from_mask(blocked), (0, 0), goal), size)
    planes = scratchpad.planes
    for _ in range(2):  # the second pass meets the ids that the first one left
        states = rng.choice([EMPTY, OPEN, CLOSED], blocked.shape, p=[0.3, 0.04, 0.66])
        planes.cell_state[:] = np.where(blocked, EMPTY, states)
        planes.remaining_budget[:] = rng.uniform(-0.5, 2, blocked.shape)
        scratchpad.recompute_active_patches()
        scratchpad.select_active_patches(SEARCH)
        actual = sorted(map(tuple, scratchpad.active_patches.tolist()))
        assert actual == list_expected_patches(planes, size, goal)
