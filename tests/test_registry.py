"""A network that the package does not know works in every command once it is registered."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from wavesearch.arrays import FULL_REGION
from wavesearch.config import BaseConfig
from wavesearch.errors import RunError
from wavesearch.registry import MODEL_SPECS, ModelSpec, get_model_spec, register_model
from wavesearch.runs.weights import read_weights
from wavesearch.search.rollout import LoopedPlanner, RolloutModel, RolloutOverrides
from wavesearch.search.route import CellState, State, Step
from wavesearch.training.task import Task

TOY_SPEC = ModelSpec(
    "toy",
    "The direction of the goal",
    loader="toy_network:load_toy_planner",
    task="toy_network:ToyTask",
)
ROUTE_OPTIONS = "--district open.npy --pairs 5-20"


class ToyScratchpad:
    max_passes, token_count, is_stalled, marked_region = 50, 0, False, FULL_REGION

    def __init__(self, query):
        self.cursor, self.goal = np.array(query.start), query.goal
        self.drawing = np.zeros(query.grid_map.shape, bool)
        self.drawing[query.start] = True

    def get_drawing(self):
        return self.drawing

    def create_step(self, pass_index, state):
        return Step(pass_index, state, self.drawing * np.uint8(CellState.PATH))


class ToyModel(RolloutModel):
    """Moves a cursor by a learned linear function of the direction to the goal."""

    can_claim_no_route = False

    def __init__(self, weight):
        self.weight = weight

    def create_scratchpad(self, query):
        return ToyScratchpad(query)

    def run_pass(self, scratchpads, states):
        (scratchpad,) = scratchpads
        move = self.weight @ np.sign(scratchpad.goal - scratchpad.cursor)
        scratchpad.cursor += np.rint(move).astype(int)
        scratchpad.drawing[*scratchpad.cursor] = True
        return [State.SEARCH if (scratchpad.cursor != scratchpad.goal).any() else State.DONE]

    def create_teacher_overrides(self, query):
        move_count = np.abs(np.subtract(query.goal, query.start)).max()
        return RolloutOverrides(
            lambda _, __, passes: State.SEARCH if passes + 1 < move_count else State.DONE
        )


class ToyTask(Task):
    size_class = config_class = BaseConfig

    def __init__(self, recipe, device):
        super().__init__(recipe, device)
        self.model = torch.nn.Linear(2, 2, bias=False)

    def compute_loss(self, step):
        return (self.model.weight - torch.eye(2)).square().sum()

    def validate(self):
        return {}


def load_toy_planner(run, runtime):
    return LoopedPlanner(run.name, ToyModel(read_weights(run.weights_path)["weight"].numpy()))


@pytest.fixture
def toy_network(monkeypatch):
    monkeypatch.setitem(sys.modules, "toy_network", sys.modules[__name__])
    register_model(TOY_SPEC)
    yield
    del MODEL_SPECS[TOY_SPEC.name]


def test_registered_network_works_in_every_command(toy_network, wavesearch):
    def run_json(line):
        exit_code, stdout, stderr = wavesearch(f"{line} --json")
        assert exit_code == 0, stderr
        return json.loads(stdout)

    np.save("open.npy", np.zeros((30, 30), bool))
    Path("toy.toml").write_text(
        'network = "toy"\ndistricts = ["open.npy"]\nsteps = 60\nvalidations = 0\n'
        "optimizer = { rate = 0.1, warmup = 0 }"
    )
    assert run_json("train toy.toml --out mine")["finished"]

    reports = run_json(f"eval mine {ROUTE_OPTIONS} --n 6 --mode both --save")
    solved = {report["mode"]: report["solved"]["solved"] for report in reports}
    assert solved == {"free": 6, "scheduled": 6}

    passes = run_json(f"gif mine {ROUTE_OPTIONS} --out mine.gif")["passes"]
    with Image.open("mine.gif") as gif:
        assert gif.n_frames == passes + 1

    _, toy = run_json(f"compare exact mine {ROUTE_OPTIONS} --n 6")["planners"]
    assert (toy["given"], toy["parameters"]) == (TOY_SPEC.input_description, 4)
    assert toy["against_first"]["difference"] == 0

    assert len(run_json("bundle mine")["sets"]) == 1
    assert run_json("reproduce mine.tar.gz")["passed"]


def test_name_cannot_be_registered_for_another_model():
    with pytest.raises(RunError, match="Another model"):
        register_model(replace(TOY_SPEC, name="frontier"))


def test_unknown_name_suggests_closest():
    with pytest.raises(RunError, match="Did you mean 'frontier'"):
        get_model_spec("fronteer")


@pytest.mark.parametrize("spec", MODEL_SPECS.values(), ids=MODEL_SPECS)
def test_every_reference_in_a_spec_resolves(spec):
    roles = [role for role in ("loader", "task", "factory") if getattr(spec, role)]
    assert roles
    assert all(callable(spec.resolve(role)) for role in roles)
