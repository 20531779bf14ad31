import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import httpx
import numpy as np
import pytest

from wavesearch.maps.georeference import Georeference
from wavesearch.maps.grid_map import Map
from wavesearch.maps.tags import OSM_CREDIT
from wavesearch.routes.district import load_district
from wavesearch.search.planner import ExactPlanner, Planner
from wavesearch.search.rollout import LoopedPlanner, RolloutModel
from wavesearch.search.route import PlannerOutput, State, Step
from wavesearch.web.catalog import MapCatalog, MapEntry, PlannerCatalog
from wavesearch.web.scene import Limits
from wavesearch.web.server import create_listener, create_server, get_url

GEOREFERENCE = Georeference(32632, 372_000.0, 4_843_000.0)
FOOTWAY_CROP = 1400, 1400, 128, 128
TIMEOUT_S = 180  # a first search exports the network and compiles its kernels


class EndlessModel(RolloutModel):
    """A model, and its own scratchpad, that never says DONE."""

    batch_size = worker_count = 1
    max_passes, token_count, is_stalled = 10**9, 0, False
    pass_count = 0

    def create_scratchpad(self, query):
        self.shape = query.grid_map.shape
        return self

    def run_pass(self, scratchpads, states):
        self.pass_count += 1
        time.sleep(0.01)
        return [State.SEARCH]

    def create_step(self, number, state):
        return Step(number, state, np.zeros(self.shape, np.uint8))

    def create_teacher_overrides(self, query):
        raise NotImplementedError


class FloodingPlanner(Planner):
    """Marks every free cell: its status is "failed", but the cell rule accepts it."""

    name = "flooding"

    def plan_batch(self, queries):
        return [PlannerOutput(~query.grid_map.blocked, "done") for query in queries]


class DetourPlanner(Planner):
    """Goes by way of the cell (44, 32): its status is "found", but no rule accepts it."""

    name = "detour"

    def plan_batch(self, queries):
        ((grid_map, *endpoints),) = queries
        first, second = (ExactPlanner().route(grid_map, cell, (44, 32)) for cell in endpoints)
        return [PlannerOutput(first.drawing | second.drawing, "done")]


class RepeatingPlanner(ExactPlanner):
    """Takes 30 passes. On a crop over 300,000 cells it waits for `gate`, and may then give up."""

    name = "repeating"
    gate, gives_up = threading.Event(), False

    def iterate_steps(self, query):
        is_wide = query.grid_map.blocked.size > 300_000
        assert not is_wide or self.gate.wait(TIMEOUT_S)
        empty = np.zeros(query.grid_map.shape, np.uint8)
        for number in range(1, 31):
            yield Step(number, State.SEARCH if number < 30 else State.DONE, empty, parents=empty)
        if is_wide and self.gives_up:
            return PlannerOutput(empty > 0, "stalled")
        return self.plan_batch([query])[0]


class CatalogWithStubs(PlannerCatalog):
    def __init__(self):
        super().__init__()
        self.endless_model = EndlessModel()
        stubs = (
            LoopedPlanner("endless", self.endless_model),
            FloodingPlanner(),
            DetourPlanner(),
            RepeatingPlanner(),
        )
        self.stubs = {planner.name: planner for planner in stubs}
        self.names += self.stubs

    def get_planner(self, name):
        return self.stubs.get(name) or super().get_planner(name)


@pytest.fixture(scope="session")
def planners():
    return CatalogWithStubs()


@pytest.fixture(scope="session")
def open_map():
    """48 × 64 m of free cells, with one building on the northern edge."""
    blocked = np.zeros((48, 64), dtype=bool)
    blocked[:6, 40:56] = True
    return replace(Map.from_mask(blocked), credit=OSM_CREDIT, georeference=GEOREFERENCE)


@pytest.fixture(scope="session")
def divided_map():
    """1000 × 600 m, divided along column 300 by a wall that is open only south of row 900."""
    blocked = np.zeros((1000, 600), dtype=bool)
    blocked[:, :290] = blocked[:, 311:] = True  # a narrow map keeps the rollouts cheap
    blocked[:900, 300] = True
    return replace(Map.from_mask(blocked), georeference=GEOREFERENCE)


@pytest.fixture(scope="session")
def two_route_map():
    """From (60, 480) to (60, 520): an expensive zigzag, and a cheap corridor 500 rows south."""
    blocked = np.ones((1000, 1000), dtype=bool)
    price = np.ones(blocked.shape)
    blocked[60:560, [480, 520]] = blocked[560, 480:521] = False
    blocked[60, 480:491] = blocked[60, 510:521] = False
    blocked[60:200, [490, 510]] = blocked[200, 490:511] = False
    price[61:201, 490:511] = 5
    return Map.from_mask(blocked, price=price)


@pytest.fixture(scope="session")
def footway_map():
    """A crop of Monaco with its class planes."""
    return load_district("monaco-walk", classes=True).ground.window(*FOOTWAY_CROP)


@contextmanager
def run_server(grid_map, planners, limits):
    maps = MapCatalog(limits, MapEntry("test map", grid_map))
    server = create_server(maps, planners, limits, "127.0.0.1")
    with create_listener("127.0.0.1", 0) as listener:
        url = get_url(listener)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=TIMEOUT_S, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def client(open_map, planners):
    """No limit ends a search on this server, so a search that stops was cancelled."""
    with run_server(open_map, planners, Limits(max_passes=10**9, timeout_s=10**9)) as client:
        yield client


@pytest.fixture
def start_server(open_map, planners):
    """A function that starts a server with another map or other limits, and returns a client."""
    with ExitStack() as servers:
        yield lambda grid_map=open_map, **limits: servers.enter_context(
            run_server(grid_map, planners, Limits(**limits))
        )


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait
