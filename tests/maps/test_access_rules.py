"""Access tags, barrier nodes and corridors, on a town of 100 × 100 m."""

import math

import pytest

RESTRICTED = ["no", "private", "military", "emergency", "delivery", "permit", "private;delivery"]
PUBLIC = ["yes", "designated", "permissive", "destination", "customers", "delivery;customers"]
SOUTH_NORTH = [(50, 20), (50, 50), (50, 80)]
LOCKED_GATE = "barrier=gate locked=yes"


def can_cross(town, **options):
    return town.find_route(town.load_map(**options), (50, 5), (50, 95)).status == "found"


def add_alley(town, node_tags, way_tags="highway=footway", *, width_m=3, node_y=50, degrees=0):
    """Add two buildings from y = 40 to 60, and a way between them, rotated about the centre."""
    sine, cosine = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))

    def rotate_point(x, y):
        return 50.3 + x * cosine - (y - 50) * sine, 50.2 + x * sine + (y - 50) * cosine

    for west, east in ((-150, -width_m / 2), (width_m / 2, 150)):
        ring = town.create_ring(west, 40, east, 60)
        town.add_way([rotate_point(*point) for point in ring], "building=yes")
    town.add_node(*rotate_point(0, node_y), node_tags)
    town.add_way([rotate_point(0, y) for y in (30, node_y, 70)], way_tags)


@pytest.mark.parametrize("value", [*RESTRICTED, *PUBLIC])
@pytest.mark.parametrize("tags", ["access={}", "access=private foot={}", "access=yes foot={}"])
def test_access_value_applies_to_ways_and_gates(town, tags, value):
    town.add_area(-20, 30, 120, 35, "natural=water")
    town.add_way([(50, 25), (50, 40)], f"highway=service bridge=yes {tags.format(value)}")
    town.add_node(50, 70, f"barrier=gate {tags.format(value)}")
    town.add_way([(-20, 70), (50, 70), (120, 70)], "barrier=fence")
    grid_map = town.load_map()
    for goal in ((50, 5), (50, 95)):
        assert (town.find_route(grid_map, (50, 50), goal).status == "found") == (value in PUBLIC)


@pytest.mark.parametrize("obstacle", ["alley", "fence", "river"])
@pytest.mark.parametrize(
    ("tags", "blocks"),
    [
        (LOCKED_GATE, True),
        ("barrier=yes access=no", True),
        ("barrier=door locked=yes", True),
        ("barrier=bollard foot=no", True),
        ("barrier=fence", True),
        ("barrier=wall", True),
        ("barrier=hedge", True),
        ("barrier=gate", False),
        ("barrier=yes", False),
        ("barrier=bollard locked=yes", False),
        ("barrier=bollard access=no foot=yes", False),
        ("barrier=fence foot=yes", False),
        ("barrier=wall entrance=yes", False),
    ],
)
def test_barrier_node_blocks_its_way_by_tags(town, obstacle, tags, blocks):
    if obstacle == "alley":
        add_alley(town, tags)
    else:
        town.add_node(50, 50, tags)
    if obstacle == "fence":
        town.add_way([(-20, 50), (50, 50), (120, 50)], "barrier=fence")
        town.add_way(SOUTH_NORTH, "highway=path")
    if obstacle == "river":
        town.add_area(-20, 40, 120, 60, "natural=water")
        town.add_way(SOUTH_NORTH, "highway=path bridge=yes")
    assert can_cross(town) != blocks


@pytest.mark.parametrize("cell_m", [0.5, 1, 3])
@pytest.mark.parametrize("degrees", [0, 17, -28])
@pytest.mark.parametrize("node_y", [40, 47])
@pytest.mark.parametrize(
    ("way_tags", "width_m"),
    [
        ("highway=footway", 0.8),
        ("highway=footway", 5.5),
        ("highway=service access=private", 3),
        ("highway=service width=10", 10),
    ],
)
def test_locked_gate_closes_an_alley(town, way_tags, width_m, node_y, degrees, cell_m):
    add_alley(town, LOCKED_GATE, way_tags, width_m=width_m, node_y=node_y, degrees=degrees)
    assert not can_cross(town, cell_m=cell_m)


