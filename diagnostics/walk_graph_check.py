"""Check the default raster of OpenStreetMap files against osmnx's walking graph of the same files.

    python diagnostics/walk_graph_check.py FILE... --out docs/records/walk-graph.json

The reference is built by libosmium and osmnx, and shares no code or tag rule with wavesearch.maps.
docs/walking-rules.md defines the metrics.
"""

from __future__ import annotations

import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import networkx
import numpy as np
import osmium
import osmnx
import shapely
import typer
from scipy import ndimage

import wavesearch as ws
from wavesearch.files import compute_file_digest, write_json
from wavesearch.hardware import describe_hardware

# osmnx applies this filter for network_type="walk" on the Overpass server, so not to a file.
EXCLUDED_BY_OSMNX = {
    "area": "yes",
    "access": "private",
    "highway": "abandoned|bus_guideway|construction|cycleway|motor|no|planned|platform|proposed"
    "|raceway|razed|rest_area|services",
    "foot": "no",
    "service": "private",
    **dict.fromkeys(("sidewalk", "sidewalk:both", "sidewalk:left", "sidewalk:right"), "separate"),
}
RAILWAYS = ("rail", "light_rail", "subway", "narrow_gauge", "funicular")
RESTRICTED_ACCESS = ("no", "private", "military", "emergency", "delivery", "permit")
ROUTE_DISTANCE_RANGE_M = (100, 800)
CROSSING_TOLERANCE_M = 3.0  # from a way's centre line: half of a 4 m opening, and one cell

type Tags = Mapping[str, str]


@dataclass
class Reference:
    """What the check reads from a file. Geometries are in (row, column) cell coordinates."""

    graph: networkx.Graph = field(default_factory=networkx.Graph)  # nodes have a "point"
    way_tags: dict[int, Tags] = field(default_factory=dict)
    closed_gates: set[int] = field(default_factory=set)
    buildings: list[Any] = field(default_factory=list)
    hazards: list[Any] = field(default_factory=list)  # railways, motorways and cliffs
    walkable_areas: list[Any] = field(default_factory=list)  # every public way, at its width


def has_tag(tags: Tags, key: str) -> bool:
    return tags.get(key, "no") != "no"


def is_forbidden(tags: Tags) -> bool:
    return tags.get("foot", tags.get("access")) in RESTRICTED_ACCESS


def is_underground(tags: Tags) -> bool:
    return tags.get("tunnel", "no") not in ("no", "building_passage")


def is_hazard(tags: Tags) -> bool:
    is_motorway = tags.get("highway", "").startswith("motorway") or has_tag(tags, "motorroad")
    is_at_ground_level = not (has_tag(tags, "tunnel") or has_tag(tags, "bridge"))
    is_traffic = is_at_ground_level and (is_motorway or tags.get("railway") in RAILWAYS)
    return is_traffic or tags.get("natural") == "cliff"


def is_public_way(tags: Tags) -> bool:
    excluded = "motorway|construction|proposed"
    return not (re.match(excluded, tags.get("highway", "motorway")) or is_forbidden(tags))


def is_in_osmnx_graph(tags: Tags) -> bool:
    return "highway" in tags and not any(
        re.search(pattern, tags.get(key, "")) for key, pattern in EXCLUDED_BY_OSMNX.items()
    )


def read_reference(path: Path, grid_map: ws.Map) -> Reference:
    """Return the walking graph, buildings, hazards and public ways of the file at `path`."""
    reference, wkb_factory = Reference(), osmium.geom.WKBFactory()
    locations: dict[int, tuple[float, float]] = {}
    graph_ways: list[list[int]] = []

    def to_cells(lonlat: Any) -> Any:
        offsets_m = grid_map.require_georeference().to_offsets(*np.transpose(lonlat))
        return np.column_stack(offsets_m) / grid_map.cell_m

    for element in osmium.FileProcessor(path).with_areas(osmium.filter.KeyFilter("building")):
        tags = dict(element.tags) if len(element.tags) else {}
        if element.is_node() and ("barrier" in tags or "entrance" in tags):
            is_locked = has_tag(tags, "locked") or tags.get("entrance") == "emergency"
            if is_locked or is_forbidden(tags) or tags.get("barrier") in ("fence", "wall"):
                reference.closed_gates.add(element.id)
        elif element.is_area() and has_tag(tags, "building") and element.num_rings()[0]:
            if tags["building"] not in ("roof", "carport") and "location" not in tags:
                area = shapely.from_wkb(wkb_factory.create_multipolygon(element))
                reference.buildings.append(shapely.transform(area, to_cells))
        elif element.is_way() and ("highway" in tags or is_hazard(tags)):
            # osmnx rejects a way with nodes that the extract lacks, so each run becomes a way.
            for is_present, run in groupby(element.nodes, lambda node: node.location.valid()):
                nodes = [(node.ref, (node.lon, node.lat)) for node in run] if is_present else []
                if len(nodes) < 2:
                    continue
                line = shapely.LineString(to_cells([lonlat for _, lonlat in nodes]))
                if is_hazard(tags):
                    reference.hazards.append(line)
                elif is_public_way(tags):
                    width = re.match(r"\d+(\.\d+)?", tags.get("width", ""))
                    radius_m = max(CROSSING_TOLERANCE_M, float(width[0]) / 2 + 1 if width else 0)
                    reference.walkable_areas.append(line.buffer(radius_m / grid_map.cell_m))
                if is_in_osmnx_graph(tags):
                    graph_ways.append([node_id for node_id, _ in nodes])
                    reference.way_tags[len(graph_ways)] = tags
                    locations.update(nodes)

    reference.graph = build_osmnx_graph(locations, graph_ways)
    points = dict(zip(locations, to_cells(list(locations.values())), strict=True))
    networkx.set_node_attributes(reference.graph, points, "point")
    return reference


