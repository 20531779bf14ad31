from dataclasses import replace

import numpy as np
import pytest

from wavesearch.errors import QueryTooLargeError
from wavesearch.evaluation.rules import Failure
from wavesearch.evaluation.verdicts import FAILURE_DESCRIPTIONS
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import Map
from wavesearch.prices.preference import load_price_model
from wavesearch.search.planner import ExactPlanner
from wavesearch.search.route import create_path_output
from wavesearch.web.catalog import choose_default_endpoints
from wavesearch.web.messages import iterate_search_messages
from wavesearch.web.scene import LearnedPrices, Limits, Scene, SceneSearch, Stroke

START, GOAL = (60, 480), (60, 520)


def paint_map(grid_map, *strokes):
    scene = Scene(grid_map, (0, 0), (0, 0), strokes)
    return scene.get_crop(scene.bounds)


def list_messages(scene, planner):
    events = SceneSearch(scene, planner).iterate_events()
    return list(iterate_search_messages(scene, planner, events))


def test_strokes_apply_in_order_and_update_prices(open_map):
    wall = Stroke(width=1, points=[(10, 20), (40, 20)])
    gap = Stroke(erases=True, width=1, points=[(25, 20)])
    passage = Stroke(erases=True, width=1, points=[(2, 30), (2, 60)])
    blocked = open_map.blocked.copy()
    blocked[10:41, 20], blocked[25, 20], blocked[2] = True, False, False
    painted = paint_map(open_map, wall, gap, passage)
    assert (painted.blocked == blocked).all()
    assert (painted.price == Map.from_mask(blocked).price).all()
    assert not open_map.blocked[10, 20]


def test_strokes_keep_custom_prices_and_cannot_erase_uncovered_cells():
    covered = np.ones((40, 40), dtype=bool)
    covered[:, 39] = False
    grid_map = replace(Map.from_mask(~covered, price=np.full((40, 40), 2.5)), covered=covered)
    strokes = Stroke(width=3, points=[(5, 5)]), Stroke(erases=True, width=5, points=[(20, 39)])
    painted = paint_map(grid_map, *strokes)
    assert painted.blocked[:, 39].all()
    assert painted.price[20, 20] == 2.5 < painted.price[5, 8]


@pytest.mark.parametrize("seed", range(20))
def test_painted_crop_equals_the_crop_of_the_painted_map(seed):
    rng = np.random.default_rng(seed)
    grid_map = Map.from_mask(rng.random((120, 120)) < 0.01)
    points = rng.integers(-10, 130, (1, 2)) + rng.integers(-15, 15, (2, 2))
    stroke = Stroke(width=int(rng.integers(1, 26)), points=points.tolist())
    rectangle = CellRectangle(30, 40, 50, 60)
    crop = Scene(grid_map, (0, 0), (0, 0), [stroke]).get_crop(rectangle)
    blocked = paint_map(grid_map, stroke).blocked
    assert (crop.blocked == blocked[rectangle.region]).all()
    assert crop.price == pytest.approx(Map.from_mask(blocked).price[rectangle.region], abs=1e-5)


def test_search_is_repeated_where_a_cheaper_route_may_leave_the_crop(two_route_map):
    messages = list_messages(Scene(two_route_map, START, GOAL), ExactPlanner())
    rollout_count = sum(message["type"] == "begin" for message in messages)
    end = messages[-1]
    assert (rollout_count, end["rollout_index"], end["length_m"]) == (2, 1, 1040)
    assert end["path"] == end["exact_path"]


def test_limit_on_the_wider_crop_keeps_the_first_route_with_a_note(two_route_map):
    scene = Scene(two_route_map, START, GOAL, limits=Limits(max_search_cells=300_000))
    end = list_messages(scene, ExactPlanner())[-1]
    assert (end["status"], end["length_m"]) == ("found", 320)
    assert "A cheaper route may" in end["outcome"]["detail"]


