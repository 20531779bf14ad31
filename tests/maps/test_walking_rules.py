"""The walking rules, on a town of 100 × 100 m with an obstacle between its south and its north."""

import pytest

from wavesearch.maps.layers import add_noise_price
from wavesearch.maps.metadata import ObstacleType
from wavesearch.maps.tags import parse_length_m

WEST_EAST, SOUTH_NORTH = [(-20, 50), (120, 50)], [(50, 20), (50, 80)]
OBLIQUE = [(-20, 30), (50, 50), (120, 95)]
LINEAR_OBSTACLES = {
    "barrier=fence": ObstacleType.BARRIER,
    "natural=cliff": ObstacleType.CLIFF,
    "railway=rail": ObstacleType.RAILWAY,
    "highway=motorway": ObstacleType.MOTORWAY,
    "waterway=river": ObstacleType.WATER,
}


def can_cross(town, **options):
    return town.find_route(town.load_map(**options), (50, 5), (50, 95)).status == "found"


def count_free_cells_in_row(town, grid_map, y):
    return int((~grid_map.blocked[town.to_cell(grid_map, 50, y)[0]]).sum())


@pytest.mark.parametrize(
    ("tags", "blocks"),
    [
        ("building=church", True),
        ("building=no", False),
        ("building=roof", False),
        ("building=carport", False),
        ("building=yes location=underground", False),
        ("building=yes building:levels=0 building:levels:underground=2", False),
        ("building=yes building:levels=3 building:levels:underground=2", True),
        ("building=yes building:min_level=1", False),
        ("building=yes min_height=2,5", False),
        ("building=yes min_height=6'", True),
        ("building=yes min_height=tall height=nan", True),
        ("building=yes min_level=1", True),
        ("building=yes layer=-1", True),
        ("natural=water", True),
        ("waterway=riverbank", True),
        ("waterway=dock", True),
        ("landuse=reservoir", True),
        ("landuse=basin", True),
        ("landuse=grass", False),
        ("barrier=fence", False),
        ("barrier=hedge area=yes", True),
        ("barrier=fence area=yes highway=pedestrian", False),
        ("barrier=wall area=yes amenity=school", False),
        ("landuse=basin intermittent=yes", False),
        ("natural=water water=basin intermittent=yes", False),
        ("natural=water water=river intermittent=yes", True),
        ("natural=cliff", False),
    ],
)
def test_closed_way_blocks_its_interior_by_tags(town, tags, blocks):
    town.add_area(40, 40, 60, 60, tags)
    assert town.is_blocked(town.load_map(), 50, 50) == blocks


@pytest.mark.parametrize(
    ("tags", "blocks"),
    [
        ("waterway=canal", True),
        ("waterway=river tunnel=no", True),
        ("waterway=river tunnel=culvert", False),
        ("waterway=canal bridge=aqueduct", False),
        ("natural=cliff", True),
        ("barrier=wall location=underground", False),
        ("barrier=gate locked=yes", True),
        *((f"railway={name}", True) for name in ("rail", "light_rail", "subway", "funicular")),
        *((f"railway={name}", False) for name in ("tram", "abandoned", "platform")),
        ("railway=narrow_gauge layer=-1", True),
        ("railway=rail bridge=viaduct", False),
        ("railway=subway tunnel=yes", False),
        ("highway=motorway", True),
        ("highway=motorway_link", True),
        ("highway=trunk motorroad=yes", True),
        ("highway=trunk foot=no", False),
        ("highway=motorway bridge=yes", False),
        ("highway=construction motorroad=yes", False),
        *((f"barrier={name}", True) for name in ("wall", "fence", "hedge", "ditch", "handrail")),
        *((f"barrier={name}", False) for name in ("kerb", "bollard", "block", "chain")),
    ],
)
def test_line_blocks_by_tags(town, tags, blocks):
    town.add_way(OBLIQUE, tags)
    assert can_cross(town) != blocks


