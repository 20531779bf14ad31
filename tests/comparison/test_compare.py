import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from wavesearch.comparison import views
from wavesearch.comparison.candidates import ComparisonCandidate, evaluate_candidate
from wavesearch.comparison.results import Comparison, ComparisonEntry
from wavesearch.evaluation.record import EvaluationRecord
from wavesearch.evaluation.statistics import PairedDifference
from wavesearch.files import get_packaged_path
from wavesearch.planners import PlannerSource
from wavesearch.routes.sampling import route_set
from wavesearch.runs.run import find_run
from wavesearch.search.planner import ExactPlanner
from wavesearch.search.route import PlannerOutput

MAZE_OPTIONS = "--district maze-house-dev --n 12 --engine torch"


class FloodingPlanner(ExactPlanner):
    name, cell_size, line_width = "flooding", 2, 6

    def plan_batch(self, queries):
        return [PlannerOutput(~query.grid_map.blocked, "done") for query in queries]


@pytest.fixture(scope="module")
def entries():
    """The entries of `exact`, under the strict rule, and of a flooding planner, under tidy."""
    routes = route_set("maze-house-dev", "val", window=128, n=12)
    return [
        evaluate_candidate(ComparisonCandidate(planner, PlannerSource(planner.spec)), routes)
        for planner in (ExactPlanner(), FloodingPlanner())
    ]


def remove_rules_version(entry):
    data = entry.report.to_json()
    del data["rules_version"]
    return ComparisonEntry(report=EvaluationRecord.from_json(data, "an old record"))


def test_planners_of_different_kinds_are_compared_under_their_primary_rules(entries):
    exact, flooding = entries
    assert flooding.report.rules["polyline"].solved == 12
    assert flooding.compute_difference(exact) == PairedDifference(won=0, lost=12, n=12)


def test_length_table_has_each_bucket(entries):
    exact_row, flooding_row = views.create_length_rows(Comparison(entries))
    buckets = [re.fullmatch(r"(.* m), n (\d+)", header) for header in list(exact_row)[2:]]
    assert [bucket[1] for bucket in buckets] == ["< 60 m", "60–100 m", "≥ 100 m"]
    assert sum(int(bucket[2]) for bucket in buckets) == 12
    assert {(exact_row[bucket[0]][:4], flooding_row[bucket[0]][:2]) for bucket in buckets} == {
        ("100 ", "0 ")
    }


def test_plot_has_bins_of_length_table(entries, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(views, "write_success_plot", lambda *arguments: calls.append(arguments))
    views.write_plots(comparison := Comparison(entries), tmp_path)
    curve = calls[0][3]["By length"]["exact (strict)"]
    headers = list(views.create_length_rows(comparison)[0])[2:]
    assert [f"{label}, n {rate.n}" for label, rate in curve] == headers


def save_priced_routes(direct_price):
    """Row 0 joins the endpoints directly. The cheapest path enters row 1, at a price of 1."""
    prices = np.ones((2, 2, 41))
    prices[:, 0, 1:-1] = np.reshape(direct_price, (2, 1))
    endpoints = [[(0, 0), (0, 40)]] * 2
    np.savez("priced.npz", obstacles=np.zeros_like(prices), prices=prices, endpoints=endpoints)


def test_planner_that_ignores_prices_is_solved_but_not_near_optimal(wavesearch):
    save_priced_routes([1.0, 1.2])
    exit_code, stdout, _ = wavesearch("compare exact straight --district priced.npz --json")
    straight = json.loads(stdout)["planners"][1]
    near_optimal = straight["rules"]["near_optimal"]
    assert (exit_code, straight["solved"]["solved"], near_optimal["solved"]) == (0, 2, 1)
    assert near_optimal["failures"] == {"too_expensive": 1}
    mean = ((39 * 1.2 + 1) / (38 + 2 * 2**0.5) - 1) / 2
    assert straight["against_first"]["cost_difference"] == {
        "value": pytest.approx(mean, abs=1e-4),
        "interval": pytest.approx([mean - 12.706 * mean, mean + 12.706 * mean], abs=1e-3),
        "n": 2,
    }
    assert re.search(r"straight +\| 50.0 \(.*\| \+0.0854 \(", wavesearch("compare comparison")[1])
    record = Comparison.read(Path("comparison")).entries[1].report.to_json()
    del record["rules"]["near_optimal"], record["records"]["near_optimal"]
    assert EvaluationRecord.from_json(record, "old").compute_near_optimal_rate().value == 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [("source", "content of the source (town.npy) differs"), ("key", "town.npy is unchanged")],
)
def test_changed_raster_is_named_as_cause(wavesearch, change, message):
    np.save("town.npy", blocked := np.eye(20, dtype=bool))
    Path("town.toml").write_text(district := 'format = 1\nsource = "town.npy"\n')
    assert wavesearch("compare exact --district town.toml --pairs anywhere --n 2")[0] == 0
    if change == "source":
        np.save("town.npy", blocked[::-1])
    else:
        Path("town.toml").write_text(f"{district}clearance_price = 1\n")
    exit_code, _, stderr = wavesearch("compare comparison straight")
    assert (exit_code, "different rasters" in stderr, message in stderr) == (2, True, True)


