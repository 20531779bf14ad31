import bz2
import gzip
import json
import re
from itertools import count

import osmium
import pytest
import shapely

import wavesearch as ws
from wavesearch.errors import MapError
from wavesearch.files import get_packaged_path
from wavesearch.maps.features import FeatureType
from wavesearch.maps.osm import file as osm_file
from wavesearch.maps.osm.extractor import FeatureExtractor
from wavesearch.maps.tags import Rule, TagRuleIndex


def add_block_and_house(town):
    """Add a block of 1,400 m² with two courtyards and two outer ways, and a house of 100 m²."""
    ring = town.create_ring(10, 10, 50, 50)
    holes = [town.add_area(15, 15, 25, 25, ""), town.add_area(30, 30, 40, 40, "")]
    town.add_multipolygon(
        [town.add_way(ring[:3]), *holes, town.add_way(ring[:1:-1])], "building=yes"
    )
    town.add_area(70, 70, 80, 80)


def test_courtyards_are_kept(town):
    add_block_and_house(town)
    grid_map = town.load_map()
    assert town.count_obstacle_cells(grid_map) == 1500
    assert not town.is_blocked(grid_map, 20, 20)
    assert grid_map.report.read == {"building": 2}
    assert grid_map.georeference.epsg == 32635


def test_negative_ids(town):
    town.ids = count(-1, -1)
    add_block_and_house(town)
    assert town.count_obstacle_cells(town.load_map()) == 1500


def test_any_order_and_repeated_ids(town):
    add_block_and_house(town)
    untagged = [re.sub("<tag[^>]*>", "", way) for way in town.ways]
    grid_map = town.load_map(
        [*town.relations, *untagged, *town.ways[::-1] * 2, *town.nodes[::-1] * 2]
    )
    assert town.count_obstacle_cells(grid_map) == 1500
    assert grid_map.report.read == {"building": 2}


def test_ways_that_carry_their_locations(town):
    town.add_area(10, 10, 20, 20)
    locations = dict(re.findall(r'id="(\d+)" (lon="\S+" lat="[^"]+")', "".join(town.nodes)))
    way = re.sub(r'ref="(\d+)"', lambda ref: f"{ref[0]} {locations[ref[1]]}", town.ways[0])
    assert town.count_obstacle_cells(town.load_map([way])) == 100


def test_deleted_elements_are_dropped(town):
    town.add_area(10, 10, 20, 20)
    town.add_area(30, 30, 50, 50, attributes="action='delete'")
    town.add_area(60, 60, 70, 70, attributes="action='modify'")
    assert town.count_obstacle_cells(town.load_map()) == 200


@pytest.mark.parametrize("suffix", [".osm.gz", ".OSM.BZ2", ".osm.pbf"])
def test_compressed_files_whole_and_truncated(town, tmp_path, suffix):
    add_block_and_house(town)
    path = tmp_path / f"tówn one{suffix}"
    if suffix == ".osm.pbf":
        source = osmium.FileProcessor(town.write_file())
        with osmium.SimpleWriter(path, header=source.header) as writer:
            for element in source:
                writer.add(element)
    else:
        path.write_bytes((gzip if "gz" in suffix else bz2).compress(town.to_xml().encode()))
    assert town.count_obstacle_cells(ws.load_map(path)) == 1500
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(MapError, match="truncated"):
        ws.load_map(path)


def test_node_locations_on_disk(town, monkeypatch):
    monkeypatch.setattr(osm_file, "_LARGE_FILE_BYTES", 0)
    add_block_and_house(town)
    assert town.count_obstacle_cells(town.load_map()) == 1500


def test_a_bow_tie_keeps_both_lobes(town):
    town.add_way([(10, 10), (50, 30), (50, 10), (10, 30), (10, 10)], "building=yes")
    grid_map = town.load_map()
    assert town.is_blocked(grid_map, 13, 20)
    assert town.is_blocked(grid_map, 46, 20)
    assert grid_map.report.repaired == {"building": 1}


def test_cut_and_unclosed_buildings_are_closed_and_counted(town):
    town.add_way([(30, 30), (40, 30), (40, 40), None, (30, 40), (30, 30)], "building=yes")
    town.add_way([None, (50, 30), (60, 30), (60, 40), (50, 40), None], "building=yes")
    town.add_way([(30, 50), (40, 50), (40, 60), (30, 60)], "building=yes")
    for obstacles in ("walk", "buildings"):
        grid_map = town.load_map(obstacles=obstacles)
        assert town.count_obstacle_cells(grid_map) == 300
        assert (grid_map.report.repaired, grid_map.report.lost) == ({"building": 3}, {})


def test_cut_multipolygon_keeps_its_courtyard(town):
    outer = town.add_way(town.create_ring(30, 30, 70, 70)[:4])
    town.add_multipolygon([outer, 77777], "building=yes", [town.add_area(40, 40, 50, 50, "")])
    assert town.count_obstacle_cells(town.load_map()) == 1500