@pytest.mark.parametrize(
    ("obstacle", "opening", "opens"),
    [
        ("building=yes", "highway=footway tunnel=building_passage width=0.5", True),
        ("building=yes", "highway=primary tunnel=yes", False),
        ("building=yes", "highway=footway bridge=yes", False),
        ("natural=water", "highway=footway bridge=viaduct", True),
        ("natural=water", "man_made=pier", True),
        ("natural=water", "man_made=pier access=private", False),
        ("natural=water", "highway=footway tunnel=yes", True),
        ("natural=water", "highway=path ford=yes", True),
        ("natural=water", "waterway=lock_gate foot=designated", True),
        ("natural=water", "waterway=lock_gate", False),
        ("natural=water", "route=ferry foot=yes", False),
        ("natural=water", "highway=path bridge=yes foot=no", False),
        ("natural=water", "highway=service bridge=yes access=private", False),
        ("natural=water", "highway=service bridge=yes access=no foot=yes", True),
        ("natural=water", "highway=construction bridge=yes foot=yes", False),
        ("natural=water", "highway=motorway bridge=yes", False),
        ("natural=water", "railway=rail bridge=yes", False),
        ("building=yes", "highway=footway", False),
        ("building=yes", "highway=footway covered=yes", True),
        ("building=yes", "highway=footway covered=yes tunnel=yes", False),
        ("building=yes", "highway=service tunnel=building_passage access=private", False),
        ("barrier=hedge area=yes", "highway=footway", True),
    ],
)
def test_way_opens_area_obstacle_by_tags(town, obstacle, opening, opens):
    town.add_area(-20, 40, 120, 60, obstacle)
    town.add_way(SOUTH_NORTH, opening)
    assert can_cross(town) == opens


@pytest.mark.parametrize("cell_m", [1, 3])
@pytest.mark.parametrize("obstacle", LINEAR_OBSTACLES)
@pytest.mark.parametrize(
    ("way", "opens"),
    [
        ("highway=footway", True),
        ("highway=steps bridge=yes", True),
        ("highway=footway tunnel=yes", True),
        ("highway=footway access=private", False),
        ("highway=proposed bridge=yes", False),
    ],
)
def test_only_public_ways_open_linear_obstacles(town, obstacle, way, opens, cell_m):
    town.add_way(OBLIQUE, obstacle)
    town.add_way([(70, 15), (30, 85)], way)
    assert can_cross(town, cell_m=cell_m) == opens


@pytest.mark.parametrize(("tags", "expected"), [*LINEAR_OBSTACLES.items()])
def test_linear_obstacle_has_its_type_and_segments(town, tags, expected):
    town.add_way([(-20, 50.5), (120, 50.5)], tags)
    grid_map = town.load_map()
    row, column = town.to_cell(grid_map, 50, 50)
    assert grid_map.obstacle_types[row, column] == expected
    assert grid_map.obstacle_types[town.to_cell(grid_map, 50, 20)] == ObstacleType.NONE
    expected_segment = [row + 0.5, column - 70, row + 0.5, column + 70]
    assert grid_map.barrier_segments.tolist() == [pytest.approx(expected_segment, abs=0.02)]


@pytest.mark.parametrize(
    ("tags", "width"),
    [("railway=rail", 4), ("highway=motorway lanes=4", 14), ("highway=motorway width=20", 20)],
)
def test_railways_and_motorways_block_their_width(town, tags, width):
    town.add_way(WEST_EAST, tags)
    assert town.count_obstacle_cells(town.load_map()) == 100 * width


@pytest.mark.parametrize("obstacle", LINEAR_OBSTACLES)
@pytest.mark.parametrize(("tags", "width"), [("", 3), ("width=9", 9), ("bridge=yes width=5", 5)])
def test_crossing_clears_the_width_of_its_way(town, obstacle, tags, width):
    town.add_way([(-20, 50.5), (120, 50.5)], obstacle)
    town.add_way([(50.5, 20), (50.5, 80)], f"highway=footway {tags}")
    assert count_free_cells_in_row(town, town.load_map(), 50) == width


@pytest.mark.parametrize("obstacle", LINEAR_OBSTACLES)
def test_way_that_ends_at_an_obstacle_opens_nothing(town, obstacle):
    town.add_way(OBLIQUE, obstacle)
    town.add_way([(50, 20), (50, 50)], "highway=footway")
    town.add_way([(50, 50), (50, 80)], "highway=footway access=private")
    assert not can_cross(town)
    town.add_way([(50, 50), (40, 80)], "highway=footway")
    assert can_cross(town)


@pytest.mark.parametrize("obstacle", LINEAR_OBSTACLES)
@pytest.mark.parametrize("offsets_m", [[0.2], [-0.8], [0.3, -0.3], [0.2, -0.9]])
def test_ways_beside_an_obstacle_do_not_open_it(town, obstacle, offsets_m):
    town.add_way(OBLIQUE, obstacle)
    for offset_m in offsets_m:
        town.add_way([(x, y + offset_m) for x, y in OBLIQUE], "highway=footway")
    assert not can_cross(town)


def test_opening_does_not_clear_an_adjacent_obstacle(town):
    town.add_way(OBLIQUE, "barrier=wall")
    town.add_way([(x, y - 0.8) for x, y in OBLIQUE], "highway=footway")
    town.add_way([(50, 49.6), (50, 30)], "barrier=fence")
    grid_map = town.load_map()
    assert town.find_route(grid_map, (45, 44), (55, 48)).length_m < 25
    assert not can_cross(town)


