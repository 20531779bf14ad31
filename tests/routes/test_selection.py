import pytest

from wavesearch.errors import InputError
from wavesearch.routes.selection import select_route_set

HOUSE_DIGEST, THIN_DIGEST = "43fab3da0407239a9f88", "d0ced23facfe3010b2bd"
WATER_MAP = "type octile\nheight 2\nwidth 4\nmap\n...T\nWWW.\n"
LAND_SCENARIO, WATER_SCENARIO = "0 water.map 4 2 0 0 2 0 2", "0 water.map 4 2 0 1 2 1 2"


@pytest.mark.parametrize(
    ("district", "options", "fingerprint", "source_digest"),
    [
        ("maze-house-dev", {}, "52d6107a04230e8d", HOUSE_DIGEST),
        ("maze-house-dev", {"pairs": "100-300"}, "707129a8c835d66b", HOUSE_DIGEST),
        ("maze-house-dev", {"pairs": "anywhere"}, "c394c42955e91339", HOUSE_DIGEST),
        (
            "maze-thin-dev",
            {"split": "train", "window": 96, "n": 30},
            "929d88436fe74458",
            THIN_DIGEST,
        ),
        ("maze-thin-dev", {"pairs": "short", "n": 40}, "270e78693dbb2f70", THIN_DIGEST),
        ("maze-thin-dev", {"pairs": "no-route", "window": 64}, "201f1c8c8dbea9ff", THIN_DIGEST),
        (
            "maze-untrained",
            {"split": "val", "window": 32},
            "12e54f60d8d68c30",
            "3ff5f583afe3a0b8e76a",
        ),
    ],
)
def test_maze_sets_are_those_of_the_first_release(district, options, fingerprint, source_digest):
    """Stored records identify their route set by these two digests."""
    routes = select_route_set(district, **{"n": 6, **options})
    assert routes.fingerprint == fingerprint
    assert (routes.footprint and routes.footprint.source_digest) == source_digest


def load_scenarios(directory, *lines):
    (directory / "water.map").write_text(WATER_MAP)
    (directory / "water.scen").write_text("\n".join(["version 1", *lines]))
    return select_route_set(str(directory / "water.scen"))


def test_scenarios_on_water_are_skipped_and_counted(tmp_path):
    routes = load_scenarios(tmp_path, WATER_SCENARIO, LAND_SCENARIO, WATER_SCENARIO)
    assert routes.name == "water, scenarios (2 on water skipped)"
    assert [(example.length_m, example.listed_m) for example in routes] == [(2, 2)]
    assert load_scenarios(tmp_path, LAND_SCENARIO).name == "water, scenarios"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 water.map 8 4 0 0 7 0 7", "8 wide and 4 high, but water.map is 4 wide and 2 high"),
        ("0 water.map 4 2 0 0 3 0 3", "x = 3, y = 0"),
        ("0 water.map 4 2 -1 1 0 0 3", "x = -1, y = 1"),
        (WATER_SCENARIO, "Every scenario"),
        ("0 other.map 4 2 0 0 2 0 2", "needs the map other.map"),
    ],
)
def test_scenario_that_does_not_fit_its_map_is_rejected(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        load_scenarios(tmp_path, line)


def test_invalid_pairs_option_is_rejected():
    with pytest.raises(InputError, match="no pairs 'long'"):
        select_route_set("maze-thin-dev", "long")
    with pytest.raises(InputError, match="defines its own pairs"):
        select_route_set("division", "short")
