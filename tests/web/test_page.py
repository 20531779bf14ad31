"""The page in Chromium, with the packaged networks."""

import io
import json
import math
import os
import re
import shutil
import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from urllib.parse import parse_qs

import gpxpy
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import wavesearch as ws
from wavesearch.cli import main
from wavesearch.maps.grid_map import Map
from wavesearch.render import palette
from wavesearch.render.gif import write_search_gif
from wavesearch.search.route import CellState

TIMEOUT_MS = 180_000  # a first search exports the network and compiles its kernels
ENDPOINTS = "#start=24_8&goal=24_56"
EXACT_SCENE = f"{ENDPOINTS}&planner=exact"
WALL = "3_0_30_38_30"
PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}
# Records [state, outcome] for every frame.
RECORD_FRAMES = """() => {
  window.frameLog = [];
  const pane = document.querySelector(".pane");
  const getText = (selector) => pane.querySelector(selector)?.textContent ?? "";
  new MutationObserver(() => frameLog.push([getText("[aria-current=step]"), getText(".outcome")]))
    .observe(pane, { attributeFilter: ["data-state"] });
}"""
READ_PIXEL = """([x, y]) => {
  const canvas = document.querySelector("canvas");
  const { left, top } = canvas.getBoundingClientRect();
  return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data.slice(0, 3)];
}"""
COUNT_PIXELS = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const counts = new Map();
  for (const pixel of new Uint32Array(data.buffer)) counts.set(pixel, (counts.get(pixel) ?? 0) + 1);
  return [...counts];
}"""
MEASURE_SPARE_WIDTH = """(select) => {
  const context = document.createElement("canvas").getContext("2d");
  context.font = getComputedStyle(select).font;
  return select.clientWidth - context.measureText(select.value).width;
}"""
# Safari 16.4 has none of these.
REMOVE_RECENT_APIS = """
for (const [object, names] of [
  [Uint8Array, ["fromBase64"]], [Map, ["groupBy"]], [Object, ["groupBy"]],
  [Promise, ["withResolvers", "try"]], [Response.prototype, ["bytes"]], [Blob.prototype, ["bytes"]],
  [CanvasRenderingContext2D.prototype, ["reset"]], [URLSearchParams.prototype, ["size"]],
  [ReadableStream.prototype, [Symbol.asyncIterator]], [Iterator.prototype, ["map", "filter"]],
]) for (const name of names) delete object[name];
"""


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable and not os.environ.get("CI"):
        pytest.skip("The page's browser tests need chromium on PATH: apt-get install chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    arguments = ["--disable-gpu", "--disable-quic"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=arguments) as browser,
    ):
        yield browser


@pytest.fixture
def open_page(browser, client):
    """A function that opens a URL. A script error or a request to another host fails the test."""
    errors = []
    with ExitStack() as contexts:

        def open_url(url, server=client, **options):
            base_url = str(server.base_url)

            def check_request(request):
                if not request.url.startswith((base_url, "blob:", "data:", "file:")):
                    errors.append(request.url)

            context = contexts.enter_context(browser.new_context(base_url=base_url, **options))
            context.set_default_timeout(TIMEOUT_MS)
            context.add_init_script(REMOVE_RECENT_APIS)
            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", check_request)
            page.goto(url)
            return page

        yield open_url
    assert not errors


def wait_for_search(page, pane_index=0):
    """Wait for the end of the search that the last action started, and return its pane."""
    pane = page.locator(".pane").nth(pane_index)
    expect(pane).not_to_have_attribute("data-status", "pending")
    assert pane.get_attribute("data-status") != "error", pane.inner_text()
    page.evaluate("new Promise(requestAnimationFrame)")
    return pane


def read_outcome(page, pane_index=0):
    pane = wait_for_search(page, pane_index)
    pane.locator(".skip").dispatch_event("click")
    expect(pane.locator(".outcome")).not_to_be_empty()
    return pane.locator(".outcome").inner_text()


def read_length_m(page):
    outcome = read_outcome(page)
    return int(re.fullmatch(r"✓ Solved: a route of ([\d,]+) m", outcome)[1].replace(",", ""))


def read_url_state(page):
    return parse_qs(page.evaluate("location.hash.slice(1)"))


def get_cell_centre(page, cell):
    """Return the viewport coordinates of `cell` in the first pane, by the view in the URL."""
    row, column, span = map(int, read_url_state(page)["view"][0].split("_"))
    box = page.locator("canvas").first.bounding_box()
    scale = min(box["width"], box["height"]) / span
    return (
        box["x"] + box["width"] / 2 + (cell[1] + 0.5 - column) * scale,
        box["y"] + box["height"] / 2 + (cell[0] + 0.5 - row) * scale,
    )


def is_cell_visible(page, cell):
    box, (x, y) = page.locator("canvas").first.bounding_box(), get_cell_centre(page, cell)
    return 0 < x - box["x"] < box["width"] and 0 < y - box["y"] < box["height"]


def select_tool(page, tool):
    page.locator("#tools label", has_text=tool).click()


def drag_mouse(page, first_cell, *other_cells):
    page.mouse.move(*get_cell_centre(page, first_cell))
    page.mouse.down()
    for cell in other_cells:
        page.mouse.move(*get_cell_centre(page, cell))
    page.mouse.up()


def seek_pass(page, number, pane_index=0):
    pane = wait_for_search(page, pane_index)
    pane.locator(".scrubber").fill(str(number))
    expect(pane).to_have_attribute("data-pass", str(number))


def read_cell_colour(page, cell):
    page.evaluate("new Promise(requestAnimationFrame)")
    return tuple(page.evaluate(READ_PIXEL, get_cell_centre(page, cell)))


def count_colours(pane):
    counts = pane.locator("canvas").evaluate(COUNT_PIXELS)
    return {tuple(pixel.to_bytes(4, sys.byteorder)[:3]): count for pixel, count in counts}


def choose_png(page, name, width, height):
    file = io.BytesIO()
    Image.new("L", (width, height), 255).save(file, "PNG")
    page.set_input_files(
        "#file", {"name": name, "mimeType": "image/png", "buffer": file.getvalue()}
    )


def upload_png(page, name, width, height):
    choose_png(page, name, width, height)
    expect(page.locator("#map option:checked")).to_have_text(name)


def select_map(page, label, expected_key):
    page.select_option("#map", label=label)
    expect(page).to_have_url(re.compile(f"map={expected_key}"))
    wait_for_search(page)


def reload_page(page):
    page.reload()
    wait_for_search(page)


def download_file(page, button_name, pane_index=0):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).nth(pane_index).click()
    return download.value


def download_properties(page):
    geojson = json.loads(download_file(page, "GeoJSON").path().read_text())
    return geojson["features"][0]["properties"]


def test_placing_endpoints_painting_and_erasing(open_page):
    page = open_page("")
    wait_for_search(page)
    select_tool(page, "Start")
    page.mouse.click(*get_cell_centre(page, (24, 8)))
    select_tool(page, "Goal")
    page.mouse.click(*get_cell_centre(page, (24, 50)))
    drag_mouse(page, (24, 50), (24, 56))
    assert 48 <= read_length_m(page) <= 52
    page.uncheck("#show-exact")
    page.mouse.move(*get_cell_centre(page, (24, 56)))  # its parent trail must not cover the route
    path_colour = palette.CELL_STATE_COLOURS[CellState.PATH]
    assert path_colour in [read_cell_colour(page, (row, 16)) for row in range(21, 28)]

    select_tool(page, "Wall")
    drag_mouse(page, (0, 30), (38, 30))
    assert read_length_m(page) > 58
    assert read_cell_colour(page, (24, 30)) == palette.PAINTED_WALL
    assert read_cell_colour(page, (3, 48)) == palette.BLOCKED

    drag_mouse(page, (18, 50), (18, 61), (30, 61), (30, 50), (18, 50))
    assert read_outcome(page) == "✓ Solved: no route exists, and the planner said so"
    gpx_button = page.get_by_role("button", name="GPX")
    expect(gpx_button).to_be_disabled()
    gpx_button.click(force=True)
    expect(page.locator("#notice")).to_contain_text("no line to save")

    select_tool(page, "Erase")
    drag_mouse(page, (24, 47), (24, 53))
    length_m, url_state = read_length_m(page), read_url_state(page)
    page.reload()
    assert (read_length_m(page), read_url_state(page)) == (length_m, url_state)
    page.click("#undo")
    assert "no route exists" in read_outcome(page)


def test_outcome_appears_only_at_done(open_page):
    page = open_page(EXACT_SCENE)
    wait_for_search(page)
    page.select_option("#speed", label="fast")
    page.evaluate(RECORD_FRAMES)
    page.select_option(".planner", "frontier")
    expect(page.locator(".outcome")).to_contain_text("✓ Solved")
    frames = [(state, bool(text)) for (state, text), _ in groupby(page.evaluate("frameLog"))]
    assert frames[-4:] == [("SEARCH", False), ("BACK", False), ("DRAW", False), ("DONE", True)]
    expect(page.locator(".caption")).to_contain_text("the cheapest, not the shortest")
    seek_pass(page, 3)
    expect(page.locator(".outcome")).to_be_empty()
    expect(page.locator(".other-rules")).to_be_hidden()


@pytest.mark.parametrize(
    ("planner", "expected_cause", "expected_cell_outcome"),
    [("flooding", "too many cells are drawn", "Met"), ("detour", "10 % longer", "Not met")],
)
def test_only_the_primary_rule_gives_a_outcome(
    open_page, planner, expected_cause, expected_cell_outcome
):
    page = open_page(f"{ENDPOINTS}&planner={planner}")
    assert re.fullmatch(f"✗ Not solved: .*{expected_cause}.*", read_outcome(page))
    assert not re.search(r"✓|found|failed|\bMet\b", page.locator(".pane").inner_text())
    page.get_by_text("Other rules").click()
    expect(page.get_by_text(re.compile(f"cell rule .*\\. {expected_cell_outcome}"))).to_be_visible()


def test_route_that_leaves_the_first_crop_is_found_shown_and_saved(
    open_page, start_server, divided_map, tmp_path
):
    page = open_page("#start=650_295&goal=650_305", start_server(divided_map))
    length_m = read_length_m(page)
    assert length_m > 500
    assert is_cell_visible(page, (900, 300))
    assert round(download_properties(page)["length_m"]) == length_m
    download_file(page, "HTML").save_as(path := tmp_path / "search.html")
    page.goto(path.as_uri())
    assert read_length_m(page) == length_m


def test_search_area_limit_is_shown_in_place_of_no_route(open_page, start_server, divided_map):
    server = start_server(divided_map, max_search_cells=300_000)
    page = open_page("#start=50_295&goal=50_305", server, **PHONE)
    expect(page.locator(".caption")).to_contain_text("a route may lie beyond it")
    expect(page.locator(".caption")).to_be_in_viewport(ratio=1)
    assert "no route" not in page.inner_text("body").lower()
    expect(page.get_by_role("button", name="GIF")).to_have_attribute("title", re.compile("limit"))


def test_stepping_scrubbing_and_inspecting_cells(open_page):
    page = open_page(ENDPOINTS)
    seek_pass(page, 8)
    expect(page.locator(".counts")).to_have_text(re.compile(r"pass 8 of \d+ · \d+ active patches"))
    page.mouse.move(*get_cell_centre(page, (24, 14)))
    closed_label = palette.CELL_STATE_LABELS[CellState.CLOSED]
    expect(page.locator(".cell")).to_have_text(
        re.compile(rf"row 24, column 14 · price 1\.0 · {closed_label} · parent [a-z-]*west")
    )
    seek_pass(page, 1)
    expect(page.locator(".cell")).to_have_text("row 24, column 14 · price 1.0 · empty")
    page.get_by_label("Next pass").click()
    expect(page.locator(".counts")).to_contain_text("pass 2 of")
    page.get_by_label("Previous pass").click()
    expect(page.locator(".counts")).to_contain_text("pass 1 of")
    page.get_by_label("Play", exact=True).click()
    expect(page.locator(".pane")).to_have_attribute("data-state", "DONE")
    expect(page.get_by_role("link", name="OpenStreetMap")).to_be_visible()


def test_second_planner_is_dense_with_cost_bands_and_a_cursor(open_page):
    page = open_page(ENDPOINTS)
    wait_for_search(page)
    page.uncheck("#show-exact")
    page.check("#compare")
    assert read_url_state(page)["planner"] == ["frontier", "dense"]
    read_outcome(page, 1)
    expect(page.locator(".caption").nth(1)).to_contain_text("tidy rule")
    expect(page.locator("#legend").get_by_text("cost bands")).to_be_visible()
    pane, cursor_colour = page.locator(".pane").nth(1), palette.CELL_STATE_COLOURS[CellState.CURSOR]
    final_colours = count_colours(pane)
    assert not final_colours.keys() & set(palette.DEPTH_COLOURS)
    for number in range(1, int(pane.locator(".scrubber").get_attribute("max"))):
        seek_pass(page, number, 1)
        if pane.get_attribute("data-state") == "BACK":
            break
    seek_pass(page, number + 1, 1)  # the first pass that reads BACK moves the cursor off the goal
    colours = count_colours(pane)
    assert len(colours.keys() & set(palette.DEPTH_COLOURS)) >= 2
    assert colours[cursor_colour] > final_colours.get(cursor_colour, 0) + 50


def test_latent_shows_its_wave_its_moves_and_any_hidden_channel(open_page, planners, open_map):
    page = open_page(f"{ENDPOINTS}&planner=latent")
    seek_pass(page, 1)
    step = next(planners.get_planner("latent").trace(open_map, (24, 8), (24, 56)))
    colours = count_colours(page.locator(".pane"))
    assert colours[palette.CELL_STATE_COLOURS[CellState.OPEN]] > 1000
    expect(page.locator("#legend").get_by_text("move to goal")).to_be_visible()
    page.mouse.move(*get_cell_centre(page, (24, 50)))
    expect(page.locator(".cell")).to_have_text(re.compile(r"front · move [a-z-]*east$"))

    values = step.hidden_state[:, 24, 50]
    channel_index = int(np.abs(values).argmax())
    assert page.locator(".channel option").count() == 1 + len(values)
    page.select_option(".channel", label=f"hidden channel {channel_index}")
    expect(page.locator(".cell")).to_have_text(re.compile(r"channel \d+: (?!0\.00)"))
    displayed_value = float(page.inner_text(".cell").rpartition(" ")[2])
    assert displayed_value == pytest.approx(values[channel_index], abs=0.03)
    assert palette.CELL_STATE_COLOURS[CellState.OPEN] not in count_colours(page.locator(".pane"))
    expect(page.locator(".counts")).to_contain_text("pass 1 of")


def test_dragging_latents_start_redraws_the_route_without_a_search(
    open_page, planners, monkeypatch, tmp_path
):
    page = open_page("#start=24_32&goal=24_84&planner=latent&map=blank")
    read_outcome(page)
    model, pass_log = planners.get_planner("latent").model, []
    run_pass = model.run_pass
    monkeypatch.setattr(model, "run_pass", lambda *inputs: pass_log.append(1) or run_pass(*inputs))
    for old_start, new_start in ((24, 32), (50, 70)), ((50, 70), (24, 60)):
        drag_mouse(page, old_start, new_start)
        length_m = read_length_m(page)
        expect(page.locator(".caption")).to_contain_text("tidy rule. Redrawn along the network's")
        assert length_m == pytest.approx(math.dist(new_start, (24, 84)), rel=0.2)
    assert not pass_log
    path_colour = palette.CELL_STATE_COLOURS[CellState.PATH]
    assert read_cell_colour(page, (26, 62)) == path_colour != read_cell_colour(page, (50, 73))

    page.mouse.click(*get_cell_centre(page, (24, 70)))  # a new goal needs a new wave
    read_outcome(page)
    drag_mouse(page, (24, 60), (91, 0))  # beyond that wave
    read_outcome(page)
    assert "Redrawn" not in page.inner_text(".caption")
    drag_mouse(page, (91, 0), (60, 40))
    length_m = read_length_m(page)
    download_file(page, "HTML").save_as(path := tmp_path / "search.html")
    page.goto(path.as_uri())
    assert read_length_m(page) == length_m
    expect(page.locator(".caption")).to_contain_text("Redrawn")
    expect(page.locator("#legend").get_by_text("move to goal")).to_be_visible()


def test_prefer_menu_shades_the_learned_prices_and_routes_by_them(
    open_page, start_server, footway_map
):
    page = open_page("#planner=exact&planner=dense", start_server(footway_map))
    wait_for_search(page)
    page.uncheck("#show-exact")
    default_colours = count_colours(page.locator(".pane").first)
    page.select_option("#prefer", "footways")
    expect(page).to_have_url(re.compile("prefer=footways"))
    read_outcome(page)
    priced_map = ws.load_price_model("footways").apply(footway_map)
    start, goal = (
        tuple(map(int, read_url_state(page)[name][0].split("_"))) for name in ("start", "goal")
    )
    expected_cost = ws.load_planner("exact").route(priced_map, start, goal).cost
    expect(page.locator(".caption").first).to_contain_text(f"costs {expected_cost:,.1f}")
    expect(page.locator(".caption").last).to_contain_text("dense is not given prices")
    assert count_colours(page.locator(".pane").first).keys() != default_colours.keys()
    select_map(page, "blank map", "blank")
    expect(page.locator("#prefer")).to_be_hidden()
    select_map(page, "test map", "own")
    expect(page.locator("#prefer")).to_have_value("footways")


def test_each_pane_has_its_own_planner_and_downloads(open_page):
    page = open_page(f"{ENDPOINTS}&planner=published-small&planner=exact")
    read_outcome(page)
    expect(page.locator(".caption").first).to_contain_text("tidy rule")
    assert read_outcome(page, 1) == "✓ Solved: a route of 48 m"
    download = download_file(page, "GIF", 1)
    with Image.open(download.path()) as gif:
        assert (download.suggested_filename, gif.n_frames) == ("exact.gif", 2)


def test_scene_survives_a_change_of_map(open_page):
    page = open_page(f"{EXACT_SCENE}&wall={WALL}")
    length_m, url = read_length_m(page), page.url
    for return_to_map in page.go_back, lambda: page.select_option("#map", "own"):
        page.select_option("#map", label="rooms maze")
        expect(page).to_have_url(re.compile("map=rooms-1"))
        assert "wall" not in read_url_state(page)
        return_to_map()
        expect(page).to_have_title(re.compile("test map"))
        assert (read_length_m(page), page.url) == (length_m, url)
        expect(page.locator("#map")).to_have_value("own")
    page.select_option("#map", label="rooms maze")
    page.click("#shuffle")
    expect(page).to_have_url(re.compile("map=rooms-2"))


def test_clear_and_other_edits_can_be_undone_and_redone(open_page):
    page = open_page(f"{EXACT_SCENE}&wall={WALL}")
    length_m = read_length_m(page)
    page.click("#clear")
    assert read_length_m(page) == 48
    expect(page.locator("#clear")).to_have_attribute("title", "Nothing is painted on this map.")
    page.mouse.click(*get_cell_centre(page, (24, 40)))
    assert read_length_m(page) == 32
    for keys, expected_m in [("Control+z", 48), ("Control+z", length_m), ("Control+Shift+Z", 48)]:
        page.keyboard.press(keys)
        assert read_length_m(page) == expected_m
    page.go_back()
    expect(page.locator("#clear")).to_be_enabled()
    assert read_length_m(page) == length_m


def test_shuffled_mazes_and_uploads_keep_their_scenes_across_a_reload(open_page):
    page = open_page(f"{EXACT_SCENE}&map=rooms-1")
    wait_for_search(page)
    for seed in (2, 3):
        page.click("#shuffle")
        expect(page).to_have_url(re.compile(f"map=rooms-{seed}"))
    select_tool(page, "Wall")
    drag_mouse(page, (40, 30), (40, 50))
    wait_for_search(page)
    maze_url = page.url
    upload_png(page, "plan.png", 60, 40)
    drag_mouse(page, (0, 30), (20, 30))
    wait_for_search(page)
    upload_url = page.url
    select_map(page, "blank map", "blank")
    reload_page(page)
    for label, key, url in ("plan.png", "file-", upload_url), ("rooms maze", "rooms-", maze_url):
        select_map(page, label, key)
        assert (page.url, "wall" in read_url_state(page)) == (url, True)
    page.click("#shuffle")
    expect(page).to_have_url(re.compile("map=rooms-4"))
    select_map(page, "rooms maze 3", "rooms-3")
    assert page.url == maze_url


def test_undo_history_survives_a_change_of_map_back_and_a_reload(open_page):
    page = open_page(EXACT_SCENE)
    wait_for_search(page)
    for column in (50, 44, 38, 32):
        page.mouse.click(*get_cell_centre(page, (24, column)))
    page.go_back()
    expect(page.locator(".outcome")).to_contain_text("30 m")
    page.click("#undo")
    assert read_length_m(page) == 36
    select_map(page, "blank map", "blank")
    expect(page.locator("#undo")).to_be_disabled()
    select_map(page, "test map", "own")
    page.click("#undo")
    assert read_length_m(page) == 42
    reload_page(page)
    page.click("#undo")
    assert read_length_m(page) == 48
    for _ in range(4):
        page.keyboard.press("Control+y")
    assert read_length_m(page) == 24


def test_navigation_is_not_lost_to_a_delayed_save_of_the_view(open_page):
    page = open_page(EXACT_SCENE)
    wait_for_search(page)
    page.evaluate("""() => {
      const previousUrl = location.href;
      location.hash = "planner=exact&start=24_8&goal=24_40";
      history.replaceState(null, "", previousUrl);
    }""")
    expect(page.locator(".outcome")).to_contain_text("32 m")


def test_slow_upload_does_not_replace_a_map_that_was_chosen_meanwhile(open_page):
    page = open_page(EXACT_SCENE)
    wait_for_search(page)
    held_requests = []
    page.route("**/api/upload?*", lambda route: held_requests.append(route))
    choose_png(page, "slow.png", 60, 40)
    select_map(page, "blank map", "blank")
    held_requests[0].continue_()
    expect(page.locator("#notice")).to_contain_text("slow.png is ready")
    assert (read_url_state(page)["map"], page.input_value("#map")) == (["blank"], "blank")
    select_map(page, "slow.png", "file-")


@pytest.mark.parametrize("is_saved_player", [False, True])
def test_result_and_end_keep_a_finished_search_at_its_result(open_page, tmp_path, is_saved_player):
    page = open_page(ENDPOINTS)
    if is_saved_player:
        wait_for_search(page)
        download_file(page, "HTML").save_as(path := tmp_path / "search.html")
        page.goto(path.as_uri())
    outcome = read_outcome(page)
    page.evaluate(RECORD_FRAMES)
    page.click(".skip")
    page.locator("canvas").press("End")
    wait_for_search(page)
    assert {tuple(frame) for frame in page.evaluate("frameLog")} == {("DONE", outcome)}


@pytest.mark.parametrize(("gives_up", "expected_m"), [(False, 1040), (True, 320)])
def test_repeated_search_respects_pause_and_says_why(
    open_page, start_server, two_route_map, planners, gives_up, expected_m
):
    planner = planners.stubs["repeating"]
    planner.gate.clear()
    planner.gives_up = gives_up
    page = open_page("#start=60_480&goal=60_520&planner=repeating", start_server(two_route_map))
    expect(page.locator(".pane")).to_have_attribute("data-state", "SEARCH")
    page.locator(".scrubber").fill("1")
    planner.gate.set()
    wait_for_search(page)
    expect(page.locator(".counts")).to_have_text("search 1 of 2 · pass 1 of 30")
    page.locator(".scrubber").fill("30")
    page.get_by_label("Next pass").click()
    expect(page.locator(".counts")).to_have_text("search 2 of 2 · pass 0 of 30")
    expect(page.locator(".caption")).to_contain_text("A cheaper route may leave the first area")
    page.get_by_label("Play", exact=True).click()
    expect(page.locator(".outcome")).not_to_be_empty()
    assert f"a route of {expected_m:,} m" in page.inner_text(".outcome")
    assert ("A wider search found no cheaper" in page.inner_text(".caption")) == gives_up


def test_saved_files_have_the_verdict_of_the_page(open_page, monkeypatch):
    gif_verdicts = []

    def record_verdict(*arguments, verdict, **options):
        gif_verdicts.append(verdict)
        return write_search_gif(*arguments, verdict=verdict, **options)

    monkeypatch.setattr("wavesearch.web.export.write_search_gif", record_verdict)
    page = open_page(f"{ENDPOINTS}&planner=detour")
    verdict = read_outcome(page).removeprefix("✗ ")
    assert verdict.startswith("Not solved")
    properties = download_properties(page)
    assert (properties["solved"], properties["verdict"]) == (False, verdict)
    (track,) = gpxpy.parse(download_file(page, "GPX").path().read_text()).tracks
    assert track.description == f"{verdict}."
    download_file(page, "GIF")
    assert gif_verdicts == [verdict]


def test_wide_line_has_the_same_cost_on_the_page_and_in_geojson(open_page):
    page = open_page(f"{ENDPOINTS}&planner=dense&wall={WALL}")
    read_outcome(page)
    properties = download_properties(page)
    cost, ratio = re.search(r"costs ([\d.]+), or ([\d.]+) ×", page.inner_text(".caption")).groups()
    assert float(cost) == pytest.approx(properties["cost"], abs=0.06)
    assert float(ratio) == pytest.approx(properties["cost"] / properties["exact_cost"], abs=7e-4)


def test_first_scene_avoids_an_enclosed_area_and_the_outcome_names_it(
    open_page, start_server, open_map
):
    blocked = np.zeros((200, 200), dtype=bool)
    blocked[:96, :96] = True
    blocked[1:95, 1:95:2] = blocked[1, 1:95] = False  # a comb: the tile with the most edges
    server = start_server(replace(Map.from_mask(blocked), georeference=open_map.georeference))
    page = open_page("#planner=exact&goal=190_190", server)
    assert read_length_m(page) > 0
    for name, other_name in ("start", "goal"), ("goal", "start"):
        page.goto(f"#planner=exact&{name}=1_1&{other_name}=190_190")
        expect(page.locator(".caption")).to_contain_text(f"The {name} is enclosed")


def test_marker_that_was_moved_off_an_obstacle_can_be_dragged(open_page):
    page = open_page("#planner=exact&start=3_48&goal=12_44&view=8_48_16")
    read_outcome(page)
    expect(page.locator(".caption")).to_contain_text("moved 3.0 m")
    drag_mouse(page, (6, 48), (10, 50))
    assert read_url_state(page)["start"] == ["10_50"]


def test_phone_shows_the_whole_planner_name_and_verdict(open_page):
    page = open_page("#planner=published-small&start=3_48&goal=5_44", **PHONE)
    read_outcome(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(".status").evaluate("(box) => box.scrollHeight <= box.clientHeight")
    assert page.locator(".planner").evaluate(MEASURE_SPARE_WIDTH) > 16  # for the menu's arrow


def test_link_to_an_evicted_upload_asks_for_the_file_and_keeps_the_scene(open_page, start_server):
    page = open_page(EXACT_SCENE, start_server(max_stored_uploads=1))
    wait_for_search(page)
    upload_png(page, "plan.png", 400, 150)
    assert is_cell_visible(page, (0, 0))
    assert is_cell_visible(page, (149, 399))
    select_tool(page, "Wall")
    drag_mouse(page, (0, 50), (100, 50))
    length_m, link = read_length_m(page), page.url
    upload_png(page, "other.png", 40, 30)
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("#notice")).to_contain_text("does not have plan.png")
    assert (page.url, page.input_value("#map")) == (link, "")
    upload_png(page, "plan.png", 400, 150)
    assert (read_length_m(page), page.url) == (length_m, link)


def test_failed_load_keeps_the_current_map_in_the_list(open_page, start_server):
    page = open_page(EXACT_SCENE, start_server(max_stored_uploads=1))
    wait_for_search(page)
    name = "<img src=x>.png"
    upload_png(page, name, 40, 30)
    upload_png(page, "second.png", 50, 30)
    url = page.url
    page.select_option("#map", label=name)
    expect(page.locator("#notice")).to_contain_text(f"does not have {name}")
    expect(page.locator("#map option:checked")).to_have_text("second.png")
    assert (page.url, page.locator("img").count()) == (url, 0)


def test_keyboard_places_an_endpoint_paints_and_steps(open_page):
    page = open_page(ENDPOINTS)
    wait_for_search(page)
    page.locator("canvas").press("Escape")
    for key in ("Shift+ArrowRight", "g", "Shift+ArrowLeft", "ArrowUp", "w", "Shift+ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator(".stroke-hint")).to_contain_text("W finishes")
    page.keyboard.press("w")
    url_state = read_url_state(page)
    assert (url_state["goal"], url_state["wall"]) == (["24_42"], ["3_23_32_33_32"])
    assert read_length_m(page) > 34
    expect(page.locator(".stroke-hint")).to_be_hidden()
    last_pass = int(page.locator(".scrubber").input_value())
    for key in ",,.":
        page.keyboard.press(key)
    expect(page.locator(".counts")).to_contain_text(f"pass {last_pass - 1} of")


def test_unfinished_keyboard_stroke_stays_on_its_own_map(open_page):
    page = open_page(EXACT_SCENE)
    wait_for_search(page)
    for key in ("w", "Shift+ArrowDown"):
        page.locator("canvas").press(key)
    page.select_option("#map", "blank")
    expect(page).to_have_url(re.compile("map=blank"))
    expect(page.locator(".stroke-hint")).to_be_hidden()
    page.locator("canvas").press("w")
    assert "wall" not in read_url_state(page)
    page.go_back()
    expect(page).to_have_url(re.compile("map=own.*wall=3_24_32_34_32"))


def test_touch_places_an_endpoint_paints_and_pinches(open_page):
    page = open_page(ENDPOINTS, **PHONE)
    read_outcome(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for selector in ".status", "canvas":
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    page.touchscreen.tap(*get_cell_centre(page, (40, 30)))
    expect(page).to_have_url(re.compile("goal=40_30"))
    session = page.context.new_cdp_session(page)

    def swipe_screen(start_cells, end_cells):
        events = ("touchStart", start_cells), ("touchMove", end_cells), ("touchEnd", [])
        for event_type, cells in events:
            points = [dict(zip("xy", get_cell_centre(page, cell), strict=True)) for cell in cells]
            session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})

    select_tool(page, "Wall")
    swipe_screen([(10, 20)], [(30, 20)])
    expect(page).to_have_url(re.compile("wall=3_10_20_30_20&view=24_32_"))
    span = int(read_url_state(page)["view"][0].split("_")[2])
    swipe_screen([(24, 22), (24, 42)], [(24, 12), (24, 52)])
    expect(page).not_to_have_url(re.compile(f"_{span}$"))
    assert int(read_url_state(page)["view"][0].split("_")[2]) == pytest.approx(span / 2, abs=2)


def test_newer_request_or_closed_tab_stops_the_rollout(open_page, client, wait_until):
    def count_active_searches():
        return client.get("api/setup").json()["active_search_count"]

    page = open_page(f"{ENDPOINTS}&planner=endless")
    expect(page.locator(".counts")).to_contain_text("…")
    page.select_option(".planner", "exact")
    assert read_length_m(page) == 48
    wait_until(lambda: count_active_searches() == 0)
    page.select_option(".planner", "endless")
    expect(page.locator(".counts")).to_contain_text("…")
    assert count_active_searches() == 1
    page.close()
    wait_until(lambda: count_active_searches() == 0)


def test_gif_command_writes_a_player_that_needs_no_server(open_page, tmp_path, capsys):
    path = tmp_path / "search.html"
    with pytest.raises(SystemExit, match="0"):
        main(["gif", "frontier", "--split", "val", "--window", "64", "--out", str(path), "--json"])
    summary = json.loads(capsys.readouterr().out)
    page = open_page(path.as_uri(), offline=True)
    assert read_length_m(page) == round(summary["length_m"])
    expect(page.locator(".counts")).to_contain_text("pass {passes} of {passes}".format(**summary))
    expect(page.locator("[aria-current=step]")).to_have_text("DONE")
    expect(page.get_by_role("link", name="OpenStreetMap")).to_be_visible()
    expect(page.locator("#editing")).to_be_hidden()
    assert [file.name for file in tmp_path.iterdir()] == ["search.html"]
