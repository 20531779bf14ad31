"""Writing routes as JSON fields, CSV, GeoJSON, GPX and images."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wavesearch.errors import InputError
from wavesearch.files import write_atomically, write_text
from wavesearch.search.planner import Planner
from wavesearch.search.route import Route, State, Step

VECTOR_SUFFIXES = (".geojson", ".json", ".gpx")
IMAGE_SUFFIXES = (".png", ".gif")


class RouteFeature(NamedTuple):
    properties: Mapping[str, Any]
    line: list[list[float]]  # longitudes and latitudes; empty if no route was found


def create_feature(result: Route | InputError) -> RouteFeature:
    """Return the feature of a route, or of a table row that could not be searched."""
    if isinstance(result, Route):
        return RouteFeature(summarize_route(result), get_lonlat_line(result))
    metrics = dict.fromkeys(["length_m", "cost", "passes"])
    return RouteFeature({"status": "bad_input", **metrics, "reason": str(result), "notes": []}, [])


def summarize_route(route: Route) -> dict[str, Any]:
    """Return the JSON fields of `route`, without its geometry."""
    is_found = route.status == "found"
    return {
        "status": route.status,
        "length_m": round(route.length_m, 2) if is_found else None,
        "cost": round(route.cost, 2) if is_found else None,
        "passes": route.passes,
        "reason": route.reason,
        "notes": list(route.notes),
    }


def get_lonlat_line(route: Route) -> list[list[float]]:
    """Return the polyline in degrees; it is empty without a route or a georeference."""
    grid_map = route.query.grid_map
    if route.status != "found" or grid_map.georeference is None:
        return []
    points = zip(*grid_map.to_lonlat(route.polyline[:, 0], route.polyline[:, 1]), strict=True)
    line = [[round(float(lon), 8), round(float(lat), 8)] for lon, lat in points]
    return line * 2 if len(line) == 1 else line  # a LineString needs two points


def write_route_features(path: Path, features: Sequence[RouteFeature], attribution: str) -> None:
    """Write `features` as CSV, GPX or GeoJSON, by the suffix of `path`."""
    match path.suffix.lower():
        case ".csv":
            text = "\ufeff" + format_csv(features)  # Excel needs the byte order mark to read UTF-8
        case ".gpx":
            text = format_gpx(features, attribution, path.stem)
        case _:
            text = format_geojson(features, attribution)
    write_text(path, text)


def write_route_image(path: Path, route: Route, planner: Planner) -> None:
    """Write `route` as a .png, or the search of `planner` for it as a .gif."""
    from wavesearch.render.frames import render_route
    from wavesearch.render.gif import write_search_gif

    if path.suffix.lower() == ".png":
        with write_atomically(path) as partial:
            render_route(route).save(partial)
    elif route.status == "no_route" and not route.passes:  # the planner did not run
        step = Step(0, State.DONE, route.drawing.view("u1"), route=route)
        write_search_gif(path, *route.query, [step])
    else:
        write_search_gif(path, *route.query, planner.trace(*route.query))


def format_geojson(features: Sequence[RouteFeature], attribution: str) -> str:
    """Return `features` as a GeoJSON FeatureCollection."""
    members = [
        {
            "type": "Feature",
            "properties": {**properties, "notes": " ".join(properties["notes"])},
            "geometry": {"type": "LineString", "coordinates": line} if line else None,
        }
        for properties, line in features
    ]
    collection = {"type": "FeatureCollection", "attribution": attribution, "features": members}
    return json.dumps(collection, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def format_gpx(features: Sequence[RouteFeature], attribution: str, title: str) -> str:
    """Return `features` as GPX tracks, named by their table line or else by `title`."""
    from gpxpy import gpx

    document = gpx.GPX()
    document.creator, document.description = "wavesearch", attribution or None
    for properties, line in features:
        name = f"line {properties['line']}" if "line" in properties else title
        track = gpx.GPXTrack(name, f"{properties['status']} {properties['reason']}".strip())
        points = [gpx.GPXTrackPoint(lat, lon) for lon, lat in line]
        track.segments.append(gpx.GPXTrackSegment(points))
        document.tracks.append(track)
    return document.to_xml()


def format_csv(features: Sequence[RouteFeature]) -> str:
    """Return the properties of `features` as CSV, with the first one's keys as the header."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_escape_csv_formula, features[0].properties))
    writer.writerows(map(_escape_csv_formula, properties.values()) for properties, _ in features)
    return text.getvalue()


def _escape_csv_formula(cell: object) -> object:
    """Prefix text that a spreadsheet would evaluate as a formula."""
    if isinstance(cell, list):
        cell = " ".join(cell)
    if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell):
        return cell if re.fullmatch(r"[+-]?[\d.,]+", cell) else f"'{cell}"
    return cell
