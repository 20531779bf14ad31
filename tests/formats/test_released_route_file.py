"""The route file that `export` of release 0.2 wrote opens whole. It is never regenerated."""

from pathlib import Path

import numpy as np

from wavesearch.routes.selection import select_route_set

ROUTE_FILE = Path(__file__).parent / "v2/routes.npz"


def test_route_file_gives_recorded_routes():
    routes = select_route_set(str(ROUTE_FILE))
    assert (len(routes), routes.fingerprint) == (4, "6b002ca27f2665e3")
    with np.load(ROUTE_FILE) as arrays:
        paths = np.split(arrays["paths"], arrays["path_offsets"][1:-1])
    assert [example.path.tolist() for example in routes] == [path.tolist() for path in paths]
