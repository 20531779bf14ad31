"""Write shortest routes on the walking graph of an OpenStreetMap file, as a directory of GPX files.

    python diagnostics/walking_routes.py data/extracts/helsinki.osm.pbf --out walks

They are computed routes, not people's. The shipped price run `footways` is trained on them.
"""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path
from typing import Annotated

import networkx
import numpy as np
import osmium
from typer import Argument, Option

import wavesearch as ws
from wavesearch.arrays import Float64Array
from wavesearch.cli import run_command
from wavesearch.prices.stretches import interpolate_points
from wavesearch.routing.export import RouteFeature, write_route_features

FOOTWAYS = ("footway", "path", "steps", "pedestrian", "living_street")
ROADS = ("service", "residential", "unclassified", "tertiary", "secondary", "primary")
ROAD_COST = 1.3  # of one metre; on a footway it is 1
MIN_COST, MAX_COST = 120, 300
MAX_BLOCKED_FRACTION = 0.01  # of a route
MAX_ATTEMPTS_PER_ROUTE = 100


def read_walking_graph(path: Path, grid_map: ws.Map) -> networkx.Graph:
    """Return the public outdoor ways. A node is its (row, column) on `grid_map`, not rounded."""
    graph, georeference = networkx.Graph(), grid_map.require_georeference()
    elements = osmium.FileProcessor(path).with_locations()
    for way in elements.with_filter(osmium.filter.KeyFilter("highway")):
        tags = way.tags
        highway = tags["highway"].removesuffix("_link")
        is_indoors = tags.get("tunnel", "no") != "no" or tags.get("indoor", "no") != "no"
        is_private = tags.get("foot", tags.get("access")) in ("no", "private")
        if not way.is_way() or highway not in FOOTWAYS + ROADS or is_indoors or is_private:
            continue
        lonlat = [(n.lon, n.lat) if n.location.valid() else (np.nan, np.nan) for n in way.nodes]
        points = np.column_stack(georeference.to_offsets(*np.reshape(lonlat, (-1, 2)).T)) - 0.5
        for edge in map(np.array, pairwise(points)):
            if ((edge >= 0) & (edge + 1 <= grid_map.shape)).all():
                cost = np.hypot(*np.diff(edge, axis=0)[0]) * (ROAD_COST if highway in ROADS else 1)
                graph.add_edge(*map(tuple, edge.tolist()), weight=float(cost))
    return graph


def sample_walking_routes(path: Path, grid_map: ws.Map, n: int, seed: int) -> list[Float64Array]:
    """Return `n` shortest routes between random nodes, as rows and columns of `grid_map`."""
    graph, rng = read_walking_graph(path, grid_map), np.random.default_rng(seed)
    nodes, routes = sorted(graph), []
    for _ in range(MAX_ATTEMPTS_PER_ROUTE * n if nodes else 0):
        start = nodes[rng.integers(len(nodes))]
        costs, paths = networkx.single_source_dijkstra(graph, start, cutoff=MAX_COST)
        if goals := sorted(node for node, cost in costs.items() if cost >= MIN_COST):
            route = interpolate_points(np.array(paths[goals[rng.integers(len(goals))]]), 1)
            if grid_map.blocked[*route.round().astype(int).T].mean() < MAX_BLOCKED_FRACTION:
                routes.append(route)
        if len(routes) == n:
            return routes
    raise ws.InputError(f"{path} gives only {len(routes)} of {n} routes. Use a larger extract.")


def write_gpx_files(routes: list[Float64Array], grid_map: ws.Map, directory: Path) -> None:
    """Write each of `routes`, as rows and columns of `grid_map`, to a file in `directory`."""
    directory.mkdir(parents=True)
    for index, route in enumerate(routes):
        line = np.column_stack(grid_map.to_lonlat(*route.T)).round(7).tolist()
        feature = RouteFeature({"status": "computed", "reason": ""}, line)
        write_route_features(directory / f"route-{index:04}.gpx", [feature], grid_map.credit)


def main(
    file: Annotated[Path, Argument(help="An OpenStreetMap file.", exists=True)],
    out: Annotated[Path, Option(help="A new directory for the GPX files.")],
    n: Annotated[int, Option(min=1, help="The number of routes.")] = 200,
    seed: Annotated[int, Option(min=0, help="Seed of the routes' endpoints.")] = 0,
) -> None:
    """Write shortest routes on the walking graph of FILE."""
    grid_map = ws.load_map(file, classes=True)
    write_gpx_files(sample_walking_routes(file, grid_map, n, seed), grid_map, out)


if __name__ == "__main__":
    run_command(main)
