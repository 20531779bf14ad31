"""Benchmark the page on Monaco: clicks in a browser, concurrent clients, and server memory.

It needs the dev group and Chromium. Usage: python diagnostics/page_speed.py --help
"""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Annotated, Any

import httpx
import numpy as np
from playwright.sync_api import Page, sync_playwright
from typer import Option

from wavesearch.benchmarks.measurement import WAVESEARCH_COMMAND, measure_resources
from wavesearch.cli import run_command
from wavesearch.errors import InputError
from wavesearch.files import write_json
from wavesearch.hardware import describe_hardware
from wavesearch.maps.grid_map import Map
from wavesearch.planners import load_planner, resolve_planner
from wavesearch.routes.district import load_district
from wavesearch.routes.sampling import route_set
from wavesearch.web.catalog import DEFAULT_MAP_KEY
from wavesearch.web.scene import Scene, SceneSearch

type Json = dict[str, Any]

WINDOW_M = 256
MEMORY_WINDOW_M = 96  # shorter routes, so that a thousand take minutes
VIEW_SPAN = WINDOW_M + 20  # cells along the canvas's shorter side
FIRST_PASS_TARGET_MS, ROUTE_TARGET_MS = 200, 1000

# From the next "pointerup" to the frame after the first pass is drawn, and after the outcome.
START_TIMERS = """() => {
  const { dataset } = document.querySelector(".pane");
  const hasError = () => dataset.status === "error";
  const measureUntil = (condition, startMs) => new Promise((resolve) => {
    const stop = () => resolve(performance.now() - startMs);
    const poll = () => requestAnimationFrame(condition() || hasError() ? stop : poll);
    poll();
  });
  window.durationsMs = new Promise((resolve) => addEventListener("pointerup", ({ timeStamp }) => {
    const conditions = [() => dataset.pass, () => dataset.solved];
    resolve(Promise.all(conditions.map((condition) => measureUntil(condition, timeStamp))));
  }, { once: true }));
}"""


def measure_page(
    planner: Annotated[str, Option(help="A run that the page offers.")] = "frontier",
    clicks: Annotated[int, Option(min=1, help="Routes timed in the browser.")] = 30,
    clients: Annotated[int, Option(min=1, help="Concurrent clients, with 5 routes each.")] = 10,
    routes: Annotated[int, Option(min=10, help="Routes over which memory is sampled.")] = 1000,
    seed: Annotated[int, Option(min=0, help="The route sets' seed.")] = 0,
    out: Annotated[Path, Option(help="The record to write.")] = Path("page.json"),
) -> None:
    """Time a new `wavesearch serve` process on Monaco."""
    record: Json = {"hardware": describe_hardware(), "district": DEFAULT_MAP_KEY, "seed": seed}
    record |= {"planner": planner, "weights_digest": resolve_planner(planner).weights_digest}
    district = load_district(DEFAULT_MAP_KEY, classes=True)

    def sample_requests(window_m: int, count: int) -> list[Json]:
        examples = route_set(district, window=window_m, n=count, seed=seed)
        return [
            {"map": DEFAULT_MAP_KEY, "planner": planner, "start": start, "goal": goal}
            for start, goal in (examples.endpoints + examples.windows[:, None, :2]).tolist()
        ]

    with start_server() as (url, pid), httpx.Client(base_url=url, timeout=None) as client:
        record["clicks"] = measure_clicks(url, sample_requests(WINDOW_M, clicks))
        requests = sample_requests(WINDOW_M, 5 * clients)
        record["clients"] = measure_concurrency(client, requests, clients, district.ground)
        record["memory"] = measure_memory(client, sample_requests(MEMORY_WINDOW_M, routes), pid)
    write_json(out, record)
    print(json.dumps(record))


