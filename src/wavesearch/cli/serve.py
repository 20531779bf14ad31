"""wavesearch serve"""

import threading
import webbrowser
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavesearch.cli import options
from wavesearch.errors import InputError


def serve(
    file: Annotated[
        Path | None, Argument(metavar="MAP", help=options.MAP_HELP, show_default="Monaco")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    host: Annotated[
        str, Option(help="0.0.0.0 admits everyone who can reach this machine.")
    ] = "127.0.0.1",
    obstacles: options.ObstacleRule = None,
    bbox: options.Bbox = None,
    blocks: options.Blocks = "black",
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open a page: move the endpoints, paint walls, watch the search."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError(
            'The page needs the web extra. In a clone of wavesearch, run: pip install -e ".[web]"'
        )
    if file is None and (obstacles or bbox or blocks != "black"):
        raise InputError("--obstacles, --bbox and --blocks apply to a MAP. Name one.")

    from wavesearch.web.catalog import MapCatalog, PlannerCatalog, load_user_map
    from wavesearch.web.scene import Limits
    from wavesearch.web.server import create_listener, create_server, get_url, warm_up

    with create_listener(host, port) as listener, suppress(KeyboardInterrupt):
        print("Loading the map and the network; the first time also compiles kernels.", flush=True)
        user_map = load_user_map(file, obstacles, bbox, blocks) if file else None
        limits = Limits()
        maps, planners = MapCatalog(limits, user_map), PlannerCatalog()
        warm_up(maps, planners, limits)
        url = get_url(listener)
        print(f"Serving {url} until Ctrl-C.", flush=True)
        if browser:  # in a thread, since a text browser blocks until the page is served
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        create_server(maps, planners, limits, host).run([listener])
