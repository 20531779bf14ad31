import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wavesearch as ws
from wavesearch.cli import main
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.routes.selection import select_route_set
from wavesearch.search.paths import _touches_obstacle

ROUTE_OPTIONS = "--district maze-untrained --window 48 --n 6"
SOURCE = """import wavesearch as ws

exact = ws.load_planner("exact")


def plan_route(grid_map, start, goal):
    return exact.route(grid_map, start, goal).polyline


class Batched(ws.Planner):
    def plan_batch(self, queries):
        return [plan_route(*query) for query in queries]


def broken(grid_map, start, goal):
    return start[2]


def two_parameters(start, goal): ...


def detour(grid_map, start, goal):
    path = exact.route(grid_map, start, goal).pixels
    return [*path, *path[::-1], *path]
"""


@pytest.fixture(scope="module")
def routes():
    return select_route_set("maze-untrained", window=48, n=6)


@pytest.fixture
def wall_map():
    blocked = np.zeros((5, 5), bool)
    blocked[1:, 2] = True
    return ws.Map.from_mask(blocked)


def write_paths(paths):
    lines = (json.dumps({"route": index, "path": path}) for index, path in paths)
    Path("mine.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")


@pytest.mark.parametrize("name", ["mine.py:plan_route", "mine.py:Batched", "paths:mine.jsonl"])
def test_custom_planner_works_in_every_command(wavesearch, routes, name):
    Path("mine.py").write_text(SOURCE)
    write_paths(reversed([(index, route.path.tolist()) for index, route in enumerate(routes)]))
    report = evaluate(ws.load_planner(name), routes[2:])
    assert (report.rule, report.solved.solved) == ("strict", 4)
    assert wavesearch(f"eval {name} {ROUTE_OPTIONS} --out results")[0] == 0
    results_table = wavesearch(f"compare {name} exact {ROUTE_OPTIONS}")[1].split("\n\n")[0]
    assert results_table.count("| strict | 100 (") == 2
    assert wavesearch(f"gif {name} --district maze-untrained --window 48 --route 3")[0] == 0
    grid_map, start, goal = routes.get_query(1)
    np.save("maze.npy", grid_map.blocked)
    endpoints = "--from {},{} --to {},{}".format(*start, *goal)
    assert wavesearch(f"route maze.npy {endpoints} --planner {name}")[0] == 0


