from itertools import count
from xml.sax.saxutils import quoteattr

import pyproj
import pytest

import wavesearch as ws

TO_DEGREES = pyproj.Transformer.from_crs(32635, 4326, always_xy=True)
MISSING_NODE_ID = 99999


class OsmBuilder:
    """Builds an OSM file. Coordinates are metres east and north of a point on a central meridian.

    Tags are given as text, such as "highway=footway bridge=yes".
    """

    east, north = 500_000, 6_670_000

    def __init__(self, directory, size_m=100):
        self.directory, self.size_m = directory, size_m
        self.ids = count(1)
        self.nodes, self.ways, self.relations = [], [], []
        self.bounds = [(0, 0, size_m, size_m)]
        self._node_ids = {}

    def to_lonlat(self, x, y):
        return TO_DEGREES.transform(self.east + x, self.north + y)

    def to_bbox(self, west, south, east, north):
        return (*self.to_lonlat(west, south), *self.to_lonlat(east, north))

    def to_cell(self, grid_map, x, y):
        """Return the cell whose south-west corner is at (x, y)."""
        return grid_map.to_pixel(*self.to_lonlat(x + 0.5, y + 0.5))

    def create_ring(self, west, south, east, north):
        return [(west, south), (east, south), (east, north), (west, north), (west, south)]

    def add_node(self, x, y, tags=""):
        """Return the node's id. Ways that are added later share the node."""
        if tags or (x, y) not in self._node_ids:
            self._node_ids[x, y], (lon, lat) = next(self.ids), self.to_lonlat(x, y)
            start_tag = f'<node id="{self._node_ids[x, y]}" lon="{lon:.7f}" lat="{lat:.7f}">'
            self.nodes.append(f"{start_tag}{_format_tags(tags)}</node>")
        return self._node_ids[x, y]

    def add_way(self, points, tags="", attributes=""):
        """Return the way's id. A point of None is a node that the extract lacks."""
        node_ids = [self.add_node(*point) if point else MISSING_NODE_ID for point in points]
        references = "".join(f'<nd ref="{node_id}"/>' for node_id in node_ids)
        way_id = next(self.ids)
        self.ways.append(f'<way id="{way_id}" {attributes}>{references}{_format_tags(tags)}</way>')
        return way_id

    def add_area(self, west, south, east, north, tags="building=yes", attributes=""):
        return self.add_way(self.create_ring(west, south, east, north), tags, attributes)

    def add_multipolygon(self, way_ids, tags, inner_ids=()):
        members = "".join(
            f'<member type="way" ref="{way_id}" role="{role}"/>'
            for role, ids in (("", way_ids), ("inner", inner_ids))
            for way_id in ids
        )
        body = members + _format_tags(f"type=multipolygon {tags}")
        self.relations.append(f'<relation id="{next(self.ids)}">{body}</relation>')

    def to_xml(self, elements=None):
        bounds = [
            '<bounds minlon="{:.7f}" minlat="{:.7f}" maxlon="{:.7f}" maxlat="{:.7f}"/>'.format(
                *self.to_bbox(*edges)
            )
            for edges in self.bounds
        ]
        body = elements or [*self.nodes, *self.ways, *self.relations]
        return "\n".join(['<osm version="0.6">', *bounds, *body, "</osm>"])

    def write_file(self, elements=None):
        path = self.directory / "town.osm"
        path.write_text(self.to_xml(elements), encoding="utf-8")
        return path

    def load_map(self, elements=None, **options):
        return ws.load_map(self.write_file(elements), **options)

    def is_blocked(self, grid_map, x, y):
        return bool(grid_map.blocked[self.to_cell(grid_map, x, y)])

    def count_obstacle_cells(self, grid_map):
        return int((grid_map.blocked & grid_map.covered).sum())

    def find_route(self, grid_map, start, goal):
        endpoints = self.to_cell(grid_map, *start), self.to_cell(grid_map, *goal)
        return ws.load_planner("exact").route(grid_map, *endpoints)


def _format_tags(text):
    pairs = (tag.split("=") for tag in text.split())
    return "".join(f'<tag k="{key}" v={quoteattr(value)}/>' for key, value in pairs)


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    """Give each test an empty map cache."""
    ws.load_planner("exact")  # imported first, so that its kernels stay in the suite's cache
    monkeypatch.setenv("WAVESEARCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def town(tmp_path):
    return OsmBuilder(tmp_path)


@pytest.fixture
def city(tmp_path):
    return OsmBuilder(tmp_path, size_m=3000)