def test_buildings_without_an_area_are_counted_as_lost(town):
    town.add_way([(50, 50), (60, 50), (50, 50)], "building=yes")
    town.add_way([None, (40, 40), None], "building=yes")
    town.add_multipolygon([77777], "building=yes")
    town.add_multipolygon([77777], "building=yes", [town.add_area(30, 60, 40, 70, "")])
    town.add_node(70, 70, "building=yes")
    grid_map = town.load_map()
    assert (grid_map.report.lost, town.count_obstacle_cells(grid_map)) == ({"building": 4}, 0)


@pytest.mark.parametrize(
    ("points", "tags"),
    [
        ([(10, 40), (120, 40), (120, 60), (15, 60), None, None, (10, 40)], "building=yes"),
        ([None, (10, 40), (120, 40), (120, 60), (15, 60), None], "building=yes"),
        ([None, (10, 50), (90, 50), None], "railway=rail"),
        ([None, (10, 50), (90, 50), None], "barrier=fence"),
    ],
)
def test_cut_obstacle_reaches_the_edge_of_the_extract(town, points, tags):
    town.add_way(points, tags)
    assert town.find_route(town.load_map(), (50, 5), (50, 95)).status == "no_route"


def test_helsinki_building_counts():
    path = get_packaged_path("data/extracts/helsinki.osm.pbf")
    report = ws.load_map(path, obstacles="buildings").report
    read, repaired, lost = (
        counts["building"] for counts in (report.read, report.repaired, report.lost)
    )
    # libosmium assembles 446 of the 500; the extract cuts the others.
    assert (read - repaired, repaired + lost) == (446, 54)
    assert lost < 10


@pytest.mark.parametrize("obstacles", ["walk", "buildings"])
def test_land_far_from_every_element_is_unknown(city, obstacles):
    city.bounds = [(0, 0, 1500, 1000)]
    city.add_area(90, 90, 100, 100)
    city.add_node(100, 800, "natural=tree")
    city.add_way([(500, -100), (500, 1100)], "power=line")
    city.add_area(900, 0, 1500, 600, "landuse=forest")
    grid_map = city.load_map(obstacles=obstacles)
    known = [(100, 240), (195, 195), (100, 660), (640, 500), (1200, 300)]
    unknown = [(100, 260), (215, 215), (100, 640), (660, 500), (1200, 800)]
    for point in known + unknown:
        assert grid_map.covered[city.to_cell(grid_map, *point)] == (point in known)
        assert city.is_blocked(grid_map, *point) == (point in unknown)


@pytest.mark.parametrize("obstacles", ["walk", "buildings"])
def test_open_sea_is_covered(city, obstacles):
    city.bounds = [(0, 0, 300, 1000)]
    city.add_way([(-20, 500), (320, 500)], "natural=coastline")
    city.add_area(10, 510, 20, 520)
    grid_map = city.load_map(obstacles=obstacles)
    assert [grid_map.covered[city.to_cell(grid_map, 150, y)] for y in (100, 900)] == [True, False]
    assert city.is_blocked(grid_map, 150, 100) == (obstacles == "walk")
    assert ("coastline" in grid_map.report.read) == (obstacles == "walk")


@pytest.mark.parametrize("is_clipped", [True, False])
def test_land_beyond_the_border_of_a_clipped_extract_is_unknown(town, is_clipped):
    town.bounds = [(0, 0, 200, 100)]
    border = town.add_area(0, 0, 100, 100, "")
    town.add_multipolygon([border], "boundary=administrative admin_level=2")
    town.add_area(40, 10, 60, 20)
    town.add_way([(50, 50), (190, 50)], "highway=residential")
    if not is_clipped:
        town.add_area(180, 10, 190, 20)
    grid_map = town.load_map()
    assert town.is_blocked(grid_map, 150, 80) == is_clipped
    assert town.find_route(grid_map, (90, 80), (180, 50)).status == "found"


def test_land_between_two_bounds_is_unknown(town):
    town.bounds = [(0, 0, 40, 100), (60, 0, 100, 100)]
    town.add_area(10, 10, 20, 20)
    grid_map = town.load_map()
    assert not grid_map.covered[town.to_cell(grid_map, 50, 50)]
    assert town.find_route(grid_map, (30, 50), (70, 50)).status == "no_route"


def test_without_bounds_the_nodes_give_the_extent(town):
    town.bounds = []
    town.add_area(10, 10, 20, 20)
    town.add_node(60, 40)
    assert town.load_map().covered.sum() == 50 * 30