@contextmanager
def start_server() -> Iterator[tuple[str, int]]:
    """Yield the URL and the process id of a new server."""
    command = [*WAVESEARCH_COMMAND, "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            urls = (url for line in server.stdout or () for url in re.findall(r"http\S+", line))
            if not (url := next(urls, None)):
                raise InputError("The server did not start. Run `wavesearch serve` to see why.")
            yield url, server.pid
        finally:
            server.terminate()


def measure_clicks(url: str, requests: list[Json]) -> Json:
    """Return the latencies of placing each request's goal in a headless Chromium."""
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise InputError("There is no chromium on PATH. Install it: apt-get install chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"]) as browser,
    ):
        page = browser.new_page(viewport={"width": 1280, "height": 760})
        first_pass_ms, route_ms, found = zip(
            *(measure_click(page, url, request) for request in requests), strict=True
        )
        version = browser.version
    return {
        "browser": f"Chromium {version}, headless",
        "window_m": WINDOW_M,
        "n": len(requests),
        "found": sum(found),
        "first_pass_ms": summarize_latencies(first_pass_ms, FIRST_PASS_TARGET_MS),
        "route_ms": summarize_latencies(route_ms, ROUTE_TARGET_MS),
    }


def measure_click(page: Page, url: str, request: Json) -> tuple[float, float, bool]:
    """Return the milliseconds to the first pass and to the outcome, and whether it was found.

    The page opens with the goal on the start, and one click then places the goal.
    """
    centre = np.add(request["start"], request["goal"]) // 2
    start, view = "{}_{}".format(*request["start"]), "{}_{}_{}".format(*centre, VIEW_SPAN)
    page.goto("about:blank")
    page.goto(f"{url}#planner={request['planner']}&start={start}&goal={start}&view={view}")
    page.wait_for_selector(".pane[data-status=found][data-state=DONE]")
    page.select_option("#speed", label="as computed")
    page.evaluate(START_TIMERS)
    box = page.locator("canvas").bounding_box()
    assert box is not None
    dy, dx = (request["goal"] - centre + 0.5) * min(box["width"], box["height"]) / VIEW_SPAN
    page.mouse.click(box["x"] + box["width"] / 2 + dx, box["y"] + box["height"] / 2 + dy)
    first_pass_ms, route_ms = page.evaluate("window.durationsMs")
    is_placed = "goal={}_{}&".format(*request["goal"]) in page.url
    is_found = page.get_attribute(".pane", "data-status") == "found"
    return first_pass_ms, route_ms, is_placed and is_found


def summarize_latencies(latencies_ms: tuple[float, ...], target_ms: int) -> Json:
    return {
        "median": round(float(np.median(latencies_ms))),
        "worst": round(max(latencies_ms)),
        "target": target_ms,
        "within": sum(latency <= target_ms for latency in latencies_ms),
    }


def measure_concurrency(
    client: httpx.Client, requests: list[Json], client_count: int, grid_map: Map
) -> Json:
    """Return how many concurrent responses are solved, with the path of a search run alone."""
    with measure_resources() as usage, ThreadPoolExecutor(client_count) as pool:
        results = list(pool.map(lambda request: fetch_result(client, request), requests))
    planner, correct_count = load_planner(requests[0]["planner"], threads=1), 0
    for request, result in zip(requests, results, strict=True):
        scene = Scene(grid_map, tuple(request["start"]), tuple(request["goal"]))
        route = SceneSearch(scene, planner).find_route()
        expected_path = (route.pixels + scene.locate_crop(route.query.grid_map)[:2]).tolist()
        correct_count += result.get("path") == expected_path and result["outcome"]["is_solved"]
    return {
        "at_once": client_count,
        "window_m": WINDOW_M,
        "n": len(requests),
        "right": correct_count,
        "seconds": round(usage["wall_s"], 1),
    }


def measure_memory(client: httpx.Client, requests: list[Json], pid: int) -> Json:
    """Return the server's resident memory before the first request, and after each tenth."""
    resident_mb, found_count = [get_resident_mb(pid)], 0
    with ThreadPoolExecutor(2) as pool:
        for batch in batched(requests, -(-len(requests) // 10), strict=False):
            results = pool.map(lambda request: fetch_result(client, request), batch)
            found_count += sum(result.get("status") == "found" for result in results)
            resident_mb.append(get_resident_mb(pid))
    return {
        "window_m": MEMORY_WINDOW_M,
        "n": len(requests),
        "found": found_count,
        "resident_mb": resident_mb,
    }


def fetch_result(client: httpx.Client, request: Json) -> Json:
    """Return the last message of one search."""
    response = client.post("api/search", json=request).raise_for_status()
    return json.loads(response.text.splitlines()[-1])


def get_resident_mb(pid: int) -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) // 2**10


if __name__ == "__main__":
    run_command(measure_page)