def test_planner_limit_on_the_wider_crop_keeps_the_first_route_with_a_note(two_route_map):
    class SmallMapPlanner(ExactPlanner):
        def validate_query(self, query):
            if query.grid_map.blocked.size > 300_000:
                raise QueryTooLargeError("Too large.")

    end = list_messages(Scene(two_route_map, START, GOAL), SmallMapPlanner())[-1]
    assert (end["status"], end["length_m"], end["rollout_index"]) == ("found", 320, 0)
    assert "A cheaper route may" in end["outcome"]["detail"]


def test_exact_path_is_the_whole_maps_when_the_planner_fails_on_a_smaller_crop(two_route_map):
    class GivingUpPlanner(ExactPlanner):
        def plan_batch(self, queries):
            return [create_path_output(np.empty((0, 2), int), queries[0].grid_map.shape)]

    end = list_messages(Scene(two_route_map, START, GOAL), GivingUpPlanner())[-1]
    assert (end["status"], len(end["exact_path"])) == ("failed", 1041)
    assert end["outcome"]["headline"].endswith("gave up, although a route exists")


def test_enclosed_goal_on_a_large_map_is_reported_by_the_planner_itself(divided_map, planners):
    ring = (
        Stroke(width=3, points=[(40, 290), (40, 300)]),
        Stroke(width=3, points=[(60, 290), (60, 300)]),
    )
    *_, last_pass, end = list_messages(
        Scene(divided_map, (50, 295), (70, 295), ring), planners.get_planner("frontier")
    )
    assert (last_pass["state"], end["status"], end["passes"] > 0) == ("DONE", "no_route", True)
    assert end["outcome"]["is_solved"]
    assert end["outcome"]["detail"].startswith("The start is enclosed in an area of 170 m².")


def test_painted_crop_has_the_learned_prices_of_the_painted_map(footway_map):
    model, stroke = load_price_model("footways"), Stroke(width=1, points=[(60, 30), (60, 90)])
    learned_prices = LearnedPrices(model, footway_map)
    scene = Scene(model.apply(footway_map), (0, 0), (0, 0), [stroke], learned_prices=learned_prices)
    expected_price = model.apply(paint_map(footway_map, stroke)).price
    assert scene.get_crop(scene.bounds).price == pytest.approx(expected_price, abs=1e-4)
    assert (scene.grid_map.price != expected_price).any()


def test_every_failure_has_a_description():
    assert set(FAILURE_DESCRIPTIONS) == set(Failure)


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (97, 200)])
@pytest.mark.parametrize("is_centred", [False, True])
def test_default_endpoints_are_connected(shape, is_centred):
    blocked = np.random.default_rng(0).random(shape) < 0.45
    blocked[0, 0] = False
    grid_map = Map.from_mask(blocked)
    route = ExactPlanner().route(
        grid_map, *choose_default_endpoints(grid_map, is_centred=is_centred)
    )
    assert (route.status, route.notes) == ("found", ())


@pytest.mark.parametrize("is_centred", [False, True])
def test_default_endpoints_avoid_a_detailed_enclosed_area(is_centred):
    blocked = np.zeros((500, 900), dtype=bool)
    blocked[100:400, 300:600] = True
    blocked[101:399, 301:599:2] = blocked[101:399:20, 301:599] = False
    for row, column in choose_default_endpoints(Map.from_mask(blocked), is_centred=is_centred):
        assert not (100 <= row < 400 and 300 <= column < 600)


def test_centred_endpoints_surround_the_centre_unless_it_is_blocked():
    blocked = np.zeros((400, 900), dtype=bool)
    start, goal = choose_default_endpoints(Map.from_mask(blocked), is_centred=True)
    assert np.add(start, goal) / 2 == pytest.approx([200, 450], abs=1)
    blocked[:, 50:] = True
    start, goal = choose_default_endpoints(Map.from_mask(blocked), is_centred=True)
    assert max(start[1], goal[1]) < 50


def test_stroke_keeps_clearance_price_of_map():
    grid_map = Map.from_mask(np.zeros((20, 20), bool), clearance_price=0)
    strokes = [Stroke(width=1, points=((5, 5), (5, 15)))]
    scene = Scene(grid_map, (0, 0), (0, 0), strokes, clearance_price=0)
    crop = scene.get_crop(scene.bounds)
    assert (crop.blocked.sum(), crop.price.max()) == (11, 1)
