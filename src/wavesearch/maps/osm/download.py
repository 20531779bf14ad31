"""Downloading a place or a bbox from the servers in `osmnx.settings`.

The requests are sent from here, because osmnx retries without limit, accepts a timed-out response
as complete, and patches the DNS resolver of the whole process.
"""

from __future__ import annotations

import json
from http import HTTPStatus
from pathlib import Path
from time import sleep
from typing import Any

import requests
from osmnx import settings
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from wavesearch.errors import MapError
from wavesearch.files import compute_digest, get_cached_file
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.grid import RasterGrid
from wavesearch.maps.osm.overpass import write_extract

MAX_ATTEMPTS = 4
_RETRY_STATUSES = (429, 502, 503, 504)
_RETRY_DELAY_S = 5.0  # doubles with each attempt
_RATE_LIMIT_DELAY_S = 30.0  # the pause that the OpenStreetMap wiki asks for after HTTP 429
_MAX_RETRY_AFTER_S = 300.0  # a server that asks for a longer pause is not tried again
_GEOCODER_INTERVAL_S = 1.0  # Nominatim allows one request a second
_GEOCODER_RESULT_LIMIT = 50
_USER_AGENT = "wavesearch (a research tool for learned path search)"


def download_extract(place: str | None, bbox: BoundingBox | None, cell_m: float) -> Path:
    """Return the path of the cached extract of `bbox`, or else of the bbox around `place`."""
    bbox = bbox or _geocode_place(str(place))
    RasterGrid.from_bbox(bbox, cell_m)  # rejects a bbox that is too large, before any request
    query, url = _format_query(bbox, settings.requests_timeout), settings.overpass_url.rstrip("/")

    def fetch_extract(path: Path) -> None:
        response = _request_json("POST", f"{url}/interpreter", data={"data": query})
        write_extract(response, f"The download of {bbox}", path, bbox)

    return get_cached_file("downloads", f"{compute_digest(url, query)}.osm.pbf", fetch_extract)


def _format_query(bbox: BoundingBox, timeout_s: float) -> str:
    # Elements of any tags show which land is mapped. Route and boundary relations are left out,
    # since their members can span a country.
    area = f"({bbox.south:.7f},{bbox.west:.7f},{bbox.north:.7f},{bbox.east:.7f})"
    elements = f'node{area};way{area};relation["type"="multipolygon"]{area};'
    return f"[out:json][timeout:{timeout_s:.0f}];({elements});(._;>;);out;"


def _geocode_place(place: str) -> BoundingBox:
    """Return the bbox of the first search result for `place` that is a polygon."""
    url = settings.nominatim_url

    def fetch_bbox(path: Path) -> None:
        parameters = {
            "q": place,
            "format": "json",
            "limit": _GEOCODER_RESULT_LIMIT,
            "polygon_geojson": 1,
            "polygon_threshold": 0.001,  # only the geometry's type is used, so it is simplified
            "key": settings.nominatim_key,  # requests omits None
        }
        sleep(_GEOCODER_INTERVAL_S)  # before every request, so it also holds across commands
        results = _request_json("GET", f"{url.rstrip('/')}/search", params=parameters)
        try:
            polygons = [result for result in results if _is_polygon(result)]
            south, north, west, east = polygons[0]["boundingbox"]
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise MapError(
                f"The geocoder knows no place {place!r} that has an outline. Name a district or "
                "a town, with its country, or give a bbox."
            ) from error
        path.write_text(json.dumps(BoundingBox.parse((west, south, east, north))))

    path = get_cached_file("downloads", f"{compute_digest(url, place, 'polygon')}.json", fetch_bbox)
    return BoundingBox(*json.loads(path.read_text()))


def _is_polygon(result: dict[str, Any]) -> bool:
    if "geojson" in result:
        return result["geojson"]["type"] in ("Polygon", "MultiPolygon")
    return result.get("osm_type") != "node"  # not every server returns geometry


def _request_json(method: str, url: str, **arguments: Any) -> Any:
    """Return the JSON response, after at most MAX_ATTEMPTS requests to a busy server."""
    try:
        for attempt in range(MAX_ATTEMPTS):
            response = requests.request(
                method,
                url,
                headers={"User-Agent": _USER_AGENT},
                timeout=(15, settings.requests_timeout + 15),
                **arguments,
                **settings.requests_kwargs,
            )
            if response.status_code not in _RETRY_STATUSES or attempt == MAX_ATTEMPTS - 1:
                break
            if (delay_s := _get_retry_delay_s(response, attempt)) > _MAX_RETRY_AFTER_S:
                break
            sleep(delay_s)
        if response.ok:
            return response.json()
        cause = f"HTTP {response.status_code} {response.reason}"
    except requests.RequestException as error:
        cause = _describe_error(error)
    # The exception is not chained: its text holds the URL's query, and so the API key.
    raise MapError(
        f"The download from {url} failed: {cause}. Try again later, or load an extract that you "
        "have saved."
    )


def _get_retry_delay_s(response: requests.Response, attempt: int) -> float:
    is_rate_limited = response.status_code == HTTPStatus.TOO_MANY_REQUESTS
    delay_s = _RATE_LIMIT_DELAY_S if is_rate_limited else _RETRY_DELAY_S * 2.0**attempt
    try:
        return max(delay_s, Retry().parse_retry_after(response.headers.get("Retry-After", "0")))
    except InvalidHeader:
        return delay_s


def _describe_error(error: BaseException) -> str:
    """Return the root cause, such as "Connection refused", without requests' wrappers."""
    if isinstance(error, requests.JSONDecodeError):
        return "its response is not JSON"
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or type(error).__name__
