"""`evaluate`, its report and its record."""

import json

import numpy as np
import pytest
from scipy.stats import binomtest

from wavesearch.errors import InputError, QueryTooLargeError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.evaluation.record import EvaluationRecord, read_record
from wavesearch.evaluation.statistics import PairedDifference, SuccessRate
from wavesearch.maps.grid_map import Map
from wavesearch.routes.sampling import route_set, sample_no_route_pairs, sample_short_pairs
from wavesearch.routes.sets import RouteSet, get_bucket_edges
from wavesearch.search.cells import draw_coarse_path, upsample_mask
from wavesearch.search.planner import ExactPlanner, Planner
from wavesearch.search.route import PlannerOutput


class DrawingPlanner(Planner):
    name = "drawing"

    def __init__(self, draw, cell_size=1):
        self.draw, self.cell_size, self.line_width = draw, cell_size, {1: 1, 2: 6}[cell_size]

    def plan_batch(self, queries):
        return [PlannerOutput(self.draw(query), "done") for query in queries]


def draw_free_cells(query):
    return ~query.grid_map.blocked


def draw_teacher_line(query):
    shape = query.grid_map.shape
    return upsample_mask(draw_coarse_path(ExactPlanner().route(*query).pixels, shape), shape)


@pytest.fixture(scope="module", params=["helsinki", "maze-house-dev", "maze-thin-dev"])
def routes(request):
    return route_set(request.param, "val", n=24)


@pytest.fixture
def mixed_routes():
    """A query without a route, then one with a route."""
    endpoints = np.array([[(0, 0), (0, 3)], [(0, 0), (0, 1)]])
    windows = np.array([(0, 0, 1, 4)] * 2)
    return RouteSet("mixed", Map.from_mask([[0, 0, 1, 0]]), windows, endpoints, 0, (5,))


def test_exact_planner_solves_strict_rule_at_optimal_cost(routes):
    report = evaluate(ExactPlanner(), routes)
    assert (report.rule, report.share("tidy")) == ("strict", None)
    assert report.solved == report.share("polyline") == SuccessRate(24, 24)
    assert report.summarize()["cost_ratio"]["worst"] == pytest.approx(1)


def test_teacher_line_solves_tidy_rule_above_optimal_cost(routes):
    report = evaluate(DrawingPlanner(draw_teacher_line, cell_size=2), routes)
    assert (report.rule, report.share("strict")) == ("tidy", None)
    assert report.solved == SuccessRate(24, 24)
    assert 1.001 < report.summarize()["cost_ratio"]["mean"] < 1.1


@pytest.mark.parametrize("cell_size", [1, 2])
def test_flooding_passes_cell_rule_but_not_primary_rule(routes, cell_size):
    report = evaluate(DrawingPlanner(draw_free_cells, cell_size), routes)
    assert report.solved.solved == report.clean.solved == 0
    assert report.share("cell").solved > 20


def test_query_without_route_is_solved_only_by_planners_own_claim():
    routes = sample_no_route_pairs("maze-house-dev", window=64, n=10)
    assert evaluate(ExactPlanner(), routes).solved == SuccessRate(10, 10)
    report = evaluate(DrawingPlanner(draw_free_cells), routes)
    assert report.failures("no_route") == {"no_claim": 10}
    assert report.summarize()["statuses"] == {"failed": 10}


def test_planner_is_run_when_start_equals_goal():
    routes = sample_short_pairs("maze-house-dev", n=40)
    assert (routes.endpoints[:, 0] == routes.endpoints[:, 1]).all(axis=1).any()
    assert evaluate(ExactPlanner(), routes).solved == SuccessRate(40, 40)
    blank_planner = DrawingPlanner(lambda query: np.zeros(query.grid_map.shape, dtype=bool))
    assert evaluate(blank_planner, routes).solved == SuccessRate(0, 40)


