"""The HTTP server. It stores no scene: each request carries its own."""

import hashlib
import json
import re
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Annotated

import anyio.from_thread
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from starlette import types as asgi
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect

from wavesearch.errors import InputError
from wavesearch.web.catalog import MapCatalog, MapEntry, PlannerCatalog, UnknownMapError
from wavesearch.web.concurrency import AreaLimiter, ConcurrencyLimiter
from wavesearch.web.export import MEDIA_TYPES, STATIC_DIRECTORY, export_search
from wavesearch.web.messages import (
    Message,
    create_legend_message,
    create_redraw_messages,
    iterate_channel_messages,
    iterate_search_messages,
)
from wavesearch.web.redraw import RedrawnSearch, WaveCache
from wavesearch.web.scene import Limits, Scene, SceneSearch, SearchRequest
from wavesearch.web.uploads import UPLOAD_SUFFIXES, read_upload

_FLUSH_INTERVAL_S = 0.03
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # so that an upgrade does not mix old modules with new ones
}


class SameOriginMiddleware:
    """Rejects a foreign Host or Origin, so that other sites cannot use a visitor's browser."""

    def __init__(self, app: asgi.ASGIApp, host: str) -> None:
        self._app = app
        self._host_names = {"localhost", "127.0.0.1", "::1", host.lower()}

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        async def send_with_headers(message: asgi.Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        error = self._find_header_error(scope) if scope["type"] == "http" else None
        handler = JSONResponse({"detail": error}, 403) if error else self._app
        await handler(scope, receive, send_with_headers)

    def _find_header_error(self, scope: asgi.Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # Other machines name this one by the address of the interface that they connect to.
        if re.sub(r":\d+$", "", host).strip("[]") not in {*self._host_names, scope["server"][0]}:
            return "The Host header names another server. Use the address that `serve` printed."
        if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
            return "The Origin header names another site. Use this server's own page."
        return None


def create_server(
    maps: MapCatalog, planners: PlannerCatalog, limits: Limits, host: str
) -> uvicorn.Server:
    """Return a server of the page and its API. `host` is also accepted as the Host header."""
    app = FastAPI(openapi_url=None)  # the documentation pages load scripts from other hosts
    app.add_middleware(SameOriginMiddleware, host=host)
    searches = ConcurrencyLimiter(
        limits.max_searches, f"The server runs at most {limits.max_searches} searches at once."
    )
    search_area = AreaLimiter(limits.max_concurrent_cells)
    waves = WaveCache(limits.max_search_cells)
    uploads = ConcurrencyLimiter(1, "The server is reading another file.")

    async def parse_search_request(request: Request) -> SearchRequest:
        content = await _read_body(request, limits.max_request_bytes, "Undo some strokes.")
        try:
            data = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"Cannot read the search request as JSON: {error}") from error
        return SearchRequest.from_dict(data, "The search request")

    def get_map_entry(body: Annotated[SearchRequest, Depends(parse_search_request)]) -> MapEntry:
        return maps.get_entry(body.map, body.prefer)

    def create_search(
        body: Annotated[SearchRequest, Depends(parse_search_request)],
        entry: Annotated[MapEntry, Depends(get_map_entry)],
        reserve_cells: Annotated[Callable[..., None], Depends(search_area.open_reservation)],
    ) -> SceneSearch:
        scene = Scene.from_request(
            body, entry.grid_map, limits, entry.clearance_price, entry.learned_prices
        )
        planner = planners.get_planner(body.planner)
        if entry.learned_prices:
            planner.spec.require_prices(body.planner, body.prefer)
        return SceneSearch(scene, planner, on_rollout=reserve_cells)

    async def read_file(request: Request) -> bytes:
        return await _read_body(request, limits.max_upload_bytes, "Use `wavesearch serve FILE`.")

    @app.exception_handler(InputError)
    async def handle_input_error(_request: Request, error: InputError) -> Response:
        status = 404 if isinstance(error, UnknownMapError) else 400
        # Unlike JSONResponse, json.dumps escapes a lone surrogate that a request may have held.
        return Response(json.dumps({"detail": str(error)}), status, media_type="application/json")

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(_request: Request, _error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    @app.get("/api/setup")
    async def get_setup() -> Message:
        return {
            "legend": create_legend_message(),
            "maps": maps.list_titles(),
            "default_map": maps.default_key,
            "planners": planners.names,
            "price_models": list(maps.price_runs),
            "suffixes": UPLOAD_SUFFIXES,
            "max_upload_bytes": limits.max_upload_bytes,
            "active_search_count": searches.active_count,
        }

    @app.get("/api/map")
    def get_map(key: str, prefer: str = "") -> Response:
        return JSONResponse(maps.get_entry(key, prefer).message)

    @app.post("/api/upload", dependencies=[Depends(uploads.acquire_slot)])
    def upload_map(
        name: Annotated[str, Query(max_length=255)], content: Annotated[bytes, Depends(read_file)]
    ) -> Message:
        # The key depends on the content alone, so a link works again once its file is uploaded.
        key = f"file-{hashlib.sha256(content).hexdigest()[:16]}"
        maps.add_upload(key, MapEntry(name, read_upload(name, content, limits)))
        return {"key": key}

    @app.post("/api/search", dependencies=[Depends(searches.acquire_slot)])
    def stream_search(
        body: Annotated[SearchRequest, Depends(parse_search_request)],
        search: Annotated[SceneSearch, Depends(create_search)],
    ) -> Response:
        scene, planner, wave = search.scene, search.planner, waves.get_wave(body)
        if wave and (messages := create_redraw_messages(scene, planner, wave)):
            return _stream_messages(iter(messages))
        events = waves.record_search(body, search)
        return _stream_messages(iterate_search_messages(scene, planner, events))

    @app.post("/api/channel/{channel_index}", dependencies=[Depends(searches.acquire_slot)])
    def stream_channel(
        channel_index: int, search: Annotated[SceneSearch, Depends(create_search)]
    ) -> Response:
        events = search.iterate_events()
        return _stream_messages(iterate_channel_messages(search.scene, events, channel_index))

    @app.post("/api/download/{file_format}", dependencies=[Depends(searches.acquire_slot)])
    def download_search(
        file_format: str,
        body: Annotated[SearchRequest, Depends(parse_search_request)],
        entry: Annotated[MapEntry, Depends(get_map_entry)],
        search: Annotated[SceneSearch, Depends(create_search)],
        request: Request,
    ) -> Response:
        def check_connection() -> None:
            if anyio.from_thread.run(request.is_disconnected):
                raise ClientDisconnect

        search = replace(search, on_pass=check_connection)
        if body.wave_start not in (None, body.start):
            original = create_search(body.restore_wave_start(), entry, search.on_rollout)
            original = replace(original, on_pass=check_connection)
            search = RedrawnSearch(search.scene, search.planner, original=original)
        content = export_search(file_format, entry.title, search)
        return Response(content, media_type=MEDIA_TYPES[file_format])

    app.mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True))
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=2)
    return uvicorn.Server(config)


