import numpy as np
import pytest
from scipy import ndimage

import wavesearch as ws
from wavesearch.networks.frontier import teacher
from wavesearch.networks.frontier.config import FrontierTaskConfig
from wavesearch.networks.frontier.crops import CROP_SHAPE, CropSampler
from wavesearch.networks.frontier.data import TrainingSample
from wavesearch.networks.frontier.labels import OPTIMAL, Labels
from wavesearch.networks.frontier.layout import (
    BACK,
    BORDER,
    CLOSED,
    CURSOR,
    DONE,
    EMPTY,
    FEATURES,
    HEADING,
    OPEN,
    PATH,
    SEARCH,
    FrontierSize,
)
from wavesearch.networks.frontier.scratchpad import (
    FrontierScratchpad,
    create_token_batch,
    list_cells,
)
from wavesearch.search.query import Query
from wavesearch.search.route import PlannerOutput, validate_output
from wavesearch.training.augmentation.crops import StridedCropSampler

SIZE = FrontierSize(region="budget", sees_orphans=True)
DIRECTED_SIZE = FrontierSize(sees_orphans=True, goal_weight=0.8)


def run_teacher_pass(scratchpad, state):
    """Write the teacher's target to `scratchpad`, and return the next state."""
    next_state = teacher.compute_next_state(scratchpad, state)
    labels = Labels.allocate(scratchpad.select_active_patches(state))
    teacher.fill_labels(scratchpad, state, FrontierTaskConfig(price_weight=1), labels, 0)
    assert (labels.classes[:, :-1][labels.target[:, :-1] > 0] == OPTIMAL).all()
    scratchpad.write_outputs(scratchpad.active_patches, labels.target, 0)
    scratchpad.end_pass(state, has_changed=True)
    return next_state


def test_teacher_passes_in_corridor():
    grid_map = ws.Map.from_mask(np.zeros((1, 5), dtype=bool))
    scratchpad = FrontierScratchpad.from_query(Query(grid_map, (0, 0), (0, 4)), SIZE)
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


def run_teacher_route(query, scratchpad):
    states = [SEARCH]
    while states[-1] != DONE:
        states.append(run_teacher_pass(scratchpad, states[-1]))
    output = PlannerOutput(scratchpad.get_drawing(), "done" if BACK in states else "no_route")
    return validate_output(query, output, 1)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize(
    ("size", "goal_weight", "tolerance"),
    # A directed wave is inexact, since its cells wait.
    [(SIZE, 0, 1e-5), (DIRECTED_SIZE, 0, 0.01), (DIRECTED_SIZE, 0.8, 0.06)],
)
def test_teacher_on_active_patches_matches_dijkstra(seed, size, goal_weight, tolerance):
    blocked = np.random.default_rng(0).random((200, 200)) < 0.2
    sampler = CropSampler([(blocked, np.ones_like(blocked))], 0.3)
    query = sampler.sample_query(np.random.default_rng(seed))
    route = run_teacher_route(query, FrontierScratchpad.from_query(query, size, goal_weight, 1))
    expected = ws.load_planner("exact").route(*query)
    assert route.status == expected.status
    assert route.cost == pytest.approx(expected.cost, rel=tolerance, nan_ok=True)


def test_directed_wave_reads_fewer_tokens_for_the_same_route():
    blocked = np.zeros((160, 160), bool)
    blocked[60:100, 78:82] = True
    query = Query(ws.Map.from_mask(blocked), (80, 50), (84, 110))
    plain, directed = (FrontierScratchpad.from_query(query, DIRECTED_SIZE, x, 1) for x in (0, 0.8))
    expected, actual = run_teacher_route(query, plain), run_teacher_route(query, directed)
    assert actual.cost == pytest.approx(expected.cost, rel=0.01)
    assert directed.token_count < 0.6 * plain.token_count