def wrap_xml(body):
    return f'<osm version="0.6">{body}</osm>'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("<html>Too many requests</html>", "Cannot read"),
        (wrap_xml('<node id="1" lat="1" lon="1"/>')[:-9], "truncated"),
        (wrap_xml(""), "no features"),
        (wrap_xml('<bounds minlat="0" minlon="0" maxlat="0.001" maxlon="0.001"/>'), "no features"),
        (wrap_xml("<remark> runtime error: Query timed out </remark>"), "timed out"),
        (wrap_xml('<bounds minlat="0" minlon="0" maxlat="9" maxlon="9"/>'), "size limit"),
        (wrap_xml('<node id="1" lat="1" lon="179.9"/><node id="2" lat="2" lon="-179.9"/>'), "180"),
    ],
)
def test_invalid_file_raises_map_error(tmp_path, text, message):
    (tmp_path / "bad.osm").write_text(text)
    with pytest.raises(MapError, match=message):
        ws.load_map(tmp_path / "bad.osm")


def test_invalid_argument_raises_map_error(town):
    town.add_area(-10, -10, 110, 110)
    west, south, east, north = town.to_bbox(0, 0, 50, 50)
    for options, message in [
        ({}, "no free"),
        ({"bbox": (north, south, east, west)}, "wrong order"),
        ({"bbox": (south, west, north, east)}, "swapped"),
        ({"bbox": (5e5, 6e6, 6e5, 7e6)}, "not in degrees"),
        ({"bbox": (1, 2, 3)}, "four numbers"),
        ({"obstacles": "cars"}, "'walk'"),
        ({"place": "Delft"}, "either"),
    ]:
        with pytest.raises(MapError, match=message):
            town.load_map(**options)
    with pytest.raises(MapError, match="does not exist"):
        ws.load_map(town.directory / "absent.osm")


def test_valid_multipolygons_of_osm_testdata(reference_data):
    """The files are grid/data/all.osm and tests.json of github.com/osmcode/osm-testdata."""
    directory = reference_data / "osm-testdata"
    with osm_file.open_osm_file(directory / "all.osm") as file:
        rules = TagRuleIndex([Rule(FeatureType.BUILDING, "area", "test:id")])
        features = FeatureExtractor(file, rules, file.extent, 0).features
    built = [feature.geometry for feature in features]
    expected = [
        (case["test_id"], shapely.make_valid(shapely.from_wkt(area["wkt"])))
        for case in json.loads((directory / "tests.json").read_text())
        for area in case.get("areas", {}).get("default", [])
        if area["wkt"] != "INVALID"
    ]
    mismatches = [
        test_id
        for test_id, area in expected
        if shapely.area(shapely.symmetric_difference(area, built)).min() > 1e-12
    ]
    assert len(expected) > 60
    assert not mismatches


@pytest.mark.parametrize("suffix", ["json", "osm"])
def test_out_geom_holds_a_relations_rings_in_its_members(town, suffix):
    outer, inner, shed = (
        [
            dict(zip(("lon", "lat"), town.to_lonlat(*lonlat), strict=True))
            for lonlat in town.create_ring(*edges)
        ]
        for edges in ((10, 10, 50, 50), (20, 20, 30, 30), (70, 70, 80, 80))
    )
    rings = {1: outer[:3], 2: outer[2:], 3: inner}
    if suffix == "json":
        members = [{"type": "way", "ref": n, "role": "", "geometry": rings[n]} for n in rings]
        tags = {"type": "multipolygon", "building": "yes"}
        relation = {"type": "relation", "id": 1, "members": members, "tags": tags}
        way = {"type": "way", "id": 4, "geometry": shed, "tags": {"building": "yes"}}
        text = json.dumps({"elements": [way, relation]})
    else:
        point, tag = '<nd {}lat="{lat:.7f}" lon="{lon:.7f}"/>', '<tag k="building" v="yes"/>'
        nodes = "".join(
            point.format(f'ref="{n % 4 + 1}" ', **lonlat) for n, lonlat in enumerate(shed)
        )
        members = "".join(
            f'<member type="way" ref="{n}" role="">'
            f"{''.join(point.format('', **lonlat) for lonlat in ring)}</member>"
            for n, ring in rings.items()
        )
        relation = f'<relation id="1">{members}{tag}<tag k="type" v="multipolygon"/></relation>'
        text = town.to_xml([f'<way id="4">{nodes}{tag}</way>', relation])
    (path := town.directory / f"export.{suffix}").write_text(text)
    grid_map = ws.load_map(path)
    assert (town.count_obstacle_cells(grid_map), grid_map.report.lost) == (1600, {})
    path.write_text(text[:-20])
    with pytest.raises(MapError, match="truncated"):
        ws.load_map(path)


def test_file_without_bounds_has_a_warning(town):
    town.add_area(10, 10, 20, 20)
    town.add_node(90, 90)
    assert not town.load_map().report.caveats
    town.bounds = []
    assert "declares no bbox" in town.load_map().report.caveats[0]