def build_osmnx_graph(
    locations: dict[int, tuple[float, float]], ways: list[list[int]]
) -> networkx.Graph:
    """Return osmnx's unsimplified graph. An edge's "osmid" is its way's index, from 1."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "walk.osm"
        with osmium.SimpleWriter(path) as writer:
            for node_id, location in locations.items():
                writer.add(osmium.osm.mutable.Node(id=node_id, location=location))
            for way_id, node_ids in enumerate(ways, 1):
                writer.add(osmium.osm.mutable.Way(id=way_id, nodes=node_ids))
        graph = osmnx.graph_from_xml(path, bidirectional=True, simplify=False, retain_all=True)
    return networkx.Graph(graph)


def get_points(graph: networkx.Graph, nodes: Iterable[int]) -> Any:
    return np.array([graph.nodes[node]["point"] for node in nodes])


def get_edge_lines(graph: networkx.Graph) -> Any:
    return shapely.linestrings([get_points(graph, edge) for edge in graph.edges])


def clip_to_extract(graph: networkx.Graph, path: Path, grid_map: ws.Map) -> networkx.Graph:
    """Return the part of `graph` that is at least 2 m inside the file's bbox."""
    box = osmium.FileProcessor(path).header.box()
    corners = (box.bottom_left, box.top_right) if box.valid() else ()
    west, south, east, north = [x for c in corners for x in (c.lon, c.lat)] or grid_map.bbox
    margin = 2 / 111_320 / math.cos(math.radians(north))
    return graph.subgraph(
        node
        for node, data in graph.nodes(data=True)
        if west + margin < data["x"] < east - margin and south + margin < data["y"] < north - margin
    ).copy()


def select_outdoor_graph(graph: networkx.Graph, reference: Reference) -> networkx.Graph:
    """Return `graph` without closed gates, forbidden ways, and ways in or under buildings.

    Passages and covered ways through buildings stay, and so do underpasses.
    """
    buildings = shapely.STRtree(shapely.buffer(reference.buildings, -0.1))
    in_building = set(buildings.query(get_edge_lines(graph), "intersects")[0].tolist())
    outdoor = graph.copy()
    for index, (first, second, way_id) in enumerate(graph.edges(data="osmid")):
        tags = reference.way_tags[way_id]
        is_passage = tags.get("tunnel") == "building_passage" or (
            tags.get("covered") == "yes" and not is_underground(tags)
        )
        if is_forbidden(tags) or (index in in_building and not is_passage):
            outdoor.remove_edge(first, second)
    outdoor.remove_nodes_from(reference.closed_gates)
    return outdoor


def locate_surface_nodes(
    graph: networkx.Graph, reference: Reference, grid_map: ws.Map
) -> dict[int, tuple[int, int]]:
    """Return the cell of each node that has an edge above ground.

    A node on a wall or a facade takes the nearest free cell among the 8 around it, if any is free.
    """
    cells = {}
    for node, point in graph.nodes(data="point"):
        way_ids = [way_id for *_, way_id in graph.edges(node, data="osmid")]
        if not all(is_underground(reference.way_tags[way_id]) for way_id in way_ids):
            row, column = point.astype(int).tolist()
            cells[node] = min(
                ((row + down, column + right) for down in (-1, 0, 1) for right in (-1, 0, 1)),
                key=lambda cell: (grid_map.blocked[cell], math.dist(np.add(cell, 0.5), point)),
            )
    return cells


def measure_connectivity(graph: networkx.Graph, labels: dict[int, int]) -> dict[str, Any]:
    """Return how many node pairs `graph` connects, and the fraction that the raster connects.

    `labels` gives the raster component of each node that counts, with 0 for a blocked cell.
    """
    pair_count = connected_count = 0
    for component in networkx.connected_components(graph):
        sizes = Counter(labels[node] for node in component if node in labels)
        pair_count += math.comb(sizes.total(), 2)
        connected_count += sum(math.comb(size, 2) for label, size in sizes.items() if label)
    return {"pairs": pair_count, "connected_fraction": round(connected_count / pair_count, 5)}