@pytest.mark.parametrize("side", ["barrier=wall", "building=yes"])
def test_alley_narrower_than_a_cell_stays_connected(town, side):
    for far_x, offset_m in ((-20, -0.3), (120, 0.3)):
        near = [(40 + offset_m, 30), (63 + offset_m, 70)]
        town.add_way([*near, (far_x, 70), (far_x, 30), near[0]], side)
    assert not can_cross(town)
    town.add_way([(40, 25), (40, 30), (63, 70), (63, 75)], "highway=footway")
    assert can_cross(town)
    if side == "barrier=wall":
        assert town.find_route(town.load_map(), (50, 5), (20, 50)).status == "no_route"


@pytest.mark.parametrize(
    ("obstacle", "way"),
    [
        ("building=yes", "highway=footway tunnel=building_passage"),
        ("natural=water", "highway=footway bridge=yes"),
        ("barrier=fence", "highway=service width=8"),
    ],
)
@pytest.mark.parametrize(
    ("gate", "opens"),
    [("barrier=gate", True), ("barrier=gate locked=yes", False), ("entrance=emergency", False)],
)
def test_closed_gate_closes_the_whole_opening(town, obstacle, way, gate, opens):
    town.add_node(50, 40, gate)
    town.add_way([(50, 40), (120, 40), (120, 60), (-20, 60), (-20, 40), (50, 40)], obstacle)
    town.add_way([(30, 20), (50, 40), (80, 70)], way)
    assert can_cross(town) == opens


@pytest.mark.parametrize(
    ("carried_way", "opens"),
    [(None, True), ("highway=footway", True), ("railway=rail", False), ("highway=motorway", False)],
)
def test_bridge_outline_opens_water_unless_all_its_ways_are_closed(town, carried_way, opens):
    town.add_area(-20, 40, 120, 60, "natural=water")
    town.add_area(40, 35, 60, 65, "man_made=bridge")
    if carried_way:
        town.add_way([(50, 35), (50, 65)], f"{carried_way} bridge=yes")
    assert count_free_cells_in_row(town, town.load_map(), 50) == 20 * opens


def test_open_gate_way_joins_two_walls(town):
    town.add_way([(-20, 30), (50, 50)], "barrier=wall")
    town.add_way([(50.8, 50.4), (120, 95)], "barrier=wall")
    assert not can_cross(town)
    town.add_way([(50, 50), (50.8, 50.4)], "barrier=gate")
    assert can_cross(town)


@pytest.mark.parametrize(("width", "cells"), [("1", 4), ("8", 8), ("wide", 4)])
def test_passage_is_at_least_4_m_wide(town, width, cells):
    town.add_area(-20, 40, 120, 60)
    town.add_way(SOUTH_NORTH, f"highway=service tunnel=building_passage width={width}")
    grid_map = town.load_map()
    assert count_free_cells_in_row(town, grid_map, 50) == cells


@pytest.mark.parametrize("cell_m", [1, 3])
@pytest.mark.parametrize(
    ("tags", "opens"),
    [
        ("barrier=gate", True),
        ("entrance=yes", True),
        ("entrance=emergency", False),
        ("barrier=sally_port", True),
        ("barrier=bollard foot=yes", True),
        ("barrier=gate locked=yes", False),
        ("barrier=gate access=private", False),
        ("barrier=gate access=private foot=yes", True),
        ("barrier=gate access=yes foot=no", False),
    ],
)
def test_gate_opens_its_barrier_unless_closed(town, tags, opens, cell_m):
    town.add_node(50, 50, tags)
    town.add_way(OBLIQUE, "barrier=fence")
    assert can_cross(town, cell_m=cell_m) == opens


def test_gate_opens_neither_a_building_nor_a_nearby_fence(town):
    town.add_node(50, 51, "entrance=main")
    town.add_node(40, 51, "barrier=gate access=no")
    town.add_node(45, 60, "barrier=gate")
    town.add_node(20, 49.2, "barrier=cycle_barrier")
    town.add_area(40, 51, 60, 60)
    town.add_way(WEST_EAST, "barrier=fence")
    assert not can_cross(town)
    assert town.is_blocked(town.load_map(), 45, 59)


def test_buildings_option_blocks_buildings_only(town):
    town.add_area(-20, 40, 120, 60, "natural=water")
    town.add_area(10, 10, 20, 20, "building=roof")
    assert town.count_obstacle_cells(town.load_map(obstacles="buildings")) == 100


def test_canal_thinner_than_a_cell_blocks(town):
    town.add_way([(-20, 30), (120, 70), (120, 70.3), (-20, 30.3), (-20, 30)], "natural=water")
    assert not can_cross(town)