def create_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`. Port 0 selects a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            "Give another --port or --host."
        ) from error
    # Connections inherit this option. Without it, a chunk can wait 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_url(listener: socket.socket) -> str:
    """Return the URL at which a browser on this machine reaches `listener`."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def warm_up(maps: MapCatalog, planners: PlannerCatalog, limits: Limits) -> None:
    """Run the default search once, which builds its map and compiles its kernels."""
    entry = maps.get_entry(maps.default_key)
    scene = Scene(entry.grid_map, entry.message["start"], entry.message["goal"], limits=limits)
    planner = planners.get_planner(planners.names[0])
    events = SceneSearch(scene, planner).iterate_events()
    deque(iterate_search_messages(scene, planner, events), maxlen=0)


async def _read_body(request: Request, max_bytes: int, hint: str) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > max_bytes:
            raise HTTPException(
                413, f"The request exceeds the limit of {max_bytes / 1e6:g} MB. {hint}"
            )
    return bytes(content)


def _stream_messages(messages: Iterator[Message]) -> Response:
    # Computed here, so that invalid input gets an error status before the stream begins.
    first_message = next(messages)
    chunks = _iterate_chunks(chain([first_message], messages))
    return StreamingResponse(chunks, media_type="application/jsonl")


def _iterate_chunks(messages: Iterator[Message]) -> Iterator[str]:
    """Yield JSON lines: the first pass at once, then batches, as a send costs more than a pass."""
    batch, flush_time = [next(messages)], 0.0
    try:
        for message in messages:
            batch.append(message)
            if time.monotonic() >= flush_time:
                yield _format_json_lines(batch)
                batch, flush_time = [], time.monotonic() + _FLUSH_INTERVAL_S
    except InputError as error:
        batch.append({"type": "error", "detail": str(error)})
    yield _format_json_lines(batch)


def _format_json_lines(messages: list[Message]) -> str:
    return "".join(json.dumps(message) + "\n" for message in messages)
