"""A search as a file: a standalone HTML player, a GIF, GeoJSON or GPX."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from wavesearch.config import suggest_name
from wavesearch.errors import InputError
from wavesearch.files import create_temporary_directory, write_atomically
from wavesearch.render.gif import write_search_gif
from wavesearch.routing.export import (
    RouteFeature,
    format_geojson,
    format_gpx,
    get_lonlat_line,
    summarize_route,
)
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.route import Route, Step
from wavesearch.web.messages import (
    create_legend_message,
    create_map_message,
    find_track_error,
    iterate_search_messages,
)
from wavesearch.web.outcome import Outcome
from wavesearch.web.scene import Limits, Scene, SceneSearch, SearchEvent

STATIC_DIRECTORY = Path(__file__).with_name("static")
MEDIA_TYPES = {
    "gif": "image/gif",
    "html": "text/html",
    "geojson": "application/geo+json",
    "gpx": "application/gpx+xml",
}

_RELATIVE_IMPORT = re.compile(r'from "\./([\w-]+\.js)"')
_ASSETS_BLOCK = re.compile(r"<!-- assets -->.*<!-- /assets -->", re.DOTALL)
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' data:; style-src data:; img-src data:"
)


def export_search(file_format: str, title: str, search: SceneSearch) -> bytes:
    """Run `search`, and return a file in `file_format`, a key of MEDIA_TYPES.

    `title` names the map in an HTML player.
    """
    if file_format not in MEDIA_TYPES:
        hint = suggest_name(file_format, MEDIA_TYPES)
        raise InputError(f"There is no download format {file_format!r}. {hint}")
    if file_format == "html":
        return _render_player(title, search.scene, search.planner, search.iterate_events()).encode()
    outcome = Outcome.from_route(search.scene, search.planner, search.find_route())
    route = outcome.route
    if file_format == "gif":
        return _render_gif(search, outcome)
    if error := find_track_error(route):
        raise InputError(error)
    line, attribution = get_lonlat_line(route), route.query.grid_map.credit
    if file_format == "gpx":  # a track has one description, of its status and its reason
        feature = RouteFeature(
            {"status": f"{outcome.verdict}.", "reason": " ".join(route.notes)}, line
        )
        return format_gpx([feature], attribution, "route").encode()
    properties = {"planner": search.planner.name, **summarize_route(route)}
    feature = RouteFeature(properties | outcome.create_properties(), line)
    return format_geojson([feature], attribution).encode()


def _render_gif(search: SceneSearch, outcome: Outcome) -> bytes:
    """Repeat the rollout that gave `outcome`: only a finished search knows which one that is."""
    scene, query = search.scene, outcome.route.query
    painted_walls = scene.find_painted_walls(query.grid_map, scene.locate_crop(query.grid_map))
    steps = search.repeat_rollout(query)
    with create_temporary_directory() as directory:
        path = Path(directory, "search.gif")
        write_search_gif(path, *query, steps, painted_walls=painted_walls, verdict=outcome.verdict)
        return path.read_bytes()


def write_player(
    path: Path, title: str, planner: Planner, query: Query, steps: Iterable[Step]
) -> Route:
    """Write `steps`, which is `planner.trace(*query)`, as an HTML player, and return the Route.

    The file at `path` holds every pass and needs no server. `title` names the map.
    """
    Limits().validate_map_size(*query.grid_map.shape, "Use a window of it, or write a GIF.")
    routes = []

    def iterate_events() -> Iterator[SearchEvent]:
        for step in steps:
            yield step
            if step.route is not None:
                routes.append(step.route)
                yield step.route

    with write_atomically(path) as partial_path:  # first, so that an invalid path costs no search
        html = _render_player(title, Scene(*query), planner, chain([query], iterate_events()))
        partial_path.write_text(html, encoding="utf-8")
    return routes[-1]


def _render_player(
    title: str, scene: Scene, planner: Planner, events: Iterable[SearchEvent]
) -> str:
    """Return the HTML. All variable text is in base64, so none can be parsed as markup."""
    recording = {
        "messages": list(iterate_search_messages(scene, planner, events)),
        "legend": create_legend_message(),
        "map": create_map_message(title, scene.grid_map, scene.learned_prices),
        "strokes": [stroke.model_dump() for stroke in scene.strokes],
    }
    encoded_recording = base64.b64encode(zlib.compress(json.dumps(recording).encode())).decode()
    assets = f"""<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">
<link rel="stylesheet" href="{_create_data_url("text/css", _read_static_file("page.css"))}">
<script type="importmap">{json.dumps({"imports": _collect_modules("recorded.js")})}</script>
<script type="module">import "recorded.js";</script>
<script type="text/plain" id="recording">{encoded_recording}</script>"""
    return _ASSETS_BLOCK.sub(lambda _: assets, _read_static_file("index.html"))


def _collect_modules(name: str) -> dict[str, str]:
    """Return the import map of the module `name`. A data URL cannot resolve a relative import."""
    source = _read_static_file(name)
    modules = {
        name: _create_data_url("text/javascript", _RELATIVE_IMPORT.sub(r'from "\1"', source))
    }
    for imported_name in _RELATIVE_IMPORT.findall(source):
        modules |= _collect_modules(imported_name)
    return modules


def _read_static_file(name: str) -> str:
    return (STATIC_DIRECTORY / name).read_text(encoding="utf-8")


def _create_data_url(media_type: str, text: str) -> str:
    return f"data:{media_type};charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"
