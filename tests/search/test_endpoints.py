from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import ndimage

import wavesearch as ws
from wavesearch.errors import PointError
from wavesearch.geometry import LocatedCell
from wavesearch.maps.metadata import ObstacleType
from wavesearch.search.query import Query, find_isolated_component, validate_endpoints

EXACT = ws.load_planner("exact")
STRIP = ws.Map.from_mask([[cell == "#" for cell in "...#####"]])


def create_typed_map(obstacle_types, segments=()):
    return replace(
        ws.Map.from_mask(obstacle_types > 0),
        obstacle_types=obstacle_types.astype(np.uint8),
        barrier_segments=np.reshape(segments, (-1, 4)).astype(float),
    )


def test_endpoint_inside_obstacle_moves_with_note():
    route = EXACT.route(STRIP, (0, 0), (0, 5))
    assert route.pixels[-1].tolist() == [0, 2]
    assert "goal" in route.notes[0]
    assert "3.0 m" in route.notes[0]


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ((0, 6), "inside a building"),
        ((0, 8), "outside"),
        ((-1, 0), "outside"),
        ((0.5, 1.0), "two integers"),
        ((0, 1, 2), "two integers"),
        (None, "two integers"),
    ],
)
def test_invalid_endpoint_is_rejected_before_search(goal, cause):
    for method in (EXACT.route, EXACT.trace):
        with pytest.raises(PointError, match=cause):
            method(STRIP, (0, 0), goal)


@pytest.mark.parametrize("name", ["building", "water", "railway", "motorway", "cliff"])
def test_rejection_names_obstacle_type(name):
    with pytest.raises(PointError, match=name):
        EXACT.route(create_typed_map(STRIP.blocked * ObstacleType[name.upper()]), (0, 0), (0, 7))


def test_rejection_names_unknown_land():
    with pytest.raises(PointError, match="unknown land"):
        EXACT.route(replace(STRIP, covered=~STRIP.blocked), (0, 0), (0, 3))


@given(st.floats(0, np.pi), st.floats(0, 1), st.floats(-0.9, 0.9), st.floats(-2, 2))
def test_endpoint_stays_on_its_side_of_fence(angle, shift, offset, along):
    assume(abs(offset) > 0.01)
    centre, direction = np.array([10 + shift, 10.3]), np.array([np.sin(angle), np.cos(angle)])
    normal = direction[::-1] * [1, -1]
    distances = (np.indices((20, 20)).transpose(1, 2, 0) + 0.5 - centre) @ normal
    touched = np.abs(distances) <= np.abs(normal).sum() / 2
    segment = [*(centre - 30 * direction), *(centre + 30 * direction)]
    grid_map = create_typed_map(touched * ObstacleType.BARRIER, segment)
    point = LocatedCell(centre + along * direction + offset * normal)
    query, _ = validate_endpoints(grid_map, point, point)
    assert not grid_map.blocked[query.goal]
    assert np.sign(distances[query.goal]) == np.sign(offset)


def test_free_cell_that_straddles_fence_belongs_to_its_connected_side():
    obstacle_types = np.zeros((9, 9), int)
    obstacle_types[:, 5] = ObstacleType.BARRIER  # the fence itself runs through column 4
    grid_map = create_typed_map(obstacle_types, (-9, 4.8, 18, 4.8))
    statuses = [EXACT.route(grid_map, (4, 0), LocatedCell((4.5, x))).status for x in (4.7, 4.9)]
    assert statuses == ["found", "no_route"]


def test_endpoint_in_gate_does_not_move():
    obstacle_types = np.zeros((9, 9), int)
    obstacle_types[[0, 1, 2, 6, 7, 8], 4] = ObstacleType.BARRIER
    grid_map = create_typed_map(obstacle_types, (-9, 4.5, 18, 4.5))
    route = EXACT.route(grid_map, (4, 0), LocatedCell((4.5, 4.7)))
    assert (route.pixels[-1].tolist(), route.notes) == ([4, 4], ())


def test_endpoint_in_water_does_not_move_through_building():
    grid_map = create_typed_map(np.array([[0, ObstacleType.BUILDING, *[ObstacleType.WATER] * 6]]))
    with pytest.raises(PointError, match="in water"):
        EXACT.route(grid_map, (0, 0), (0, 2))


def test_isolated_component_agrees_with_scipy():
    rng = np.random.default_rng(0)
    grid_map = ws.Map.from_mask(rng.random((20, 30)) < 0.38)
    labels, _ = ndimage.label(~grid_map.blocked)
    for endpoints in rng.choice(np.argwhere(labels), (100, 2)).tolist():
        start, goal = map(tuple, endpoints)
        component = find_isolated_component(Query(grid_map, start, goal))
        assert (component is None) == (labels[start] == labels[goal])
        if component:
            sizes = [(labels == labels[cell]).sum() for cell in (start, goal)]
            assert len(component.cells) == min(sizes)
