import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageSequence

from wavesearch import panels
from wavesearch.errors import InputError
from wavesearch.maps.grid_map import Map
from wavesearch.render import palette
from wavesearch.render.filmstrip import write_filmstrip
from wavesearch.render.frames import render_route
from wavesearch.render.gif import MAX_FRAME_COUNT, Recording, write_search_gif
from wavesearch.search.planner import ExactPlanner
from wavesearch.search.route import CellState, State, Step

START, GOAL = (5, 2), (5, 37)
SCALE, HEADER_HEIGHT = 20, 32  # of a frame of the 30 × 40 map


@pytest.fixture
def grid_map():
    blocked = np.zeros((30, 40), dtype=bool)
    blocked[:20, 20] = True
    return Map.from_mask(blocked)


def generate_steps(grid_map, pass_count, get_state=lambda number: State.SEARCH):
    (last_step,) = ExactPlanner().trace(grid_map, START, GOAL)
    for number in range(1, pass_count):
        scratchpad = np.zeros(grid_map.shape, np.uint8)
        scratchpad[10:20, : number % 20 + 1] = CellState.CLOSED
        yield Step(number, get_state(number), scratchpad)
    yield replace(last_step, number=pass_count)


def read_frames(path):
    """Return each frame's duration, and the colour at the centre of each cell."""
    centres = np.s_[HEADER_HEIGHT + SCALE // 2 :: SCALE, SCALE // 2 :: SCALE]
    with Image.open(path) as gif:
        return [
            (frame.info["duration"], np.asarray(frame.convert("RGB"))[centres][:30])
            for frame in ImageSequence.Iterator(gif)
        ]


def has_colour(pixels, colour):
    return (pixels == colour).all(axis=-1).any()


def test_gif_shows_map_then_each_pass_in_exact_colours(grid_map, tmp_path):
    path, steps = tmp_path / "search.gif", generate_steps(grid_map, 4)
    assert write_search_gif(path, grid_map, START, GOAL, steps, frame_ms=100).status == "found"
    durations, frames = zip(*read_frames(path), strict=True)
    assert durations == (800, 100, 100, 100, 2500)
    for colour in (palette.FREE, palette.BLOCKED, palette.START, palette.GOAL):
        assert has_colour(frames[0], colour)
    for state, expected in {
        CellState.CLOSED: [0, 1, 1, 1, 0],
        CellState.PATH: [0, 0, 0, 0, 1],
    }.items():
        assert [
            has_colour(frame, palette.CELL_STATE_COLOURS[state]) for frame in frames
        ] == expected


def test_gif_shows_depth_as_bands_under_walls_path_and_cursor(grid_map, tmp_path):
    first_step, last_step = generate_steps(grid_map, 2)
    depth = np.full(grid_map.shape, np.nan, np.float32)
    depth[10:20] = np.arange(40) + 0.5
    depth[10:20, 0] = -0.5
    first_step.pad[15, 5], first_step.pad[19, 5] = CellState.PATH, CellState.CURSOR
    steps = [replace(first_step, depth=depth), last_step]
    write_search_gif(path := tmp_path / "search.gif", grid_map, START, GOAL, steps)
    _, (_, frame), _ = read_frames(path)
    colours = list(map(tuple, frame[12].tolist()))
    assert colours[:13] == [*palette.DEPTH_COLOURS, *palette.DEPTH_COLOURS[-2:] * 2]
    assert colours[20] == palette.BLOCKED
    assert has_colour(frame[15, 5], palette.CELL_STATE_COLOURS[CellState.PATH])
    assert has_colour(frame[19, 5], palette.CELL_STATE_COLOURS[CellState.CURSOR])
    assert has_colour(frame[25, 5], palette.FREE)


def test_gif_and_filmstrip_show_moves_as_arrows_on_the_wave(grid_map, tmp_path):
    first_step, last_step = generate_steps(grid_map, 2)
    first_step.pad[10:20] = CellState.CLOSED
    moves = np.zeros(grid_map.shape, np.uint8)  # north
    moves[:, 20:] = 2  # east
    steps = [replace(first_step, moves=moves), last_step]
    _, frame, _ = Recording.from_steps(steps).render_frames()
    is_arrow = (np.asarray(frame) == palette.MOVE_ARROW).all(axis=2)[HEADER_HEIGHT:]
    cells = is_arrow[: 30 * SCALE].reshape(30, SCALE, 40, SCALE).swapaxes(1, 2)
    assert (cells.any(axis=(2, 3)) == (first_step.pad > 0) & ~grid_map.blocked).all()
    north_rows, _ = np.nonzero(cells[15, 10])
    _, east_columns = np.nonzero(cells[15, 30])
    assert north_rows.mean() < SCALE / 2 - 1  # the head has most of the pixels
    assert east_columns.mean() > SCALE / 2 + 1
    assert is_arrow[30 * SCALE :].any()  # in the legend
    write_filmstrip(path := tmp_path / "strip.svg", steps)
    assert "move to goal" in path.read_text()


def test_legend_entries_have_distinct_colours():
    colours = [*palette.CELL_STATE_COLOURS.values(), palette.EXACT, palette.ACTIVE_PATCH]
    colours += [palette.START, palette.GOAL, palette.BLOCKED, palette.PAINTED_WALL]
    assert len(set(colours)) == len(colours)


def test_gif_has_each_legend_label_once_and_ends_with_the_verdict(grid_map, tmp_path, monkeypatch):
    texts = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda _, __, text, *___: texts.append(text))
    first_step, last_step = generate_steps(grid_map, 2)
    steps = [replace(first_step, depth=np.full(grid_map.shape, 9, np.float32)), last_step]
    options = {"painted_walls": grid_map.blocked, "verdict": "Not solved: too long"}
    write_search_gif(tmp_path / "search.gif", grid_map, START, GOAL, steps, **options)
    assert [texts.count(label) for label in ("7+", "painted wall", options["verdict"])] == [1, 1, 1]
    assert texts[-3:] == ["DONE", "pass 2 of 2", options["verdict"]]


