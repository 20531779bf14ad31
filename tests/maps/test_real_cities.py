"""Routes on real extracts, checked against geometry that libosmium assembles."""

import numpy as np
import osmium
import shapely

import wavesearch as ws
from wavesearch.files import get_packaged_path

METRES_PER_DEGREE = 111_320
HELSINKI, MONACO = (
    get_packaged_path(f"data/extracts/{name}.osm.pbf") for name in ("helsinki", "monaco")
)


def read_geometries(path, key, values=None, *, as_areas=False):
    """Return the union of the complete ways, or areas, whose `key` has one of `values`."""
    factory, geometries = osmium.geom.WKBFactory(), []
    for element in (
        osmium.FileProcessor(path).with_areas().with_filter(osmium.filter.KeyFilter(key))
    ):
        if values and element.tags[key] not in values:
            continue
        if as_areas and element.is_area() and element.num_rings()[0]:
            geometries.append(factory.create_multipolygon(element))
        elif not as_areas and element.is_way() and all(n.location.valid() for n in element.nodes):
            geometries.append(factory.create_linestring(element))
    return shapely.union_all(shapely.from_wkb(geometries))


def find_route_points(grid_map, start, goal):
    """Return the route between two (latitude, longitude) as rows of (longitude, latitude)."""
    endpoints = (grid_map.to_pixel(lon, lat) for lat, lon in (start, goal))
    route = ws.load_planner("exact").route(grid_map, *endpoints)
    assert route.status == "found"
    return np.column_stack(grid_map.to_lonlat(*route.pixels.T))


def get_max_distance_m(points, geometry):
    distances = shapely.distance(shapely.points(points), geometry)
    return distances.max(initial=0) * METRES_PER_DEGREE


def test_helsinki_routes_avoid_tracks_and_truncated_buildings():
    grid_map = ws.load_map(HELSINKI)
    points = find_route_points(grid_map, (60.174663, 24.938519), (60.175749, 24.946547))
    crossings = shapely.LineString(points) & read_geometries(HELSINKI, "railway", ["rail"])
    underpasses = read_geometries(HELSINKI, "tunnel") & read_geometries(HELSINKI, "highway")
    assert get_max_distance_m(shapely.get_coordinates(crossings), underpasses) < 4

    points = find_route_points(grid_map, (60.169483, 24.935798), (60.171433, 24.935279))
    assert points[:, 0].max() > 24.9362  # east of the building that the west edge cuts


def test_monaco_routes_avoid_cliffs_and_unmapped_land():
    grid_map = ws.load_map(MONACO)
    points = find_route_points(grid_map, (43.732412, 7.419122), (43.727266, 7.419394))
    assert not shapely.LineString(points).intersects(read_geometries(MONACO, "natural", ["cliff"]))

    points = find_route_points(grid_map, (43.735824, 7.417157), (43.747699, 7.430742))
    assert get_max_distance_m(points[::10], read_geometries(MONACO, "building")) < 60

    crop = ws.load_map(MONACO, bbox=(7.408, 43.724, 7.418, 43.732))
    assert len(find_route_points(crop, (43.728707, 7.412527), (43.727809, 7.411807))) < 150


def test_amsterdam_route_crosses_canals_only_on_bridges(reference_data):
    path = reference_data / "osm/amsterdam.osm.gz"
    water = read_geometries(path, "natural", ["water"], as_areas=True)
    decks = read_geometries(path, "man_made", ["bridge"], as_areas=True)
    bridges = decks | read_geometries(path, "bridge")

    def get_distance_from_bridges_m(obstacles):
        grid_map = ws.load_map(path, obstacles=obstacles)
        points = find_route_points(grid_map, (52.3729, 4.8935), (52.3668, 4.9015))
        return get_max_distance_m(points[shapely.contains_xy(water, points)], bridges)

    assert get_distance_from_bridges_m("walk") < 5 < get_distance_from_bridges_m("buildings")