def test_locked_gate_blocks_only_the_width_of_its_way(town):
    add_alley(town, LOCKED_GATE, width_m=10)
    assert can_cross(town)
    assert town.is_blocked(town.load_map(), 51, 50)


@pytest.mark.parametrize("structure", ["tunnel=yes", "bridge=yes"])
def test_gate_on_another_level_does_not_block_the_ground(town, structure):
    add_alley(town, LOCKED_GATE, f"highway=service {structure}")
    assert can_cross(town)


def test_locked_gate_does_not_cut_a_parallel_public_way(town):
    add_alley(town, LOCKED_GATE, "highway=service access=private", width_m=5)
    town.add_way([(52, 30), (52, 70)], "highway=footway")
    assert can_cross(town)


def test_private_entrance_adds_no_obstacle_to_its_facade(town):
    town.add_node(50, 40, "entrance=yes access=private")
    town.add_way([(40, 40), (50, 40), (60, 40), (60, 60), (40, 60), (40, 40)], "building=yes")
    town.add_way([(35, 20), (50, 40)], "highway=footway")
    assert town.count_obstacle_cells(town.load_map()) == 400


@pytest.mark.parametrize(("tags", "blocks"), [(LOCKED_GATE, True), ("barrier=gate", False)])
def test_gate_mapped_as_a_line_blocks_a_public_way_if_locked(town, tags, blocks):
    town.add_way([(-20, 50), (48, 50)], "barrier=wall")
    town.add_way([(48, 50), (50, 50), (52, 50)], tags)
    town.add_way([(52, 50), (120, 50)], "barrier=wall")
    town.add_way(SOUTH_NORTH, "highway=footway")
    assert can_cross(town) != blocks


@pytest.mark.parametrize(
    ("tags", "opens"),
    [
        ("foot=yes", True),
        ("foot=customers level=0 indoor=yes", True),
        ("foot=permissive level=0;1 layer=1", True),
        ("level=0", False),
        ("foot=private", False),
        ("foot=yes level=1", False),
        ("foot=yes level=-1", False),
        ("foot=yes tunnel=yes", False),
        ("foot=yes bridge=yes", False),
    ],
)
def test_public_ground_floor_corridor_opens_its_building(town, tags, opens):
    town.add_area(-20, 40, 120, 60)
    town.add_way([(50, 40), (50, 50)], f"highway=corridor {tags}")
    town.add_way([(50, 50), (60, 60)], f"highway=corridor {tags}")
    assert can_cross(town) == opens


@pytest.mark.parametrize("tags", ["natural=water water=canal", "waterway=riverbank"])
@pytest.mark.parametrize("bridge", ["aqueduct", "yes"])
def test_aqueduct_area_does_not_block(town, tags, bridge):
    town.add_area(-20, 40, 120, 60, f"{tags} bridge={bridge}")
    assert can_cross(town)


def test_aqueduct_without_a_path_does_not_open_the_river_below(town):
    town.add_area(-20, 40, 120, 60, "natural=water")
    town.add_area(45, 35, 55, 65, "man_made=bridge")
    town.add_way([(50, 35), (50, 65)], "waterway=canal bridge=aqueduct")
    assert not can_cross(town)


@pytest.mark.parametrize("obstacles", ["walk", "buildings"])
def test_file_with_tags_only_on_a_relation_loads(town, obstacles):
    ring_id = town.add_area(10, 10, 90, 90, "")
    with pytest.raises(ValueError, match="no features"):
        town.load_map(obstacles=obstacles)
    town.add_multipolygon([ring_id], "leisure=park")
    assert can_cross(town, obstacles=obstacles)
