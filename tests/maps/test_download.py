import json
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote_plus

import osmnx
import pytest

import wavesearch as ws
from wavesearch.errors import MapError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.grid import RasterGrid
from wavesearch.maps.osm import download
from wavesearch.maps.osm.download import MAX_ATTEMPTS
from wavesearch.routes.district import load_district
from wavesearch.routes.district_config import DistrictConfig, list_packaged_districts


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.requests.append(unquote_plus(f"{self.path} {body}"))
        responses = self.server.responses
        status, response_body, *headers = responses.pop(0) if len(responses) > 1 else responses[0]
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(
            (
                response_body if isinstance(response_body, str) else json.dumps(response_body)
            ).encode()
        )

    do_GET = do_POST = respond

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.requests, url = [], f"http://127.0.0.1:{mock.server_port}"
        monkeypatch.setattr(osmnx.settings, "overpass_url", f"{url}/api")
        monkeypatch.setattr(osmnx.settings, "nominatim_url", f"{url}/")
        mock.delays_s = []
        monkeypatch.setattr(download, "sleep", mock.delays_s.append)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def house(town):
    corners = [town.to_lonlat(*point) for point in town.create_ring(10, 10, 20, 20)[:4]]
    nodes = [
        {"type": "node", "id": node_id, "lon": lon, "lat": lat}
        for node_id, (lon, lat) in enumerate(corners, 1)
    ]
    way = {"type": "way", "id": 1, "nodes": [1, 2, 3, 4, 1]}
    members = [{"type": "way", "ref": 1, "role": "outer"}]
    tags = {"type": "multipolygon", "building": "yes"}
    return {
        "elements": [{"type": "relation", "id": 1, "members": members, "tags": tags}, way, *nodes]
    }


def test_bbox_is_downloaded_once(server, town, house):
    server.responses = [(429, ""), (200, house)]
    west, south, east, north = bbox = town.to_bbox(0, 0, 100, 100)
    assert town.count_obstacle_cells(ws.load_map(bbox=bbox)) == 100
    assert ws.load_map(bbox=bbox, classes=True).classes["surface"].any()
    assert len(server.requests) == 2
    assert server.requests[1].startswith("/api/interpreter data=")
    assert f"({south:.7f},{west:.7f},{north:.7f},{east:.7f})" in server.requests[1]


def test_place_name_is_sent_to_the_geocoder_only(server, town, house):
    west, south, east, north = map(str, town.to_bbox(0, 0, 100, 100))
    server.responses = [(200, [{"boundingbox": [south, north, west, east]}]), (200, house)]
    for _ in range(2):
        assert town.count_obstacle_cells(ws.load_map(place='Töölö "];out;')) == 100
    assert ['Töölö "];out;' in request for request in server.requests] == [True, False]


@pytest.mark.parametrize("out_geom", [False, True])
def test_saved_json_response_is_loaded(town, house, out_geom):
    relation, way, *nodes = house["elements"]
    lon, lat = town.to_lonlat(50, 50)
    if out_geom:
        way["geometry"], nodes = [*nodes, nodes[0]], []
    distant_node = {"type": "node", "id": 9, "lon": lon, "lat": lat}
    (town.directory / "a.json").write_text(
        json.dumps({"elements": [relation, way, *nodes, distant_node]})
    )
    assert town.count_obstacle_cells(ws.load_map(town.directory / "a.json")) == 100


@pytest.mark.parametrize(
    ("response", "expected_delays_s"),
    [
        ((429, ""), [30, 30, 30]),
        ((429, "", ("Retry-After", "1")), [30, 30, 30]),
        ((429, "", ("Retry-After", "90")), [90, 90, 90]),
        ((429, "", ("Retry-After", "soon")), [30, 30, 30]),
        ((429, "", ("Retry-After", "3600")), []),
        ((504, ""), [5, 10, 20]),
        ((404, ""), []),
    ],
)
def test_delays_between_attempts(server, town, response, expected_delays_s):
    server.responses = [response]
    with pytest.raises(MapError, match=f"HTTP {response[0]}"):
        ws.load_map(bbox=town.to_bbox(0, 0, 100, 100))
    assert server.delays_s == expected_delays_s
    assert len(server.requests) == len(expected_delays_s) + 1