def test_documented_planner_runs(wavesearch, wall_map):
    page = (Path(__file__).parents[1] / "docs/extending.md").read_text(encoding="utf-8")
    Path("my_planner.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    planner = ws.load_planner("my_planner.py:plan_route")
    assert planner.route(wall_map, (0, 0), (4, 4)).length_m == pytest.approx(6 + 2**0.5)
    assert planner.route(wall_map, (4, 0), (0, 4)).status == "failed"


@given(st.integers(0, 2**32))
def test_line_is_walkable_if_it_touches_no_obstacle(seed):
    rng = np.random.default_rng(seed)
    planner = ws.load_planner(lambda _, start, goal: [start, goal])
    for _ in range(20):
        blocked = rng.random((9, 9)) < 0.2
        start, goal = map(tuple, rng.choice(np.argwhere(~blocked), 2, replace=False).tolist())
        route = planner.route(ws.Map.from_mask(blocked), start, goal)
        assert (route.status == "found") == (not _touches_obstacle(blocked, *start, *goal))


def test_planner_cannot_modify_scored_map(wall_map):
    def erase_walls(grid_map, start, goal):
        grid_map.blocked[:] = False
        return [start, goal]

    assert ws.load_planner(erase_walls).route(wall_map, (4, 0), (4, 4)).status == "failed"
    assert wall_map.blocked.sum() == 4


@pytest.mark.parametrize("order", [1, -1])
def test_retraced_path_is_judged_by_its_own_length(tmp_path, order):
    np.savez(tmp_path / "row.npz", obstacles=np.zeros((1, 21)), endpoints=[[(0, 0), (0, 20)]])
    routes = select_route_set(str(tmp_path / "row.npz"))
    planner = ws.load_planner(lambda _, start, goal: [start, (0, 10), start, goal][::order])
    (score,) = evaluate(planner, routes).records
    assert (score.failures["strict"], score.length_m, score.cost_ratio) == ("too_long", 40, 2)
    route = planner.route(*routes.get_query(0))
    assert (route.length_m, route.pixels[0].tolist()) == (40, [0, 0])


def test_path_that_enters_obstacle_and_returns_is_not_found(wall_map):
    points = [(0, 0), (0, 2), (1, 2), (0, 2), (0, 4)]
    route = ws.load_planner(lambda *_: points).route(wall_map, (0, 0), (0, 4))
    assert (route.status, "crosses an obstacle" in route.reason) == ("failed", True)


NOISY_SOURCE = """import os, sys

print("importing")


def plan_route(grid_map, start, goal):
    print("planning")
    os.write(1, b"from a library")
    return [start, goal]


def stop(grid_map, start, goal):
    sys.exit(0)
"""


@pytest.mark.parametrize(
    "command",
    [
        f"eval {{}} {ROUTE_OPTIONS}",
        f"compare {{}} {ROUTE_OPTIONS}",
        "gif {} --district maze-untrained --window 48",
        "route open.npy --from 0,0 --to 2,2 --planner {}",
    ],
    ids=lambda command: command.split()[0],
)
def test_print_and_exit_corrupt_neither_json_nor_exit_code(tmp_path, monkeypatch, capfd, command):
    def run_command(name):
        with pytest.raises(SystemExit) as stop:
            main([*command.format(f"noisy.py:{name}").split(), "--json"])
        return stop.value.code, *capfd.readouterr()

    monkeypatch.chdir(tmp_path)
    Path("noisy.py").write_text(NOISY_SOURCE)
    np.save("open.npy", np.zeros((3, 3), bool))
    _, stdout, stderr = run_command("plan_route")
    assert json.loads(stdout)
    assert all(text in stderr for text in ("importing", "planning", "from a library"))
    exit_code, stdout, stderr = run_command("stop")
    assert (exit_code, stdout, "stop failed at line 13: SystemExit" in stderr) == (2, "", True)


def test_planner_keeps_stdout_of_library_user(wall_map, capsys):
    ws.load_planner(lambda *_: print("planning")).route(wall_map, (0, 0), (0, 4))
    assert capsys.readouterr().out == "planning\n"


def test_only_none_claims_no_route():
    grid_map = ws.Map.from_mask([[0, 1, 0]])
    assert ws.load_planner(lambda *_: None).route(grid_map, (0, 0), (0, 2)).status == "no_route"
    assert ws.load_planner(lambda *_: []).route(grid_map, (0, 0), (0, 2)).status == "failed"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ([(0, 0), (-1, 2)], r"\(-1, 2\), outside the map. Give rows from 0 to 4"),
        ([(0, 0, 0)], r"shape \(1, 3\)"),
        ([(0, 0), (1,)], r"is \[\(0, 0\), \(1,\)\]"),
        ([(0, np.nan)], "coordinate nan"),
    ],
)
def test_invalid_path_is_rejected(wall_map, path, message):
    with pytest.raises(ws.InputError, match=message):
        ws.load_planner(lambda *_: path).route(wall_map, (0, 0), (4, 4))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.py:broken", "broken failed at line 16: IndexError"),
        ("mine.py:two_parameters", "two_parameters(grid_map, start, goal)"),
        ("mine.py:plan_rout", "Did you mean 'plan_route'"),
        ("mine.py:ws", "neither a function"),
        ("mine.py", "mine.py:plan_route"),
        ("other.py:plan_route", "other.py is missing"),
    ],
)
def test_invalid_planner_is_rejected(wavesearch, name, message):
    Path("mine.py").write_text(SOURCE)
    exit_code, _, stderr = wavesearch(f"eval {name} {ROUTE_OPTIONS}")
    assert (exit_code, message in stderr) == (2, True), stderr


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([0, 1, 2, 4, 5], "none for route 3"),
        ([0, 1, 1], "Route 1 is repeated on line 3"),
        (["a"], "on line 1 of mine.jsonl, but found"),
        (range(6), "No path in mine.jsonl begins at its route's start"),
    ],
)
def test_invalid_path_file_is_rejected(wavesearch, indices, message):
    write_paths((index, [[0, 0]]) for index in indices)
    exit_code, _, stderr = wavesearch(f"eval paths:mine.jsonl {ROUTE_OPTIONS}")
    assert (exit_code, message in stderr) == (2, True), stderr


def test_gif_reports_that_a_found_route_is_not_solved(wavesearch):
    Path("mine.py").write_text(SOURCE)
    command = "gif mine.py:detour --district maze-untrained --window 48 --out strip.svg"
    verdict = "Not solved: the route is over 10 % longer"
    assert verdict in wavesearch(command)[1]
    assert verdict in Path("strip.svg").read_text(encoding="utf-8")
    result = json.loads(wavesearch(f"{command} --json")[1])
    assert (result["status"], result["solved"], result["rule"]) == ("found", False, "strict")
