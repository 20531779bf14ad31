import numpy as np
import pytest
import torch

import wavesearch as ws
from wavesearch.errors import MapError, QueryTooLargeError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.networks.backends import TorchBackend
from wavesearch.networks.looped_module import LoopedModule
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.data import TeacherStore
from wavesearch.networks.published.model import WaveTransformer
from wavesearch.networks.published.planes import (
    Window,
    add_markers,
    create_seed_cells,
    encode_map_planes,
)
from wavesearch.networks.published.planner import PublishedNetwork, create_untrained_planner
from wavesearch.networks.published.teacher import get_state_index
from wavesearch.networks.runtime import Runtime
from wavesearch.routes.sampling import route_set
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner

TINY_CONFIG = PublishedConfig(window=32, patch=8, width=16, depth=1, heads=2, front_m=10)


def unpack_planes(pixels):
    return [[plane for plane in range(16) if pixel >> plane & 1] for pixel in pixels]


def create_constant_planner(token_class, marks_all_cells):
    model = WaveTransformer(TINY_CONFIG)
    with torch.no_grad():
        model.head["proj"].bias[int(marks_all_cells) :: 2] = 100
        model.token_head.bias[token_class] = 100
    return LoopedPlanner("constant", PublishedNetwork(TorchBackend(model), TINY_CONFIG))


def test_map_without_classes_gets_published_default_planes():
    (row,) = encode_map_planes(ws.Map.from_mask([[True, False]]))
    assert unpack_planes(row) == [[0, 10, 11], [0, 7, 11]]


def test_classes_select_planes_and_only_blocked_pixels_are_buildings():
    blocked = np.array([[True, False, False, True]])
    classes = {"noise": [6, 1, 0, 3], "surface": [3, 2, 3, 0], "establishment": [3, 0, 0, 0]}
    classes = {name: np.array([row], np.uint8) for name, row in classes.items()}
    (row,) = encode_map_planes(ws.Map(blocked, np.ones((1, 4)), classes=classes))
    assert unpack_planes(row) == [[6, 10, 14], [1, 9, 11], [0, 7, 11], [3, 10, 11]]

    classes["noise"][0, 0] = 7
    with pytest.raises(MapError, match=r"noise plane.*0 to 6"):
        encode_map_planes(ws.Map(blocked, np.ones((1, 4)), classes=classes))


def test_markers_are_discs_and_seed_is_three_cells_wide():
    endpoints = np.array([[[5, 9], [20, 3]]])
    (planes,) = add_markers(np.zeros((1, 24, 24), np.int32), endpoints, np.arange(24))
    rows, columns = np.indices((24, 24))
    discs = [(rows - row) ** 2 + (columns - column) ** 2 <= 9 for row, column in endpoints[0]]
    np.testing.assert_array_equal(planes, (discs[0] | discs[1]) << 15)
    (seed,) = create_seed_cells(endpoints[:, 0], np.arange(12))
    assert seed[1:4, 3:6].all()
    assert seed.sum() == 9


