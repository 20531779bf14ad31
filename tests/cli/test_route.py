import csv
import json

import gpxpy
import pytest
from PIL import Image

from wavesearch.cli import main
from wavesearch.files import get_packaged_path
from wavesearch.routes.district import load_district
from wavesearch.search.planner import ExactPlanner

HELSINKI = get_packaged_path("data/extracts/helsinki.osm.pbf")
START, GOAL, IN_CATHEDRAL = "60.1695,24.9522", "60.1676,24.9500", "60.1704,24.9522"


@pytest.fixture
def run_route(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "yard.map").write_text("type octile\nheight 3\nwidth 5\nmap\n.@.@.\n.@.@.\n...@.\n")

    def run_command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["route", "--planner", "exact", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run_command


def test_route_writes_every_output_format(run_route, tmp_path):
    outputs = ["--out", "a.geojson", "--out", "a.gpx", "--out", "a.png", "--gif", "a.gif"]
    exit_code, stdout, _ = run_route(HELSINKI, "--from", START, "--to", GOAL, "--json", *outputs)
    result = json.loads(stdout)
    assert (exit_code, result["status"]) == (0, "found")
    assert 240 < result["length_m"] < 400
    (feature,) = json.loads((tmp_path / "a.geojson").read_text(encoding="utf-8"))["features"]
    line = feature["geometry"]["coordinates"]
    assert line[0] == pytest.approx([24.9522, 60.1695], abs=6e-5)
    track = gpxpy.parse((tmp_path / "a.gpx").read_text(encoding="utf-8"))
    assert track.length_2d() == pytest.approx(result["length_m"], rel=0.1)
    for name in ("png", "gif"):
        with Image.open(tmp_path / f"a.{name}") as image:
            assert image.format == name.upper()


def test_prefer_quiet_adds_noise_price(run_route):
    plain, quiet = (
        json.loads(run_route(HELSINKI, "--from", START, "--to", GOAL, "--json", *options)[1])[
            "cost"
        ]
        for options in ([], ["--prefer", "quiet"])
    )
    assert quiet > 1.2 * plain


def test_planner_without_prices_is_rejected_where_prices_are_requested(run_route, tmp_path):
    (tmp_path / "roads.geojson").write_text(
        '{"type": "LineString", "coordinates": [[24.95, 60.168], [24.951, 60.169]]}'
    )
    (tmp_path / "priced.toml").write_text(
        f"format = 1\nsource = '{HELSINKI}'\nbbox = [24.949, 60.167, 24.953, 60.17]\n"
        'layers = [{ source = "roads.geojson", role = "price", value = 4, width_m = 6 }]'
    )
    load_district("priced.toml").save(tmp_path / "built")
    for arguments in ([HELSINKI, "--prefer", "quiet"], ["priced.toml"], ["built"]):
        exit_code, _, stderr = run_route(
            *arguments, "--from", START, "--to", GOAL, "--planner", "straight"
        )
        assert (exit_code, "--planner frontier" in stderr) == (2, True)


def test_output_does_not_replace_a_file_that_the_map_refers_to(run_route, tmp_path):
    Image.new("L", (5, 3), 254).save("lab.png")
    (tmp_path / "lab.yaml").write_text(
        "image: lab.png\nresolution: 1\nnegate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196"
    )
    load_district("yard.map").save(tmp_path / "built")
    for source, output in (("lab.yaml", "lab.png"), ("built", "built/district.json")):
        exit_code, _, stderr = run_route(source, "--from", "0,0", "--to", "0,2", "--out", output)
        assert (exit_code, "replace an input" in stderr) == (2, True)


def test_map_without_georeference_takes_cells(run_route):
    assert run_route("yard.map", "--from", "0,0", "--to", "0,2")[:2] == (
        0,
        "found, 6.0 m, 0 passes (exact)\n",
    )
    exit_code, stdout, _ = run_route("yard.map", "--from", "0,0", "--to", "0,4", "--gif", "a.gif")
    assert exit_code == 1
    assert stdout.startswith("no_route")
    assert "input check" in stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((HELSINKI, "--from", "24.9522,60.1695", "--to", GOAL), "Swap"),
        ((HELSINKI, "--from", START, "--to", "61,24.95"), "outside the map"),
        ((HELSINKI, "--from", START, "--to", IN_CATHEDRAL), "inside a building"),
        ((HELSINKI, "--from", START, "--to", "the harbour"), "LAT,LON"),
        ((HELSINKI, "--from", START), "both --from and --to"),
        ((HELSINKI, "--from", START, "--to", GOAL, "--out", "a.kml"), ".gpx"),
        ((HELSINKI, "--from", START, "--to", GOAL, "--out", "no/a.gpx"), "create the directory"),
        ((HELSINKI, "--from", START, "--to", GOAL, "--bbox", "25,60,24,61"), "wrong order"),
        (("absent.osm", "--from", START, "--to", GOAL), "does not exist"),
        (("yard.map", "--from", START, "--to", GOAL), "ROW,COLUMN"),
        (("yard.map", "--from", "0,0", "--to", "0,2", "--out", "a.gpx"), "no georeference"),
        (("yard.map", "--from", "0,0", "--to", "0,2", "--prefer", "quiet"), "no noise plane"),
    ],
)
def test_invalid_input_writes_nothing(run_route, tmp_path, arguments, cause):
    exit_code, stdout, stderr = run_route(*arguments, "--out", "a.png")
    assert (exit_code, stdout) == (2, "")
    assert cause in stderr
    assert [path.name for path in tmp_path.iterdir()] == ["yard.map"]


