import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from wavesearch.files import get_packaged_path
from wavesearch.walkers.loading import list_packaged_walkers, load_walker

OVERRIDES = "--set task.mazes=16 --set task.validation_mazes=4 --set task.batch=4 --set steps=3"


def test_walkers_are_scored_beside_baselines(wavesearch):
    exit_code, stdout, _ = wavesearch("walkers overhead blind --size 5 --n 30 --json --out scores")
    solved = {row["walker"]: row["reached"]["solved"] for row in json.loads(stdout)["rows"]}
    assert (exit_code, solved["wall follower"], solved["frontier"]) == (0, 30, 30)
    assert solved["overhead"] >= 28 > solved["random walk"] > solved["blind"]
    with Image.open("scores/thin-wall.png") as plot:
        assert plot.width > 600


def test_default_walkers_skip_sizes_above_their_limit(wavesearch):
    exit_code, stdout, stderr = wavesearch("walkers --size 7 --size 9 --n 2 --json")
    scored = {(row["walker"], row["side"]) for row in json.loads(stdout)["rows"]}
    skipped = {(name, size) for name in list_packaged_walkers() for size in (7, 9)} - scored
    assert (exit_code, skipped, "Skipped overhead" in stderr) == (0, {("overhead", 9)}, True)


@pytest.mark.parametrize("name", list_packaged_walkers())
def test_recipe_trains_and_run_is_animated(wavesearch, name):
    exit_code, stdout, _ = wavesearch(f"train walkers/{name} {OVERRIDES} --out mine")
    assert (exit_code, stdout.split(": ")[-1]) == (0, "wavesearch walkers mine\n")
    exit_code, stdout, _ = wavesearch("walkers mine --size 5 --gif walk.gif --json")
    assert exit_code == (0 if json.loads(stdout)["reached"] else 1)
    with Image.open("walk.gif") as gif:
        assert gif.n_frames > 1


def test_push_includes_policy_file_and_gif(wavesearch):
    exit_code, stdout, stderr = wavesearch("push tiny me/tiny --dry-run --json")
    assert (exit_code, stderr) == (0, "")
    assert {"policy.bin", "search.gif", "README.md"} <= json.loads(stdout)["bytes"].keys()


def test_tiny_and_spider_have_documented_sizes():
    assert get_packaged_path("runs/walkers/tiny/policy.bin").stat().st_size == 14
    parameters = load_walker("spider").policy.parameters()
    assert sum(parameter.numel() for parameter in parameters) == 44_817


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("walkers spidr", "Did you mean 'spider'?"),
        ("walkers overhead --size 9", "at most 7 cells a side"),
        ("walkers tiny --size 2", "Use 5 to 201"),
        ("walkers frontier", "is a planner"),
        ("walkers --gif walk.gif", "Name one walker"),
        ("walkers spider --gif walk.gif --out scores", "no --out"),
        ("walkers spider --out short.bin", "short.bin is a file"),
        ("walkers short.bin", "has 3 bytes, not 14"),
        ("walkers altered", "differs from the weights"),
        ("eval altered", "is a walker"),
        ("train spyder", "Did you mean 'spider'"),
        ("train walkers/tiny --district helsinki", "no maze type 'helsinki'"),
    ],
)
def test_invalid_input_is_reported(wavesearch, command, message):
    Path("short.bin").write_bytes(b"abc")
    shutil.copytree(get_packaged_path("runs/walkers/tiny"), "altered")
    Path("altered/policy.bin").write_bytes(bytes(14))
    exit_code, _, stderr = wavesearch(command)
    assert (exit_code, message in stderr) == (2, True), stderr