def test_old_record_is_not_ranked_against_new_one_if_its_rule_changed(entries):
    exact, flooding = entries
    old_exact, old_flooding = map(remove_rules_version, entries)
    assert flooding.compute_difference(old_exact).lost == 12
    assert old_flooding.compute_difference(old_exact).lost == 12
    assert (
        old_flooding.compute_difference(exact) is flooding.compute_difference(old_flooding) is None
    )
    comparison = Comparison([exact, old_flooding])
    assert views.summarize_comparison(comparison)["planners"][1]["against_first"] is None
    assert re.search(
        r"tidy v1 +\|[^|]+\| n/a .*WARNING", views.format_comparison(comparison), re.DOTALL
    )


def test_default_window_is_smallest_of_planners(wavesearch):
    exit_code, stdout, _ = wavesearch(f"compare exact straight one-pass unet {MAZE_OPTIONS} --json")
    summary = json.loads(stdout)
    exact, straight, *networks = planners = summary["planners"]
    assert (exit_code, summary["set"]["name"]) == (0, "maze-house-dev, 144 m")
    assert [planner["rule"] for planner in planners] == ["strict", "polyline", "tidy", "tidy"]
    assert straight["against_first"]["lost"] == 12 - straight["solved"]["solved"] > 0
    assert exact["parameters"] is None
    assert all(
        network[key] for network in networks for key in ("parameters", "cpu_minutes", "given")
    )
    for name in ("solved.png", "routes.png"):
        assert Image.open(Path("comparison", name)).width > 600


def test_saved_results_are_merged_only_if_routes_are_identical(wavesearch):
    wavesearch(f"compare exact {MAZE_OPTIONS} --out first")
    wavesearch("eval straight --district maze-house-dev --n 12 --out same")
    wavesearch("eval straight --district maze-house-dev --n 12 --seed 1 --out other")
    (same_record,), (other_record,) = Path("same").iterdir(), Path("other").iterdir()
    exit_code, stdout, _ = wavesearch(f"compare first {same_record} --json")
    exact, straight = json.loads(stdout)["planners"]
    assert (exit_code, exact["planner"], straight["planner"]) == (0, "exact", "straight")
    assert straight["given"] == "The endpoints alone"
    for arguments in (f"first {other_record}", f"first straight {MAZE_OPTIONS} --seed 1"):
        exit_code, _, stderr = wavesearch(f"compare {arguments}")
        assert (exit_code, "The routes differ" in stderr) == (2, True)


def test_record_in_run_directory_gets_runs_training_cost_without_running_it(wavesearch):
    run_directory = shutil.copytree(Path(__file__).parents[1] / "formats/v1/run", Path("run"))
    config = json.loads((run_directory / "config.json").read_bytes())
    config["training"] |= {"parameters": 123, "cpu_minutes": 4.5}
    (run_directory / "config.json").write_text(json.dumps(config))
    (record_path,) = run_directory.glob("results/*.json")
    (planner,) = json.loads(wavesearch(f"compare {record_path} --json")[1])["planners"]
    assert (planner["parameters"], planner["cpu_minutes"], planner["ms"]) == (123, 4.5, None)
    assert "prices" in planner["given"]


def test_saved_result_supplies_route_options(wavesearch):
    wavesearch("compare exact --district maze-house-dev --window 64 --n 3 --seed 2")
    exit_code, stdout, _ = wavesearch("compare comparison/ straight --out both --json")
    assert (exit_code, json.loads(stdout)["set"]["name"]) == (0, "maze-house-dev, 64 m")


def test_route_option_without_planner_is_rejected(wavesearch):
    exit_code, _, stderr = wavesearch("compare --district monaco")
    assert (exit_code, "no planner is named" in stderr) == (2, True)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 1, "entries": []}'])
def test_file_that_is_not_record_is_rejected(wavesearch, text):
    Path("bad.json").write_text(text)
    exit_code, _, stderr = wavesearch("compare bad.json")
    assert (exit_code, "bad.json is not a record" in stderr) == (2, True)


def test_queries_without_route_can_be_compared(wavesearch):
    exit_code, stdout, _ = wavesearch("compare exact straight --pairs no-route --split val --n 3")
    assert (exit_code, "-100.0" in stdout, "Solved by length" in stdout) == (0, True, False)


def test_default_comparison_shows_published_figures_in_separate_table(wavesearch):
    exit_code, stdout, _ = wavesearch("compare")
    measured, published = stdout.split("| Solved, % (as published)")
    assert (exit_code, "Solved by length" in measured, "76.4" in published) == (0, True, True)


def test_committed_comparisons_use_packaged_weights():
    run_names = {path.parent.name for path in get_packaged_path("runs").glob("*/config.json")}
    paths = get_packaged_path("docs/records/baselines").glob("*/comparison.json")
    entries = [entry for path in paths for entry in Comparison.read(path).entries]
    digests = {
        (entry.name, entry.report.weights_digest) for entry in entries if entry.name in run_names
    }
    assert digests
    assert digests == {(name, find_run(name).weights_digest) for name, _ in digests}