def test_spreadsheet_table_gives_one_result_per_row(run_route, tmp_path):
    start, goal = (endpoint.replace(",", ";").replace(".", ",") for endpoint in (START, GOAL))
    rows = [
        "Walks;;;;",
        "Name;Start Lat;Start Lon;Goal latitude;Goal longitude",
        f"=1+1;{start};{goal}",
        ";;;;",
        f"Töölö;{start};n/a;24",
        f"far;{start};10;10",
        f"stay;{start};{start}",
    ]
    (tmp_path / "pairs.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    exit_code, *_ = run_route(
        HELSINKI, "--pairs", "pairs.csv", "--out", "a.csv", "--out", "a.geojson"
    )
    results = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert exit_code == 1
    assert [(row["line"], row["Name"], row["status"]) for row in results] == [
        ("3", "'=1+1", "found"),
        ("5", "Töölö", "bad_input"),
        ("6", "far", "bad_input"),
        ("7", "stay", "found"),
    ]
    assert "'n/a'" in results[1]["reason"]
    features = json.loads((tmp_path / "a.geojson").read_text(encoding="utf-8"))["features"]
    assert [bool(feature["geometry"]) for feature in features] == [True, False, False, True]


def test_table_with_one_column_per_endpoint(run_route, tmp_path):
    (tmp_path / "pairs.csv").write_text('from,to,status\n"0,0","0,2",old\n0,0,0,2,old\n')
    first, second = json.loads(run_route("yard.map", "--pairs", "pairs.csv", "--json")[1])
    assert (first["length_m"], first["input_status"]) == (6, "old")
    assert "quotes" in second["reason"]


def test_unmatched_quote_affects_only_its_row(run_route, tmp_path):
    rows = ["name,from_row,from_col,to_row,to_col", '"open,0,0,0,2', '"two\nlines",0,0,1,0']
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    results = json.loads(run_route("yard.map", "--pairs", "pairs.csv", "--json")[1])
    assert [(row["line"], row["length_m"]) for row in results] == [(2, 6), (3, 1)]


def test_table_is_rejected_for_missing_header_or_output_clash(run_route, tmp_path):
    (tmp_path / "pairs.csv").write_text("a,b\n1,2\n")
    assert "from_lat,from_lon" in run_route(HELSINKI, "--pairs", "pairs.csv")[2]
    assert (
        "replace an input" in run_route(HELSINKI, "--pairs", "pairs.csv", "--out", "pairs.csv")[2]
    )


def test_table_is_searched_in_one_batch_and_keeps_order(run_route, tmp_path, monkeypatch):
    batch_sizes, plan_batch = [], ExactPlanner.plan_batch
    monkeypatch.setattr(
        ExactPlanner,
        "plan_batch",
        lambda self, queries: batch_sizes.append(len(queries)) or plan_batch(self, queries),
    )
    (tmp_path / "pairs.csv").write_text("from;to\n0,0;0,2\n0,0;9,9\n0,0;0,4\n0,0;1,0\n")
    results = json.loads(run_route("yard.map", "--pairs", "pairs.csv", "--json")[1])
    assert [row["length_m"] or row["status"] for row in results] == [6, "bad_input", "no_route", 1]
    assert batch_sizes == [2]