def sample_pairs(
    graph: networkx.Graph, labels: dict[int, int], pair_count: int, seed: int
) -> list[tuple[int, int]]:
    """Return node pairs that both the graph and the raster connect, at a walking distance."""
    nodes = sorted(node for node, label in labels.items() if label)
    components = {
        node: index
        for index, component in enumerate(networkx.connected_components(graph))
        for node in component
    }
    low, high = ROUTE_DISTANCE_RANGE_M
    pairs = np.random.default_rng(seed).choice(nodes, (100 * pair_count, 2)).tolist()
    return [
        (start, goal)
        for start, goal in pairs
        if (components[start], labels[start]) == (components[goal], labels[goal])
        and low <= math.dist(*get_points(graph, (start, goal))) <= high
    ][:pair_count]


def find_illegal_crossings(pixels: Any, hazards: Any, walkable_areas: shapely.STRtree) -> Any:
    """Return the points at which a route crosses one of `hazards` away from every public way."""
    crossings = shapely.get_coordinates(shapely.LineString(pixels + 0.5).intersection(hazards))
    on_way = walkable_areas.query(shapely.points(crossings), "intersects")[0]
    return np.delete(crossings, on_way, axis=0)


def check_file(path: Path, route_count: int, seed: int) -> dict[str, Any]:
    """Return the metrics of one OpenStreetMap file."""
    grid_map = ws.load_map(path)
    reference = read_reference(path, grid_map)
    whole = clip_to_extract(reference.graph, path, grid_map)
    outdoor = select_outdoor_graph(whole, reference)
    cells = locate_surface_nodes(outdoor, reference, grid_map)
    components, _ = ndimage.label(~grid_map.blocked)  # 4-connected, as no step cuts a corner
    labels = {node: int(components[cell]) for node, cell in cells.items()}

    def to_latlon(cell: Any) -> list[float]:
        return [round(float(value), 6) for value in grid_map.to_lonlat(*cell)[::-1]]

    planner = ws.load_planner("exact")
    hazards = shapely.MultiLineString(reference.hazards)
    walkable_areas = shapely.STRtree(reference.walkable_areas)
    routes = []
    for start, goal in sample_pairs(outdoor, labels, route_count, seed):
        route = planner.route(grid_map, cells[start], cells[goal])
        graph_length_m = networkx.shortest_path_length(outdoor, start, goal, "length")
        crossings = find_illegal_crossings(route.pixels, hazards, walkable_areas)
        routes.append(
            {
                "from": to_latlon(cells[start]),
                "to": to_latlon(cells[goal]),
                "length_ratio": round(route.length_m / graph_length_m, 3),
                "illegal_crossings": [to_latlon(point - 0.5) for point in crossings],
            }
        )
    routes.sort(key=lambda route: route["length_ratio"])
    percentiles = np.percentile([route["length_ratio"] for route in routes], [5, 50, 95]).round(3)
    return {
        "sha256": compute_file_digest(path),
        "outdoor_nodes": len(cells),
        "outdoor_graph": measure_connectivity(outdoor, labels),
        "whole_graph": measure_connectivity(whole, labels),
        "routes": len(routes),
        "length_ratio": dict(zip(("p5", "median", "p95"), percentiles.tolist(), strict=True)),
        "lowest_ratio": routes[0],
        "highest_ratio": routes[-1],
        "illegal_routes": [route for route in routes if route["illegal_crossings"]],
    }


def main(
    files: Annotated[list[Path], typer.Argument(help="OpenStreetMap files.", exists=True)],
    routes: Annotated[int, typer.Option(min=1, help="Exact routes for each file.")] = 150,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the routes' endpoints.")] = 0,
    out: Annotated[Path, typer.Option(help="The record to write.")] = Path("walk-graph.json"),
) -> None:
    """Compare each file's raster with osmnx's walking graph."""
    results = {}
    for path in files:
        results[path.name] = metrics = check_file(path, routes, seed)
        print(
            f"{path.name}: {metrics['outdoor_graph']['connected_fraction']:.2%} of outdoor pairs "
            f"connected; median length ratio {metrics['length_ratio']['median']}; "
            f"{len(metrics['illegal_routes'])} of {metrics['routes']} routes cross a railway, "
            "motorway or cliff away from a public way",
            flush=True,
        )
    record = {"hardware": describe_hardware(), "osmnx": osmnx.__version__, "seed": seed}
    write_json(out, {**record, "files": results})


if __name__ == "__main__":
    typer.run(main)