def test_an_island_is_free(town):
    rings = [town.add_area(10, 10, 90, 90, ""), town.add_area(40, 40, 60, 60, "")]
    town.add_multipolygon(rings, "natural=water")
    assert town.count_obstacle_cells(town.load_map()) == 80**2 - 20**2


def test_a_river_that_the_extract_cuts_is_closed_at_the_edge(town):
    banks = [town.add_way([(-20, y), (120, y)]) for y in (10, 80)]
    town.add_multipolygon([*banks, 77777], "natural=water")
    town.add_area(10, 85, 20, 95)
    grid_map = town.load_map()
    assert [town.is_blocked(grid_map, 50, y) for y in (5, 50, 90)] == [False, True, False]
    assert grid_map.report.repaired == {"water": 1}


@pytest.mark.parametrize("eastward", [True, False])
def test_the_sea_is_on_the_right(town, eastward):
    for part in ([(50, 50), (95, 50), None], [(-20, 50), (50, 50)]):
        town.add_way(part if eastward else part[::-1], "natural=coastline")
    grid_map = town.load_map()
    assert (town.is_blocked(grid_map, 50, 20), town.is_blocked(grid_map, 50, 80)) == (
        eastward,
        not eastward,
    )
    assert not grid_map.report.warnings


def test_crop_far_from_the_coast_tells_land_from_sea(city):
    city.add_way(city.create_ring(1000, 1000, 2000, 2000), "natural=coastline")
    city.add_area(1100, 1100, 1900, 1900, "landuse=meadow")
    assert city.count_obstacle_cells(city.load_map(bbox=city.to_bbox(1400, 1400, 1500, 1500))) == 0
    with pytest.raises(ValueError, match="no free"):
        city.load_map(bbox=city.to_bbox(100, 100, 200, 200))


def test_a_broken_coast_is_reported(town):
    town.add_way([(-20, 50), (50, 50)], "natural=coastline")
    grid_map = town.load_map()
    assert "coastline is too broken" in str(grid_map.report)
    assert town.count_obstacle_cells(grid_map) < 150


@pytest.mark.parametrize(
    ("text", "length"),
    [
        *((text, 12) for text in ("12", "12 m", "12m")),
        ("12,5", 12.5),
        ("40 ft", 12.19),
        ("40'", 12.19),
        ("7'4\"", 2.24),
        ("12;15", 15),
        *((text, None) for text in ("tall", "", "-3", "nan")),
    ],
)
def test_parse_length_m(text, length):
    assert parse_length_m(text) == pytest.approx(length, abs=0.01)


def test_class_planes(town):
    town.add_way([(-20, 10), (120, 10)], "highway=primary")
    town.add_way([(-20, 30), (120, 30)], "highway=footway")
    town.add_way([(-20, 90), (120, 90)], "highway=motorway tunnel=yes")
    for x, tags in [(10, "amenity=cafe name=A"), (40, "shop=books name=B"), (70, "shop=books")]:
        town.add_area(x, 50, x + 20, 70)
        town.add_node(x + 5, 55, tags)
    town.add_node(20, 60, "office=it name=C")
    grid_map = town.load_map(classes=True)

    def get_classes(name, *points):
        return [grid_map.classes[name][town.to_cell(grid_map, *point)] for point in points]

    assert get_classes("surface", (5, 10), (5, 30), (15, 60), (5, 90)) == [1, 2, 3, 0]
    assert get_classes("establishment", (28, 68), (58, 68), (88, 68), (35, 60)) == [3, 2, 0, 0]
    assert [max(get_classes("way", (5, y - 1), (5, y))) for y in (10, 13, 30, 90)] == [2, 0, 5, 0]
    assert get_classes("noise", (5, 10), (5, 40), (5, 90)) == [6, 3, 1]
    quiet = add_noise_price(grid_map).price
    assert [quiet[town.to_cell(grid_map, 50, y)] for y in (10, 40)] == pytest.approx([5, 3])
    assert not town.load_map().classes


@pytest.mark.parametrize(("tags", "filled"), [("leisure=park", False), ("area=yes", True)])
def test_fence_on_a_multipolygon_is_a_ring(town, tags, filled):
    corners = town.create_ring(20, 20, 80, 80)
    town.add_multipolygon(
        [town.add_way(corners[:3]), town.add_way(corners[2:])], f"barrier=fence {tags}"
    )
    grid_map = town.load_map()
    assert town.is_blocked(grid_map, 50, 50) == filled
    assert town.is_blocked(grid_map, 50, 20) or town.is_blocked(grid_map, 50, 19)