def test_geocoder_takes_the_first_polygon_after_its_interval(server, town, house):
    west, south, east, north = town.to_bbox(0, 0, 100, 100)
    results = [
        {"geojson": {"type": "Point"}, "boundingbox": [1, 1.001, 1, 1.001]},
        {"geojson": {"type": "Polygon"}, "boundingbox": [south, north, west, east]},
    ]
    server.responses = [(200, results), (200, house)]
    assert town.count_obstacle_cells(ws.load_map(place="Töölö")) == 100
    assert server.delays_s == [1]
    assert "key=" not in server.requests[0]


def test_geocoder_key_is_sent_but_never_shown(server, monkeypatch):
    monkeypatch.setattr(osmnx.settings, "nominatim_key", "made-up-key")
    server.responses = [(403, "")]
    with pytest.raises(MapError, match="HTTP 403") as raised:
        ws.load_map(place="Töölö")
    assert "key=made-up-key" in server.requests[0]
    assert "made-up-key" not in "".join(traceback.format_exception_only(raised.value))
    assert raised.value.__context__ is None


def test_unknown_place_raises_map_error(server):
    server.responses = [(200, [])]
    with pytest.raises(MapError, match="knows no place"):
        ws.load_map(place="Nowhere")


def test_oversized_bbox_sends_no_request(server):
    with pytest.raises(MapError, match="size limit"):
        ws.load_map(bbox=(4, 52, 5, 53))
    assert not server.requests


@pytest.mark.parametrize(
    ("status", "response_body", "message", "request_count"),
    [
        (200, {"elements": []}, "no features", 1),
        (200, {"elements": [], "remark": "runtime error: Query timed out"}, "timed out", 1),
        (200, "<html>Busy</html>", "not JSON", 1),
        (200, [1], "not Overpass data", 1),
        (429, "", "429", MAX_ATTEMPTS),
        (504, "", "504", MAX_ATTEMPTS),
    ],
)
def test_a_failed_download_is_not_cached(
    server, town, status, response_body, message, request_count
):
    server.responses = [(status, response_body)]
    with pytest.raises(MapError, match=message):
        ws.load_map(bbox=town.to_bbox(0, 0, 100, 100))
    assert len(server.requests) == request_count
    assert not list((town.directory / "cache/downloads").iterdir())


def test_de_pijp_held_out_regions_lie_in_the_download(server):
    rings = {
        "building": [(4.89, 52.35), (4.891, 52.35), (4.891, 52.351), (4.89, 52.35)],
        "landuse": [(4.88, 52.34), (4.92, 52.34), (4.92, 52.37), (4.88, 52.37), (4.88, 52.34)],
    }
    ways = [
        {
            "type": "way",
            "id": way_id,
            "geometry": [{"lon": lon, "lat": lat} for lon, lat in ring],
            "tags": {key: "yes"},
        }
        for way_id, (key, ring) in enumerate(rings.items(), 1)
    ]
    server.responses = [(200, {"elements": ways})]
    district = load_district("de-pijp")
    assert "(52.3450000,4.8840000,52.3610000,4.9100000)" in server.requests[0]
    covered = district.ground.covered
    assert 0.73 < district.training_mask.sum() / covered.sum() < 0.78
    assert all(
        covered[region.rectangle.region].mean() > 0.85 for region in district.footprint.held_out
    )


def test_zuid_centrum_holds_out_none_of_de_pijp():
    town, pijp = (
        DistrictConfig.from_file(list_packaged_districts()[n]) for n in ("zuid-centrum", "de-pijp")
    )
    grid, inner = (RasterGrid.from_bbox(BoundingBox(*config.bbox), 1) for config in (town, pijp))
    top, left = grid.origin.north - inner.origin.north, inner.origin.west - grid.origin.west
    for region in town.held_out:
        assert (
            region.rectangle.count_overlap(CellRectangle(0, 0, *grid.shape))
            == region.height * region.width
        )
        assert not region.rectangle.count_overlap(CellRectangle(int(top), int(left), *inner.shape))


def test_refused_connection_names_its_cause(server, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(
            osmnx.settings, "nominatim_url", f"http://127.0.0.1:{closed.getsockname()[1]}"
        )
        with pytest.raises(MapError, match=r"failed: Connection refused\. Try again"):
            ws.load_map(place="Nowhere")
