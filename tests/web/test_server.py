import base64
import gzip
import io
import json
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpxpy
import httpx
import numpy as np
import pytest
from PIL import Image

from wavesearch.cli import main
from wavesearch.files import get_packaged_path
from wavesearch.render import palette
from wavesearch.search.query import Query
from wavesearch.search.rollout import RolloutOverrides
from wavesearch.search.route import CellState, State, Step
from wavesearch.web.catalog import DEFAULT_PLANNERS, PlannerCatalog
from wavesearch.web.messages import create_redraw_messages, iterate_search_messages
from wavesearch.web.redraw import Wave
from wavesearch.web.scene import Scene, SceneSearch
from wavesearch.web.uploads import sanitize_json

REQUEST = {"map": "own", "planner": "frontier", "start": [24, 8], "goal": [24, 56]}
ENDLESS_REQUEST = REQUEST | {"planner": "endless"}
ACROSS_WALL_REQUEST = REQUEST | {"planner": "exact", "start": [50, 295], "goal": [50, 305]}
RING_STROKE = {"width": 3, "points": [[18, 50], [18, 61], [30, 61], [30, 50], [18, 50]]}
BUILDING = [[7.42, 43.73], [7.4203, 43.73], [7.4203, 43.7302], [7.42, 43.7302], [7.42, 43.73]]


def fetch_messages(client, request):
    response = client.post("api/search", json=request).raise_for_status()
    return [json.loads(line) for line in response.iter_lines()]


def fetch_default_request(client, map_key):
    message = client.get("api/map", params={"key": map_key}).json()
    return {"map": map_key, "start": message["start"], "goal": message["goal"]}


def get_error(response):
    return response.status_code, response.json()["detail"]


def count_active_searches(client):
    return client.get("api/setup").json()["active_search_count"]


def upload_file(client, name, content):
    return client.post("api/upload", params={"name": name}, content=content)


def create_png(height, width, level=255):
    file = io.BytesIO()
    Image.new("L", (width, height), level).save(file, "PNG")
    return file.getvalue()


def create_geojson(ring, **members):
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    return json.dumps({"type": "FeatureCollection", "features": [feature], **members})


def decode_array(text, dtype="<u4"):
    return np.frombuffer(base64.b64decode(text), dtype)


def replay_passes(client, planners, grid_map, name):
    """Yield each pass message with the cell codes after it, and the library's Step."""
    _, *messages, _ = fetch_messages(client, REQUEST | {"planner": name})
    steps = planners.get_planner(name).trace(grid_map, REQUEST["start"], REQUEST["goal"])
    codes = np.zeros(grid_map.shape, np.uint8)
    for message, step in zip(messages, steps, strict=True):
        starts, lengths = decode_array(message["run_starts"]), decode_array(message["run_lengths"])
        xor_masks = decode_array(message["xor_masks"], np.uint8)
        for start, length, xor_mask in zip(starts, lengths, xor_masks, strict=True):
            codes.flat[start : start + length] ^= xor_mask
        assert (message["number"], message["state"]) == (step.number, step.state)
        yield message, codes, step


def test_stream_encodes_parents_and_active_patches(client, planners, open_map):
    for message, codes, step in replay_passes(client, planners, open_map, "frontier"):
        assert (codes & 7 == step.pad).all()
        has_parent = step.pad > 0
        has_parent[*REQUEST["start"]] = False
        assert (codes >> 3 == (step.parents + 1) * has_parent).all()
        assert (decode_array(message["active_patches"]) == step.awake @ (64, 1)).all()


def test_stream_encodes_depth_bands_and_the_cursor(client, planners, open_map):
    seen_bands, has_cursor = set(), False
    for _, codes, step in replay_passes(client, planners, open_map, "dense"):
        is_drawn = np.isin(step.pad, [CellState.PATH, CellState.CURSOR])
        is_band = ~is_drawn & ~open_map.blocked
        assert (codes & 7 == step.pad * (is_drawn | is_band)).all()
        assert (codes >> 3 == palette.get_depth_indices(step.depth) * is_band).all()
        seen_bands.update((codes >> 3).flat)
        has_cursor |= CellState.CURSOR in step.pad
    assert has_cursor
    assert len(seen_bands) > 2