@pytest.mark.parametrize(
    ("max_distance", "expected"), [(2, ["exceeds_window", ""]), (0, ["exceeds_window"] * 2)]
)
def test_query_that_exceeds_window_is_counted_as_failure(mixed_routes, max_distance, expected):
    class LimitedPlanner(ExactPlanner):
        def validate_query(self, query):
            if query.goal[1] - query.start[1] > max_distance:
                raise QueryTooLargeError("too far")

    outputs = []
    report = evaluate(LimitedPlanner(), mixed_routes, on_outputs=outputs.extend)
    assert report.to_record().get_failures() == expected
    assert "exceeds_window 1" in str(report)
    assert len(outputs) == 2


def test_saved_record_matches_report(tmp_path):
    routes = sample_short_pairs("maze-house-dev", n=40)
    trained_on = [routes.footprint.model_dump(mode="json")]
    planner = DrawingPlanner(draw_free_cells)
    report = evaluate(planner, routes, weights_digest="ab", trained_on=trained_on)
    data = json.loads((path := report.save(tmp_path)).read_bytes())
    assert 0 < data["records"]["strict"].count("") == data["solved"]["solved"] < 40
    assert sum(rate["n"] for rate in data["rules"]["strict"]["bands"].values() if rate) == 40
    assert (data["set"]["fingerprint"], data["weights_digest"]) == (routes.fingerprint, "ab")
    assert read_record(path).get_outcomes() == [score.solved for score in report.records]
    assert "WARNING: 40 of these routes overlap" in str(report)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "upgrade wavesearch"),
        ({"rules_version": 3}, "'rules_version'"),
        ({"hardware": None}, "'hardware'"),
        ({"solved": SuccessRate(1, 2).to_json()}, "does not match records.strict"),
        ({"rule": "tidy"}, "does not match records.tidy"),
        ({"records": {"status": [], "passes": [], "tokens": []}}, "has 0 entries, not 2"),
    ],
)
def test_record_rejects_invalid_field(mixed_routes, changes, message):
    data = evaluate(ExactPlanner(), mixed_routes).to_record().to_json()
    with pytest.raises(InputError, match=message):
        EvaluationRecord.from_json(data | changes, "record.json")


def test_scheduled_mode_rejects_planner_without_states(mixed_routes):
    with pytest.raises(InputError, match="no states to schedule"):
        evaluate(ExactPlanner(), mixed_routes, mode="scheduled")


def test_report_lists_both_rules_of_mixed_set(mixed_routes):
    report = evaluate(ExactPlanner(), mixed_routes)
    assert (report.rule, report.solved) == ("strict", SuccessRate(2, 2))
    assert {"strict", "no_route"} <= set(str(report).split())


def test_planners_that_share_directory_keep_separate_records(mixed_routes, tmp_path):
    for planner in (ExactPlanner(), DrawingPlanner(draw_free_cells), ExactPlanner()):
        evaluate(planner, mixed_routes).save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_length_bucket_edges_are_positive():
    assert get_bucket_edges(1) == (1,)


@pytest.mark.parametrize(("solved", "n"), [(0, 20), (388, 500), (1999, 2000), (7, 7)])
def test_interval_matches_scipy_wilson(solved, n):
    expected = binomtest(solved, n).proportion_ci(method="wilson")
    assert SuccessRate(solved, n).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("solved", "n", "expected"),
    [
        (52, 60, "86.7 (75.8–93.1)"),
        (999, 1000, "99.9 (99.4–99.98)"),
        (1999, 2000, "99.95 (99.72–99.99)"),
        (4, 4, "100 (51.0–100)"),
        (0, 4, "0 (0–49.0)"),
    ],
)
def test_percentage_is_0_or_100_only_if_exact(solved, n, expected):
    assert SuccessRate(solved, n).format_percent_interval() == expected


def test_paired_difference_and_interval():
    difference = PairedDifference(won=16, lost=2, n=86)
    assert difference.value == pytest.approx(14 / 86)
    assert difference.interval == pytest.approx((0.0679, 0.2503), abs=1e-3)
    outcomes = [True, True, False], [True, False, False]
    assert PairedDifference.from_outcomes(*outcomes) == PairedDifference(1, 0, 3)