@pytest.mark.parametrize("shape", [(7, 9), (32, 32), (33, 20), (91, 120)])
def test_window_crops_or_pads_map_around_both_endpoints(shape):
    rng = np.random.default_rng(0)
    grid_map = ws.Map.from_mask(rng.random(shape) < 0.3)
    for _ in range(40):
        start = rng.integers(shape)
        goal = np.clip(start + rng.integers(-30, 31, 2), 0, np.array(shape) - 1)
        query = Query(grid_map, tuple(start), tuple(goal))
        window = Window.from_query(query, 32)
        cropped_map, *cropped_endpoints = window.crop_query(query)
        assert cropped_map.shape == (32, 32)
        for cropped, original in zip(cropped_endpoints, (start, goal), strict=True):
            assert min(cropped) >= 0
            assert cropped_map.price[cropped] == grid_map.price[*original]
            cells = np.zeros((16, 16), dtype=bool)
            cells[cropped[0] // 2, cropped[1] // 2] = True
            assert (np.argwhere(window.to_map_pixels(cells)) // 2 == original // 2).all()
        covered = window.to_map_pixels(np.ones((16, 16), dtype=bool))
        assert cropped_map.free_cell_count == (covered & ~grid_map.blocked).sum()


def test_endpoints_beyond_window_raise_error_that_names_frontier():
    query = Query(ws.Map.from_mask(np.zeros((9, 80))), (4, 4), (4, 60))
    with pytest.raises(QueryTooLargeError, match=r"window of 32 × 32.*frontier"):
        create_constant_planner(40, True).validate_query(query)


@pytest.mark.parametrize(
    ("token_class", "marks_all_cells", "passes", "termination_reason"),
    [
        (5, True, 1, "not_a_state"),
        (37, True, TINY_CONFIG.max_passes, "pass_cap"),
        (40, False, 1, "done"),
        (40, True, 1, "done"),
    ],
)
def test_wrong_output_is_not_repaired(token_class, marks_all_cells, passes, termination_reason):
    planner = create_constant_planner(token_class, marks_all_cells)
    route = planner.route(ws.Map.from_mask(np.zeros((32, 32))), (4, 4), (4, 20))
    assert (route.status, route.passes) == ("failed", passes)
    assert route.output.termination_reason == termination_reason
    assert (route.drawing == marks_all_cells).all()


@pytest.mark.parametrize("over_buildings", [False, True])
def test_rollout_of_teacher_targets_solves_tidy_rule(over_buildings):
    routes = route_set("helsinki", "val", window=96, n=100)
    config = PublishedConfig(window=96, front_m=20)
    store = TeacherStore([routes], config, torch.device("cpu"))
    route_indices, pass_counts = iter(range(len(routes))), torch.zeros(len(routes), dtype=int)

    class TeacherModule(LoopedModule):
        """The scratchpad's channels are the marked cells and the route's index."""

        def initialize(self, planes):
            return torch.full((1, 2, 48, 48), next(route_indices))

        def step(self, planes, scratchpad, state):
            indices = scratchpad[:, 1, 0, 0]
            _, targets = store.get_scratchpads(
                indices, pass_counts[indices], over_buildings=over_buildings
            )
            pass_counts[indices] += 1
            next_states = get_state_index(pass_counts[indices], store.front_counts[indices])
            return torch.stack([targets, scratchpad[:, 1]], dim=1), torch.eye(4)[next_states]

        def decode(self, scratchpad):
            return scratchpad[:, 0] > 0

    network = PublishedNetwork(TorchBackend(TeacherModule()), config)
    report = evaluate(LoopedPlanner("teacher", network), routes)
    assert report.share("tidy").value >= 0.99
    assert report.share("cell").value >= (0.85 if over_buildings else 0.99)
    assert set(report.failures("cell")) <= {"hits_obstacle"}
    assert [score.passes for score in report.records] == (2 * store.front_counts + 1).tolist()


def test_engines_agree_and_untrained_planner_takes_teacher_pass_count():
    query = ws.Map.from_mask(np.zeros((32, 32))), (4, 4), (4, 28)  # 24 m: three fronts
    planners = [
        create_untrained_planner(Runtime("torch"), TINY_CONFIG),
        create_untrained_planner(Runtime("onnx", threads=1), TINY_CONFIG),
        create_untrained_planner(Runtime(), TINY_CONFIG, bf16=True),
    ]
    reference, onnx, bf16 = ([step.pad for step in planner.trace(*query)] for planner in planners)
    assert len(reference) == len(onnx) == len(bf16) == 7
    assert 0.2 < np.mean(reference[0] > 0) < 0.8
    np.testing.assert_array_equal(onnx, reference)
    assert np.mean(bf16[0] == reference[0]) > 0.97


def test_run_without_class_planes_says_so():
    description = ws.load_planner("published-small", engine="torch").describe_inputs()
    assert description.startswith("Buildings and endpoints")
