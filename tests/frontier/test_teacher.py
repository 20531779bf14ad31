import numpy as np
import pytest

import wavesearch as ws
from wavesearch.networks.frontier import teacher
from wavesearch.networks.frontier.crops import CROP_SHAPE, CropSampler
from wavesearch.networks.frontier.data import TrainingSample
from wavesearch.networks.frontier.layout import (
    BACK,
    CLOSED,
    CURSOR,
    DONE,
    EMPTY,
    OPEN,
    PATH,
    SEARCH,
    FrontierSize,
)
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad
from wavesearch.search.query import Query
from wavesearch.search.route import PlannerOutput, validate_output

SIZE = FrontierSize(region="budget", sees_orphans=True)


def run_teacher_pass(scratchpad, state):
    """Write the teacher's target to `scratchpad`, and return the next state."""
    next_state = teacher.compute_next_state(scratchpad, state)
    labels = teacher.Labels.allocate(scratchpad.select_active_patches(state))
    teacher.fill_labels(scratchpad, state, 1.0, labels, 0)
    assert (labels.classes[:, :-1][labels.target[:, :-1] > 0] == teacher.OPTIMAL).all()
    scratchpad.write_outputs(scratchpad.active_patches, labels.target, 0)
    return next_state


def test_teacher_passes_in_corridor():
    grid_map = ws.Map.from_mask(np.zeros((1, 5), dtype=bool))
    scratchpad = FrontierScratchpad(Query(grid_map, (0, 0), (0, 4)), SIZE)
    state, history = SEARCH, []
    while state != DONE:
        state = run_teacher_pass(scratchpad, state)
        history.append(scratchpad.cell_state[0].tolist())
    assert history == [
        [OPEN, OPEN, OPEN, OPEN, EMPTY],
        [CLOSED, CLOSED, CLOSED, OPEN, OPEN],
        [CLOSED, CLOSED, CLOSED, CLOSED, CURSOR],
        [CLOSED, CLOSED, CURSOR, PATH, PATH],
        [CURSOR, PATH, PATH, PATH, PATH],
        [PATH] * 5,
        [PATH] * 5,
    ]


@pytest.mark.parametrize("seed", range(40))
def test_teacher_on_active_patches_matches_dijkstra(seed):
    blocked = np.random.default_rng(0).random((200, 200)) < 0.2
    sampler = CropSampler([(ws.Map.from_mask(blocked), np.ones_like(blocked))], 0.3)
    query = sampler.sample_query(np.random.default_rng(seed))
    scratchpad, states = FrontierScratchpad(query, SIZE), [SEARCH]
    while states[-1] != DONE:
        states.append(run_teacher_pass(scratchpad, states[-1]))
    output = PlannerOutput(scratchpad.get_drawing(), "done" if BACK in states else "no_route")
    route, expected = validate_output(query, output, 1), ws.load_planner("exact").route(*query)
    assert route.status == expected.status
    assert route.cost == pytest.approx(expected.cost, rel=1e-5, nan_ok=True)


@pytest.mark.parametrize("seed", range(12))
def test_symmetry_preserves_backtraced_route(seed):
    rng = np.random.default_rng(seed)
    grid_map = ws.Map.from_mask(np.zeros(CROP_SHAPE, bool), price=rng.uniform(1, 2, CROP_SHAPE))
    original = TrainingSample.from_query(Query(grid_map, (3, 5), (20, 27)))
    while original.state == SEARCH:
        original.state = run_teacher_pass(original.create_scratchpad(SIZE), original.state)
    path_prices = []
    for sample in (original.apply_random_symmetry(rng), original):
        scratchpad = sample.create_scratchpad(SIZE)
        while sample.state != DONE:
            sample.state = run_teacher_pass(scratchpad, sample.state)
        path_prices.append(sorted(scratchpad.price[scratchpad.get_drawing()]))
    assert path_prices[0] == path_prices[1]
    assert len(path_prices[0]) > 22


def test_crops_never_overlap_held_out_region():
    training_mask = np.ones((400, 400), dtype=bool)
    training_mask[170:230, 170:230] = False
    sampler = CropSampler([(ws.Map.from_mask(~training_mask), training_mask)])
    rng = np.random.default_rng(0)
    assert not any(sampler.sample_district_crop(rng).any() for _ in range(3000))


def test_teacher_empties_orphan_and_does_not_expand_it():
    grid_map = ws.Map.from_mask(np.zeros((1, 12), dtype=bool))
    scratchpad = FrontierScratchpad(Query(grid_map, (0, 0), (0, 11)), SIZE)
    scratchpad.cell_state[0, 8], scratchpad.parent[0, 8] = OPEN, 6  # it points west, at nothing
    scratchpad.recompute_active_patches()
    run_teacher_pass(scratchpad, SEARCH)
    assert scratchpad.cell_state[0].tolist() == [OPEN] * 4 + [EMPTY] * 8
