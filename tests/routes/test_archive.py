import numpy as np
import pytest

import wavesearch as ws
from wavesearch.routes.selection import select_route_set

OBSTACLES = np.zeros((2, 4, 5), bool)
OBSTACLES[:, 1:, 2] = True
ENDPOINTS = np.array([[(3, 0), (3, 4)], [(0, 0), (0, 4)]])


@pytest.mark.parametrize("pairs", ["thirds", "short", "no-route", "20-40"])
def test_exported_routes_read_back_equal(wavesearch, pairs):
    assert wavesearch(f"export --district monaco --pairs {pairs} --window 64 --n 4")[0] == 0
    original = select_route_set("monaco", pairs, window=64, n=4)
    arrays = np.load("routes.npz")
    paths = np.split(arrays["paths"], arrays["path_offsets"][1:-1])
    assert "OpenStreetMap" in str(arrays["credit"])
    for expected, actual, path in zip(original, select_route_set("routes.npz"), paths, strict=True):
        assert actual.query[1:] == expected.query[1:]
        assert np.array_equal(actual.query.grid_map.blocked, expected.query.grid_map.blocked)
        assert np.array_equal(actual.query.grid_map.price, expected.query.grid_map.price)
        assert np.array_equal(path, expected.path)


@pytest.mark.parametrize("obstacles", [OBSTACLES, OBSTACLES[0], 255 * OBSTACLES.astype(np.uint8)])
def test_own_problems_need_only_obstacles_and_endpoints(wavesearch, obstacles):
    np.savez("mine.npz", obstacles=obstacles, endpoints=ENDPOINTS.astype(float))
    routes = select_route_set("mine.npz")
    assert np.array_equal(routes[1].query.grid_map.price, ws.Map.from_mask(OBSTACLES[1]).price)
    assert (routes[0].path[:, 0].min(), routes[1].length_m) == (0, 4)
    assert "worst 1.0000 (2 found)" in wavesearch("eval exact --district mine.npz")[1]
    assert "would replace an input" in wavesearch("export --district mine.npz --out mine.npz")[2]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"endpoints": ENDPOINTS[:1]}, r"\(2, 4, 5\), for 1 pairs"),
        ({"endpoints": ENDPOINTS.reshape(2, 4)}, r"\(2, 4\). Expected \(2, 2, 2\)"),
        ({"endpoints": ENDPOINTS + 0.5}, "not integers"),
        ({"endpoints": ENDPOINTS[..., ::-1]}, r"goal of route 0, \(4, 3\), is not a free cell"),
        ({"prices": np.ones((1, 4, 5))}, r"prices has the shape \(1, 4, 5\)"),
        ({"prices": np.zeros((2, 4, 5))}, r"Route 0: The price at \(0, 0\) is 0"),
        ({"shapes": [[4, 5], [5, 5]]}, r"shapes\[1\] is \(5, 5\)"),
        ({"price": np.ones((2, 4, 5))}, "unknown array 'price'. Did you mean 'prices'"),
        ({"Connectivity": 4}, "unknown array 'Connectivity'. Did you mean 'connectivity'"),
        ({"obstacles": OBSTACLES[0], "shapes": [[4, 5], [3, 5]]}, "the one shared map"),
        ({"obstacles": np.array([None])}, "dtype object"),
    ],
)
def test_invalid_archive_is_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **{"obstacles": OBSTACLES, "endpoints": ENDPOINTS} | arrays)
    with pytest.raises(ws.InputError, match=message):
        select_route_set(str(tmp_path / "bad.npz"))


def test_slice_keeps_route_ids_and_is_rebuildable_only_as_prefix():
    routes = select_route_set("monaco", window=64, n=4)
    odd = routes[1::2]
    assert (list(odd.route_ids), list(odd[1:].route_ids)) == ([1, 3], [3])
    assert (odd[1].cost, odd[1].detour) == (routes[3].cost, routes[3].detour)
    assert (odd.selection, routes[:2].selection) == (None, routes.selection)