def test_slow_side_waits_and_fast_side_stays_in_the_receptive_field():
    query = Query(ws.Map.from_mask(np.zeros((1, 200), bool)), (0, 100), (0, 199))
    scratchpad = FrontierScratchpad.from_query(query, DIRECTED_SIZE, 0.8, 1)
    extents, west_pass_count = [(100, 100)], 0
    for _ in range(24):
        run_teacher_pass(scratchpad, SEARCH)
        extents.append(np.flatnonzero(scratchpad.cell_state[0])[[0, -1]])
        west_pass_count += (scratchpad.active_patches[:, 1] < 50).any()
    west_steps, east_steps = np.abs(np.diff(extents, axis=0)).T
    assert east_steps.tolist() == [3] * 24
    # A move away from the goal costs 1.8, and each pass adds 0.8.
    assert west_steps.sum() == pytest.approx(24 * 0.8 / 1.8, abs=2)
    assert west_pass_count <= 12


def test_tokens_hold_the_heading_and_flag_the_border_of_the_active_patches():
    query = Query(ws.Map.from_mask(np.zeros((40, 80), bool)), (20, 10), (2, 70))
    scratchpad = FrontierScratchpad.from_query(query, DIRECTED_SIZE, 0.8, 1)
    features = create_token_batch([scratchpad], SEARCH).features[1:].reshape(-1, FEATURES)
    cells = list_cells(scratchpad.active_patches)
    offsets = np.subtract(query.goal, cells // 2 * 2 + 0.5)
    expected_heading = 0.8 * offsets / np.hypot(*offsets.T)[:, None]
    np.testing.assert_allclose(features[:, HEADING : HEADING + 2], expected_heading, atol=1e-6)
    is_inactive = np.ones((40, 80), bool)
    is_inactive[*cells.T] = False
    expected_border = ndimage.binary_dilation(is_inactive, np.ones((3, 3)))[*cells.T]
    assert features[:, BORDER].tolist() == expected_border.tolist()


@pytest.mark.parametrize("seed", range(12))
def test_symmetry_preserves_backtraced_route(seed):
    rng = np.random.default_rng(seed)
    grid_map = ws.Map.from_mask(np.zeros(CROP_SHAPE, bool), price=rng.uniform(1, 2, CROP_SHAPE))
    original = TrainingSample.from_query(Query(grid_map, (3, 5), (20, 27)))
    while original.state == SEARCH:
        original.state = run_teacher_pass(original.create_scratchpad(SIZE, 1.0), original.state)
    path_prices = []
    for sample in (original.apply_random_symmetry(rng), original):
        scratchpad = sample.create_scratchpad(SIZE, 1.0)
        while sample.state != DONE:
            sample.state = run_teacher_pass(scratchpad, sample.state)
        path_prices.append(sorted(scratchpad.planes.price[scratchpad.get_drawing()]))
    assert path_prices[0] == path_prices[1]
    assert len(path_prices[0]) > 22


def test_crops_never_overlap_held_out_region():
    training_mask = np.ones((400, 400), dtype=bool)
    training_mask[170:230, 170:230] = False
    sampler = StridedCropSampler([(~training_mask, training_mask)], 32, (1, 2, 3, 5))
    rng = np.random.default_rng(0)
    assert not any(sampler.sample_crop(rng).any() for _ in range(3000))


def test_teacher_empties_orphan_and_does_not_expand_it():
    grid_map = ws.Map.from_mask(np.zeros((1, 12), dtype=bool))
    scratchpad = FrontierScratchpad.from_query(Query(grid_map, (0, 0), (0, 11)), SIZE)
    scratchpad.cell_state[0, 8], scratchpad.parent[0, 8] = OPEN, 6  # it points west, at nothing
    scratchpad.recompute_active_patches()
    run_teacher_pass(scratchpad, SEARCH)
    assert scratchpad.cell_state[0].tolist() == [OPEN] * 4 + [EMPTY] * 8
