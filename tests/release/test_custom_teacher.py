import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import wavesearch as ws
from wavesearch.files import get_cache_directory, get_packaged_path
from wavesearch.networks.published.teacher import TeacherLabeller
from wavesearch.planners import create_task
from wavesearch.routes.district import load_district
from wavesearch.runs.custom_code import CustomCode
from wavesearch.runs.run import find_run
from wavesearch.training.recipe import read_recipe

ASTAR = get_packaged_path("examples/astar_teacher.py")
PUBLISHED_RECIPE = """
extends = "published-small-96"
teacher = "mine.py:AStarTeacher"
steps = 2
validations = 0
size = { window = 48, width = 24 }
task = { routes = 12, batch = 2 }
"""
DENSE_TEACHER = """
import numpy as np

from wavesearch.networks.dense.teacher import DenseTeacher


class Flat(DenseTeacher):
    def compute_prices(self, blocked):
        return np.full(blocked.shape, 2.5)
"""
TRAIN_DENSE = "train dense --set teacher=mine.py:Flat --set steps=2 --set validations=0"


@pytest.fixture
def published_recipe(wavesearch):
    Path("astar.toml").write_text(PUBLISHED_RECIPE)
    shutil.copy(ASTAR, "mine.py")


def create_cpu_task(name, *overrides):
    return create_task(read_recipe(name, ["validations=0", *overrides]), torch.device("cpu"))


def test_astar_teacher_needs_fewer_fronts():
    query = ws.Map.from_mask(np.zeros((10, 100), bool)), (5, 2), [(5, 92)]
    code = CustomCode.from_name(f"{ASTAR}:AStarTeacher", Path(), "teacher")
    counts = [TeacherLabeller(20, c).compute_labels(*query)[0].front_count for c in (None, code)]
    assert counts == [5, 2]


@pytest.mark.usefixtures("published_recipe")
def test_teacher_travels_with_run_under_trust_rule(wavesearch):
    assert wavesearch("train astar.toml --out astar")[0] == 0
    Path("mine.py").unlink()
    run = find_run("astar")
    assert run.read_shared_files()["teacher.py"] == ASTAR.read_bytes()
    evaluation = "eval astar --district maze-house-dev --n 4 --mode scheduled --engine torch --json"
    (result,) = json.loads(wavesearch(evaluation)[1])
    assert result["mean_passes"] < 5  # the published teacher's routes have two fronts or more
    (get_cache_directory("trusted") / run.custom_code["teacher"].digest).unlink()
    assert "teacher.py. Read it" in wavesearch(evaluation)[2]


@pytest.mark.usefixtures("published_recipe")
def test_edited_teacher_is_not_served_from_cache(wavesearch):
    assert wavesearch("train astar.toml --out astar --minutes 0")[0] == 0
    fields = create_cpu_task("astar.toml")._store.fields
    Path("mine.py").write_text(ASTAR.read_text().replace("WEIGHT = 0.5", "WEIGHT = 0.1"))
    assert not torch.equal(create_cpu_task("astar.toml")._store.fields, fields)
    assert "teacher's file changed" in wavesearch("train astar.toml --out astar")[2]


@pytest.mark.usefixtures("published_recipe")
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(f / (1", "(f[1:] / (1", "shape (47, 48), not the map's (48, 48)"),
        ("WEIGHT), path)", "WEIGHT), path[::-1])", "its path leads from"),
        ("np.indices", "np.indicez", "at line 25: AttributeError"),
        (", goals: Sequence[Cell]", "", "takes 3 positional arguments"),
        ("(PublishedTeacher)", "", "no subclass AStarTeacher of PublishedTeacher"),
    ],
)
def test_invalid_published_teacher_names_cause(wavesearch, old, new, message):
    Path("mine.py").write_text(ASTAR.read_text().replace(old, new))
    exit_code, _, stderr = wavesearch("train astar.toml")
    assert (exit_code, message in stderr) == (2, True), stderr


def test_dense_teacher_sets_prices(wavesearch):
    Path("mine.py").write_text(DENSE_TEACHER.replace("2.5", "0.5"))
    assert "price 0.5, not at least 1" in wavesearch(TRAIN_DENSE)[2]
    Path("mine.py").write_text(DENSE_TEACHER)
    assert (create_cpu_task("dense", "teacher=mine.py:Flat")._pool[0].price == 2.5).all()
    assert wavesearch(f"{TRAIN_DENSE} --out flat")[0] == 0
    assert find_run("flat").config.teacher == "teacher.py:Flat"


def test_frontier_takes_no_teacher(wavesearch):
    assert "takes no other teacher" in wavesearch("train frontier --set teacher=a.py:A")[2]


def test_district_clearance_price_reaches_map_and_dense_teacher(wavesearch):
    Path("flat.toml").write_text(
        'format = 1\nclearance_price = 0\nmaze = { walls = "thin", seed = 3 }'
    )
    assert load_district("flat.toml").ground.price.max() == 1
    assert create_cpu_task("dense", 'districts=["flat.toml"]')._pool[0].price.max() == 1
    with pytest.raises(ws.InputError, match="clearance_price"):
        create_cpu_task("dense", 'districts=["flat.toml", "helsinki"]')