def test_failed_rollout_is_not_replaced_by_the_exact_path(planners, open_map):
    planner = planners.get_planner("frontier").with_overrides(
        lambda _: RolloutOverrides(max_passes=3)
    )
    scene = Scene(open_map, (24, 8), (24, 56))
    *_, end = iterate_search_messages(scene, planner, SceneSearch(scene, planner).iterate_events())
    assert (end["status"], end["path"], len(end["exact_path"])) == ("failed", [], 49)
    assert end["outcome"]["headline"].startswith("✗ Not solved: the network did not say DONE")


def test_redrawn_route_follows_the_networks_moves_and_is_saved_as_shown(client, planners, open_map):
    request = REQUEST | {"planner": "latent"}
    fetch_messages(client, request)
    moved_request = request | {"start": [34, 30], "wave_start": request["start"]}
    redraw, _, end = fetch_messages(client, moved_request)
    planner = planners.get_planner("latent")
    *_, last_step = planner.trace(open_map, request["start"], request["goal"])
    drawing = planner.model.follow_moves(
        Query(open_map, (34, 30), (24, 56)), last_step.moves
    ).drawing
    assert (redraw["start"], end["path"][0]) == ([34, 30], [34, 30])
    assert drawing[*np.transpose(end["path"])].all()
    (feature,) = client.post("api/download/geojson", json=moved_request).json()["features"]
    assert feature["properties"]["cost"] == end["cost"]
    assert feature["properties"]["verdict"] == end["outcome"]["headline"][2:]
    assert client.post("api/download/gif", json=moved_request).status_code == 200
    for change in {"goal": [24, 50]}, {"strokes": [RING_STROKE]}:
        assert fetch_messages(client, moved_request | change)[0]["type"] == "begin"


def test_redrawn_route_along_wrong_moves_is_not_solved(planners, open_map):
    wave_states = np.full(open_map.shape, CellState.CLOSED, np.uint8)
    step = Step(5, State.BACK, wave_states, moves=np.zeros(open_map.shape, np.uint8))  # all north
    scene = Scene(open_map, (24, 8), (24, 56))
    *_, end = create_redraw_messages(
        scene, planners.get_planner("latent"), Wave(scene.bounds, step)
    )
    assert (end["status"], end["outcome"]["is_solved"]) == ("failed", False)


def test_concurrent_clients_get_their_own_paths(client, planners, open_map):
    requests = [REQUEST | {"goal": [10 + 3 * index, 56]} for index in range(10)]
    with ThreadPoolExecutor(10) as pool:
        results = list(pool.map(lambda request: fetch_messages(client, request)[-1], requests))
    for request, result in zip(requests, results, strict=True):
        route = planners.get_planner("frontier").route(open_map, request["start"], request["goal"])
        assert result["path"] == route.pixels.tolist()


@pytest.mark.parametrize("planner", DEFAULT_PLANNERS)
def test_default_planners_solve_the_opening_route(client, planner):
    request = fetch_default_request(client, "monaco-walk") | {"planner": planner}
    begin, *_, end = fetch_messages(client, request)
    assert (begin["is_cropped"], end["rollout_index"]) == (True, 0)
    assert (end["status"], end["outcome"]["is_solved"]) == ("found", True)
    for path in end["path"], end["exact_path"]:
        assert [path[0], path[-1]] == [request["start"], request["goal"]]


def test_search_area_expands_until_the_endpoints_are_connected(start_server, divided_map):
    end = fetch_messages(start_server(divided_map), ACROSS_WALL_REQUEST)[-1]
    assert (end["status"], end["outcome"]["is_solved"]) == ("found", True)
    assert max(row for row, _ in end["path"]) >= 900


@pytest.mark.parametrize("path", ["search", "download/gif", "download/html", "download/gpx"])
def test_search_area_limit_is_reported_in_place_of_no_route(start_server, divided_map, path):
    client = start_server(divided_map, max_search_cells=300_000)
    status, detail = get_error(client.post(f"api/{path}", json=ACROSS_WALL_REQUEST))
    assert status == 400
    assert "limit of 300,000 cells, and a route may lie beyond it" in detail