def test_long_search_is_subsampled_evenly(grid_map):
    numbers = [step.number for step in Recording.from_steps(generate_steps(grid_map, 1000)).steps]
    assert MAX_FRAME_COUNT / 2 <= len(numbers) <= MAX_FRAME_COUNT
    assert (numbers[0], numbers[-1]) == (1, 1000)
    assert len(set(np.diff(numbers[:-1]))) == 1


def test_long_search_keeps_first_pass_of_every_state(grid_map):
    short_states = {102: State.BACK, 999: State.DRAW}
    steps = generate_steps(grid_map, 1000, lambda number: short_states.get(number, State.SEARCH))
    states = {step.number: step.state for step in Recording.from_steps(steps).steps}
    assert short_states.items() <= states.items()
    assert set(states.values()) == set(State)


def test_large_map_is_cropped_and_thin_path_stays_visible():
    grid_map = Map.from_mask(np.zeros((2000, 2000), dtype=bool), price=np.ones((2000, 2000)))
    route = ExactPlanner().route(grid_map, (1, 1), (1, 1000))
    image = render_route(route)
    is_path = (np.asarray(image) == palette.CELL_STATE_COLOURS[CellState.PATH]).all(axis=2)
    assert 500 < image.width < 550
    assert np.count_nonzero(is_path) > 480


def test_notebook_shows_a_route_on_a_crop_of_its_map():
    grid_map = Map.from_mask(np.zeros((2000, 2000), dtype=bool), price=np.ones((2000, 2000)))
    route = ExactPlanner().route(grid_map, (1, 1), (1, 1000))
    pixels = np.asarray(Image.open(io.BytesIO(route._repr_png_())))
    assert pixels.shape[0] < pixels.shape[1] / 4
    for colour, min_count in ((panels.PATH, 1400), (panels.START, 150), (panels.GOAL, 150)):
        assert np.count_nonzero((pixels == colour).all(axis=2)) > min_count


def test_failed_write_preserves_existing_file(grid_map, tmp_path):
    (path := tmp_path / "search.gif").write_bytes(b"old")
    with pytest.raises(InputError, match="At scale 500"):
        write_search_gif(path, grid_map, START, GOAL, generate_steps(grid_map, 3), scale=500)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
