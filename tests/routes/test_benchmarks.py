"""The maze benchmarks, and the 4-connected maps that they use."""

import hashlib
import io
import json

import numpy as np
import pytest

import wavesearch as ws
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.maps.store import save_map
from wavesearch.routes.selection import select_route_set

# An open 30 × 30 maze with the start at (0, 0) and the goal at (1, 2): three shortest paths.
QUESTION = "S" + " " * 31 + "G" + " " * 867
ANSWER = "Soo" + QUESTION[3:]


def encode(text):
    return np.array([["# SGo".index(character) + 1 for character in text]], np.uint8)


@pytest.fixture(params=["test.csv", "excel.csv", "all__inputs.npy", "all__labels.npy", "."])
def maze_hard(request, tmp_path):
    (tmp_path / "test.csv").write_text(f"source,question,answer,rating\nx,{QUESTION},{ANSWER},3\n")
    excel_text = f'Question;Answer\r\n"{QUESTION}";"{ANSWER}"\r\n;\r\n'
    (tmp_path / "excel.csv").write_bytes(excel_text.encode("utf-8-sig"))
    np.save(tmp_path / "all__inputs.npy", encode(QUESTION))
    np.save(tmp_path / "all__labels.npy", encode(ANSWER))
    return select_route_set(str(tmp_path / request.param))


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([(0, 0), (0, 2), (1, 2)], (None, None, None)),
        ([(0, 0), (1, 0), (1, 2)], (None, None, "other_path")),
        ([(0, 0), (2, 0), (2, 2), (1, 2)], ("too_long",) * 3),
        ([(0, 0), (1, 1), (1, 2)], ("no_chain",) * 3),
    ],
)
def test_maze_hard_metrics(maze_hard, points, expected):
    (score,) = evaluate(ws.load_planner(lambda *_: points), maze_hard).records
    assert tuple(score.failures[rule] for rule in ["strict", "shortest", "exact_match"]) == expected


@pytest.mark.parametrize(
    "points", [[(0, 0), (1, 0), (1, 29), (0, 29)], [(0, 0), (0, 1), (0, 0), (0, 29)]]
)
def test_detour_within_strict_rule_is_not_shortest_path(tmp_path, points):
    question, answer = (("S" + cell * 28 + "G").ljust(900) for cell in " o")
    (path := tmp_path / "test.csv").write_text(f"question,answer\n{question},{answer}\n")
    planner = ws.load_planner(lambda *_: points)
    (score,) = evaluate(planner, select_route_set(str(path))).records
    assert (score.solved, score.failures["shortest"]) == (True, "too_long")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{QUESTION.strip()},{ANSWER}", "must not be trimmed"),
        (f"{QUESTION.replace('G', ' ')},{ANSWER}", "exactly one start and one goal"),
        (f"{QUESTION},{ANSWER[:-1]}#", "belongs to another maze"),
        (f"{QUESTION.replace(' ', chr(0xA0))},{ANSWER}", r"has the character '\\xa0'"),
        ("", "has no rows"),
    ],
    ids=["trimmed", "no goal", "other answer", "no-break space", "empty"],
)
def test_invalid_maze_hard_csv_names_cause(tmp_path, row, message):
    (path := tmp_path / "test.csv").write_text(f"question,answer\n{row}\n", "utf-8")
    with pytest.raises(ws.InputError, match=message):
        select_route_set(str(path))


def test_maze_unique_equals_official_test_split():
    routes = select_route_set("maze-unique", n=1000)
    codes = (2 - routes.grid_map.blocked).astype(np.uint8).reshape(1000, 30, 30)
    for maze, (start, goal) in zip(codes, routes.endpoints, strict=True):
        maze[*start], maze[*goal] = 3, 4
    np.save(buffer := io.BytesIO(), codes.reshape(1000, 900))
    assert hashlib.sha256(buffer.getvalue()).hexdigest().startswith("c501b3f75ec018e27fd6d005")


def test_easy_to_hard_mazes_are_perfect(wavesearch):
    blocked = select_route_set("easy-to-hard-9", n=1).grid_map.blocked
    assert (blocked.shape, np.count_nonzero(~blocked)) == ((11, 11), 25 + 24)
    (result,) = json.loads(wavesearch("eval exact --district easy-to-hard-9 --n 5 --json")[1])
    assert result["rules"]["exact_match"]["solved"] == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("exact --district easy-to-hard", "easy-to-hard-59"),
        ("exact --district easy-to-hard-8", "odd size"),
        ("exact --district easy-to-hard-801", "Lower --n to 310"),
        ("exact --district maze-hard", "not shipped"),
        ("straight --district maze-unique --split val --n 1", "connectivity=4"),
    ],
)
def test_invalid_benchmark_names_cause(wavesearch, arguments, message):
    exit_code, _, stderr = wavesearch(f"eval {arguments}")
    assert (exit_code, message in stderr) == (2, True)


def test_4_connected_map_has_no_diagonal_move_and_is_saved(tmp_path):
    save_map(ws.Map.from_mask(np.zeros((4, 5), bool), connectivity=4), tmp_path / "map.npz")
    route = ws.load_planner("exact").route(ws.load_map(tmp_path / "map.npz"), (0, 0), (3, 4))
    assert route.length_m == 7
    assert not np.diff(route.polyline, axis=0).all(axis=1).any()
    with pytest.raises(ws.InputError, match="connectivity is 6"):
        ws.Map.from_mask([[0]], connectivity=6)


def test_export_keeps_connectivity(wavesearch):
    assert wavesearch("export --district easy-to-hard-9 --n 2")[0] == 0
    assert select_route_set("routes.npz").grid_map.connectivity == 4