def test_listed_maps_need_no_download_and_the_small_ones_open(client):
    titles = client.get("api/setup").json()["maps"]
    assert "de-pijp" not in titles.pop("Districts")
    for key in [key for group in titles.values() for key in group]:
        request = fetch_default_request(client, key) | {"planner": "exact"}
        assert fetch_messages(client, request)[-1]["status"] == "found"


def test_geojson_and_gpx_hold_the_route_and_the_attribution(client, open_map):
    collection = client.post("api/download/geojson", json=REQUEST).json()
    line = collection["features"][0]["geometry"]["coordinates"]
    assert [open_map.to_pixel(*line[0]), open_map.to_pixel(*line[-1])] == [(24, 8), (24, 56)]
    gpx = gpxpy.parse(client.post("api/download/gpx", json=REQUEST).text)
    assert [[point.longitude, point.latitude] for point in gpx.walk(only_points=True)] == line
    assert collection["attribution"] == gpx.description == open_map.credit


@pytest.mark.parametrize(
    ("path", "change", "expected_text"),
    [
        ("search", {"planner": str(get_packaged_path("runs/frontier"))}, "has no planner"),
        ("search", {"planner": "someone/frontier"}, "has no planner"),
        ("search", {"prefer": "runs/footways"}, "has no price model"),
        ("channel/0", {}, "no hidden channel 0"),
        ("channel/16", {"planner": "latent"}, "no hidden channel 16"),
        ("download/gif", {"wave_start": [24, 9]}, "No wave from wave_start"),
        ("search", {"goal": [48, 3]}, "outside the map"),
        ("search", {"goal": [0, 48]}, "The goal is"),
        ("search", {"goal": "here"}, "The search request: goal"),
        ("search", {"strokes": [{"width": 999, "points": [[1, 1]]}]}, "width"),
        ("search", {"strokes": [{"width": 1, "points": [[1, 1]] * 4001}]}, "4,000 points"),
        ("download/pdf", {}, "no download format 'pdf'"),
        ("download/gpx", {"map": "blank"}, "no georeference"),
        ("download/geojson", {"strokes": [RING_STROKE]}, "No route exists"),
        ("download/geojson", {"planner": "flooding"}, "The planner failed"),
    ],
)
def test_invalid_request_is_rejected_with_its_cause(client, path, change, expected_text):
    status, detail = get_error(client.post(f"api/{path}", json=REQUEST | change))
    assert status == 400
    assert expected_text in detail


def test_downloaded_gif_colours_only_painted_walls(start_server, divided_map):
    client = start_server(divided_map)

    def count_painted_pixels(strokes):
        response = client.post("api/download/gif", json=ACROSS_WALL_REQUEST | {"strokes": strokes})
        with Image.open(io.BytesIO(response.raise_for_status().content)) as gif:
            is_painted = (np.array(gif.convert("RGB")) == palette.PAINTED_WALL).all(axis=2)
        return is_painted[:-48].sum(), is_painted[-48:].any()  # in the map, and in the legend

    in_corridor = {"width": 1, "points": [[400, 292], [439, 292]]}
    on_building = {"width": 1, "points": [[400, 200], [439, 200]]}
    assert count_painted_pixels([on_building]) == (0, False)
    assert count_painted_pixels([in_corridor]) == (20, True)  # 40 cells, at two cells per pixel


