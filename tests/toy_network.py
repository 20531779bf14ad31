"""A plugin's module: the smallest looped network. test_registry.py installs it."""

import numpy as np
import torch

from wavesearch.arrays import FULL_REGION
from wavesearch.config import BaseConfig
from wavesearch.registry import ModelSpec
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