@pytest.mark.parametrize("key", ["de-pijp", str(get_packaged_path("data/extracts/monaco.osm.pbf"))])
def test_unlisted_map_is_not_found(client, key):
    assert client.post("api/search", json=REQUEST | {"map": key}).status_code == 404


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "elsewhere.test"}, 403),
        ({"Host": "localhost.elsewhere.test:8000"}, 403),
        ({"Origin": "http://elsewhere.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:9000"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_foreign_host_or_origin_is_rejected(client, headers, expected_status):
    assert client.get("", headers=headers).status_code == expected_status
    request = REQUEST | {"planner": "exact"}
    assert client.post("api/search", json=request, headers=headers).status_code == expected_status


def test_closing_a_stream_stops_its_rollout_and_frees_its_slot(start_server, planners, wait_until):
    client = start_server(max_searches=1, max_passes=10**9, timeout_s=10**9)
    with client.stream("POST", "api/search", json=ENDLESS_REQUEST):
        status, detail = get_error(client.post("api/search", json=REQUEST))
        assert (status, "at most 1 searches" in detail) == (429, True)
    wait_until(lambda: count_active_searches(client) == 0)
    pass_count = planners.endless_model.pass_count
    assert fetch_messages(client, REQUEST)[-1]["status"] == "found"
    assert planners.endless_model.pass_count == pass_count


def test_concurrent_searches_share_a_cell_limit(start_server, wait_until):
    client = start_server(max_concurrent_cells=1, max_passes=10**9, timeout_s=10**9)
    with client.stream("POST", "api/search", json=ENDLESS_REQUEST):
        assert "at most 1 cells" in get_error(client.post("api/search", json=REQUEST))[1]
    wait_until(lambda: count_active_searches(client) == 0)
    assert fetch_messages(client, REQUEST)[-1]["status"] == "found"


def test_abandoned_download_stops_its_rollout(client, planners, wait_until):
    model, timeout = planners.endless_model, httpx.Timeout(None, read=0.3)
    initial_count = model.pass_count
    with pytest.raises(httpx.ReadTimeout):
        client.post("api/download/gif", json=ENDLESS_REQUEST, timeout=timeout)
    wait_until(lambda: model.pass_count > initial_count and count_active_searches(client) == 0)


@pytest.mark.parametrize(("limit", "pass_count"), [({"max_passes": 5}, 5), ({"timeout_s": -1}, 1)])
def test_rollout_is_stopped_at_its_limit(start_server, limit, pass_count):
    _, *passes, last_message = fetch_messages(start_server(**limit), ENDLESS_REQUEST)
    assert (len(passes), last_message["type"]) == (pass_count, "error")


def test_endpoint_distance_and_request_size_are_limited(start_server):
    client = start_server(max_endpoint_distance=47, max_request_bytes=100)
    assert "48 cells apart" in get_error(client.post("api/search", json=REQUEST))[1]
    assert client.post("api/search", json=REQUEST | {"strokes": [RING_STROKE]}).status_code == 413
    assert "as JSON" in get_error(client.post("api/search", content=b"{"))[1]


def test_uploads_are_searchable_until_evicted(start_server):
    client = start_server(max_stored_uploads=1)
    png_key = upload_file(client, "plan.PNG", create_png(30, 60)).json()["key"]
    request = REQUEST | {"map": png_key, "planner": "exact"}
    assert fetch_messages(client, request)[-1]["length_m"] == 48
    (caveat,) = client.get("api/map", params={"key": png_key}).json()["caveats"]
    assert "invert the image" in caveat
    geojson_key = upload_file(client, "house.geojson", create_geojson(BUILDING)).json()["key"]
    request = fetch_default_request(client, geojson_key) | {"planner": "exact"}
    assert fetch_messages(client, request)[-1]["track_error"] == ""
    assert client.get("api/map", params={"key": png_key}).status_code == 404


def test_invalid_upload_is_rejected_with_its_name_and_cause(start_server):
    client = start_server(
        max_upload_bytes=5000, max_decompressed_bytes=10_000, max_map_cells=10_000
    )
    large_building = [*BUILDING[:2], [7.43, 43.74], BUILDING[0]]
    for name, content, expected_text in [
        ("town.osm", bytes(5001), "exceeds the limit of 0.005 MB"),
        ("town.osm.gz", gzip.compress(bytes(10_001)), "town.osm.gz decompresses to more"),
        ("town.png", create_png(101, 100), "101 × 100 cells"),
        ("town.png", create_png(9, 9, level=0), "town.png has no free cells. Black pixels block"),
        ("town.geojson", create_geojson(large_building), "at most 10,000"),
        ("town.pbf", b"", "town.pbf is empty"),
        ("town.png", b"not an image", "Cannot read town.png"),
        ("../maps/town.png", b"not an image", "Cannot read _._maps_town.png"),
        ("town.osm.pbf", b"not a map", "town.osm.pbf"),
        ("town.geojson", b"<OGRVRTDataSource/>", "Cannot read town.geojson as JSON"),
        ("town.json", b'{"type": "Topology"}', "neither GeoJSON"),
        ("town.toml", b"format = 1", "cannot open town.toml"),
    ]:
        assert expected_text in get_error(upload_file(client, name, content))[1]


def test_upload_error_names_no_server_path_and_no_option_of_the_library(client):
    grey_image, heights = io.BytesIO(), io.BytesIO()
    Image.fromarray(np.uint8([[0, 128, 255]]).repeat(30, 0).repeat(30, 1)).save(grey_image, "PNG")
    np.save(heights, np.arange(16.0).reshape(4, 4))
    ring_m = [[372_000, 4_843_000], [372_020, 4_843_000], [372_020, 4_843_020]]
    for name, content, expected_text in [
        ("town.map", b"no header", "town.map is not a Moving AI map"),
        ("town.pbf", b"", "town.pbf is empty"),
        ("town.tif", b"not an image", "Cannot read town.tif"),
        ("town.osm.pbf", b"not a map", "Cannot read town.osm.pbf"),
        ("town.png", grey_image.getvalue(), "one value for obstacles"),
        ("town.npy", heights.getvalue(), "one value for obstacles"),
        ("town.geojson", create_geojson([*ring_m, ring_m[0]]), "with its coordinate system"),
    ]:
        _, detail = get_error(upload_file(client, name, content))
        assert expected_text in detail
        assert not re.search(r"/town|\bcrs\b|YAML|Map\.|`", detail)


def test_uploaded_json_keeps_an_epsg_code_and_drops_references_to_files(client):
    epsg_crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32632"}}
    ring_m = [[372_000, 4_843_000], [372_020, 4_843_000], [372_020, 4_843_020]]
    content = create_geojson([*ring_m, ring_m[0]], crs=epsg_crs)
    assert upload_file(client, "a.geojson", content).status_code == 200
    for crs in (
        {"type": "link", "properties": {"href": "own.prj"}},
        {"type": "name", "properties": {"name": "own.prj"}},
    ):
        content = create_geojson(BUILDING, crs=crs, source="own.shp").encode()
        assert json.loads(sanitize_json("a.geojson", content)) == json.loads(
            create_geojson(BUILDING)
        )


def test_catalog_lists_the_planner_runs_that_exist_at_construction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(get_packaged_path("runs/frontier"), "runs/custom")
    shutil.copytree(get_packaged_path("runs/walkers/tiny"), "runs/walker")
    Path("runs/unfinished").mkdir()
    catalog = PlannerCatalog()
    shutil.copytree("runs/custom", "runs/later")
    assert catalog.names[:2] == ["frontier", "dense"]
    assert {"exact", "custom"} <= set(catalog.names)
    for name in ("later", "unfinished", "walker"):
        with pytest.raises(ValueError, match="has no planner"):
            catalog.get_planner(name)


def capture_command_error(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    return capsys.readouterr().err


def test_serve_reports_a_missing_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install -e ".[web]"' in capture_command_error(capsys, "serve")


def test_serve_reports_a_port_in_use(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = f"serve --port {listener.getsockname()[1]}"
        assert "another --port" in capture_command_error(capsys, arguments)


def test_serve_passes_blocks_to_the_png_reader(capsys, tmp_path):
    path = tmp_path / "white.png"
    path.write_bytes(create_png(9, 9))
    assert "no free" in capture_command_error(capsys, f"serve {path} --blocks white --port 0")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("serve missing.png --port 0", "does not exist"),
        ("serve monaco --bbox 7,43,8,44 --port 0", "in its TOML file"),
        ("serve --obstacles walk", "Name one"),
        ("gif exact --out a.html --scale 2", "--scale"),
    ],
)
def test_invalid_arguments_are_rejected(capsys, arguments, expected_text):
    assert expected_text in capture_command_error(capsys, arguments)
