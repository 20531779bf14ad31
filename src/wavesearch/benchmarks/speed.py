"""Time per route of trained runs, beside the published architecture and the exact planner."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched, product
from statistics import fmean
from typing import Any

from tqdm import tqdm

from wavesearch.benchmarks.measurement import measure_resources, run_in_subprocess
from wavesearch.config import suggest_name
from wavesearch.errors import InputError, QueryTooLargeError
from wavesearch.files import FORMAT_VERSION
from wavesearch.hardware import (
    describe_hardware,
    get_core_count,
    get_library_versions,
    get_peak_memory_mb,
    supports_bf16,
)
from wavesearch.networks.published.planner import create_untrained_planner
from wavesearch.networks.runtime import Engine, Runtime
from wavesearch.planners import PlannerSource, resolve_planner
from wavesearch.routes.district import load_district
from wavesearch.routes.sampling import route_set, sample_map_pairs
from wavesearch.routes.sets import PUBLISHED_WINDOW
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner
from wavesearch.search.route import validate_output

BENCHMARK_DISTRICTS = {"city": "helsinki", "maze": "maze-house"}  # by the record's `ground`
DISTANCES_M = (64, 256, 1024, 4096)
BATCH_SIZE = 30  # routes that one candidate runs before the next one takes its turn
MEMORY_ROUTE_COUNT = 8
PUBLISHED_LABEL, EXACT_LABEL = "published", "exact"
_ENGINES: tuple[Engine, ...] = ("onnx", "torch")

type Row = dict[str, Any]


@dataclass(frozen=True)
class SpeedOptions:
    """The options of `wavesearch bench`. An empty sequence selects the default."""

    n: int = 30  # routes in each set
    seed: int = 0
    thread_counts: Sequence[int] = ()  # by default 1, and every core
    engines: Sequence[str] = ()  # by default, all that are installed
    map_types: Sequence[str] = ()  # keys of BENCHMARK_DISTRICTS; by default, all
    round_count: int = 3  # the median round is reported, since a shared machine's speed drifts
    large_map: str = "helsinki"  # the city for the distance measurements
    max_distance_m: int = DISTANCES_M[-1]
    measure_memory: bool = True


@dataclass(frozen=True)
class _Candidate:
    label: str  # the record's `planner`
    source: PlannerSource | None  # None for the published architecture with random weights
    engine: Engine | None = None
    precision: str = "fp32"

    @property
    def needs_class_planes(self) -> bool:
        return bool(self.source and self.source.spec.needs_class_planes)

    @property
    def network_name(self) -> str:
        return self.source.spec.name if self.source else PUBLISHED_LABEL

    def load(self, thread_count: int) -> Planner:
        runtime = Runtime(self.engine or "auto", threads=thread_count)
        if self.source is None:
            return create_untrained_planner(runtime, bf16=self.precision == "bf16")
        planner = self.source.load(runtime)
        if planner.reads_whole_map or planner.window_size == PUBLISHED_WINDOW:
            return planner
        return self.source.load(replace(runtime, window=PUBLISHED_WINDOW))

    def to_json(self) -> Row:
        return {"planner": self.label, "engine": self.engine, "precision": self.precision}


@dataclass(frozen=True)
class _Measurement:
    """The cost of one route."""

    seconds: float
    pass_count: int
    token_count: int
    is_found: bool | None  # None where the output is not validated


def run_speed_benchmark(run_names: Sequence[str], options: SpeedOptions) -> Row:
    """Return the record of the looped networks `run_names`, all timed on the same routes.

    `races` has the milliseconds per route in 256 m windows, `ratios` each run's speed-up over the
    published architecture, and `memory` each candidate's peak. `distances` has the time on
    whole maps of the exact planner, and of the runs of the first run's network.
    """
    map_types = _validate_choices("map type", options.map_types, list(BENCHMARK_DISTRICTS))
    installed = _ENGINES if Runtime().uses_onnx else ("torch",)
    engine_names = _validate_choices("installed engine", options.engines, installed)
    engines = [engine for engine in _ENGINES if engine in engine_names]
    runs = _resolve_runs(run_names, engines[0])
    exact = _Candidate(EXACT_LABEL, resolve_planner("exact"), None, "fp64")
    networks = [*runs, _Candidate(PUBLISHED_LABEL, None)]
    candidates = [replace(network, engine=engine) for network, engine in product(networks, engines)]
    if "torch" in engines and supports_bf16():
        candidates.append(_Candidate(PUBLISHED_LABEL, None, "torch", "bf16"))
    candidates.append(exact)

    large_maps = BENCHMARK_DISTRICTS | {"city": options.large_map}
    distances_m = [distance for distance in DISTANCES_M if distance <= options.max_distance_m]
    first_network_runs = [run for run in runs if run.network_name == runs[0].network_name]
    distance_jobs = list(product(map_types, distances_m, (*first_network_runs, exact)))
    if distance_jobs and "city" in map_types:
        load_district(options.large_map)  # so that an invalid name fails before the measurements
    thread_counts = options.thread_counts or sorted({1, get_core_count()})
    window_rows = [
        row
        for map_type, thread_count in product(map_types, dict.fromkeys(thread_counts))
        for row in _measure_windows(candidates, map_type, thread_count, options)
    ]
    distance_rows = [
        run_in_subprocess(
            _measure_distance, candidate, map_type, large_maps[map_type], distance_m, options
        )
        for map_type, distance_m, candidate in tqdm(distance_jobs, "distances", disable=None)
    ]
    memory_rows = [
        run_in_subprocess(_measure_memory, candidate, options.seed)
        for candidate in (candidates if options.measure_memory else [])
    ]
    run_rows = [
        {"planner": run.label, "run": source.run.name, "weights_digest": source.weights_digest}
        for run in runs
        if (source := run.source) and source.run
    ]
    return {
        "format": FORMAT_VERSION,
        "run": run_rows[0]["run"],
        "weights_digest": run_rows[0]["weights_digest"],
        "runs": run_rows,
        "n": options.n,
        "seed": options.seed,
        "rounds": options.round_count,
        "hardware": describe_hardware(),
        "versions": get_library_versions("torch", "onnxruntime", "numba"),
        "ratios": [row for run in runs for row in compute_speedups(window_rows, run.label)],
        "races": window_rows,
        "memory": memory_rows,
        "distances": list(filter(None, distance_rows)),
    }


def compute_speedups(window_rows: Iterable[Row], label: str) -> list[Row]:
    """Return the published architecture's time ÷ that of the planner `label`, for each setting.

    A row has the ratio on each engine in fp32, and `best` for each planner's fastest candidate.
    """
    groups: defaultdict[tuple[str, int, bool], list[Row]] = defaultdict(list)
    for row in window_rows:
        groups[row["ground"], row["threads"], row["batched"]].append(row)

    def compute_ratio(rows: list[Row], engine: Engine | None = None) -> float | None:
        if engine:
            rows = [row for row in rows if (row["engine"], row["precision"]) == (engine, "fp32")]
        published_ms, run_ms = (
            min((row["ms"] for row in rows if row["planner"] == planner), default=None)
            for planner in (PUBLISHED_LABEL, label)
        )
        return published_ms and run_ms and round(published_ms / run_ms, 1)

    return [
        {"planner": label, "ground": map_type, "threads": thread_count, "batched": is_batched}
        | {engine: compute_ratio(rows, engine) for engine in _ENGINES}
        | {"best": compute_ratio(rows)}
        for (map_type, thread_count, is_batched), rows in groups.items()
    ]


def _validate_choices(option: str, names: Sequence[str], choices: Sequence[str]) -> list[str]:
    for name in names:
        if name not in choices:
            raise InputError(f"There is no {option} {name!r}. {suggest_name(name, choices)}")
    return list(dict.fromkeys(names or choices))


def _resolve_runs(run_names: Sequence[str], engine: Engine) -> list[_Candidate]:
    """A run's label is the name of its network, or its own name where that would be ambiguous."""
    sources = {name: resolve_planner(name) for name in run_names}
    network_names = [PUBLISHED_LABEL, *(source.spec.name for source in sources.values())]
    candidates: dict[str, _Candidate] = {}
    for name, source in sources.items():
        if not (source.run and isinstance(source.load(Runtime(engine)), LoopedPlanner)):
            raise InputError(
                f"{name} is not a run of a looped network. Name one, such as frontier."
            )
        label = source.spec.name if network_names.count(source.spec.name) == 1 else source.run.name
        if label in (PUBLISHED_LABEL, EXACT_LABEL, *candidates):
            label = f"{label} (run {len(candidates) + 1})"
        candidates[label] = _Candidate(label, source, engine)
    return list(candidates.values())


def _load_queries(district_name: str, candidate: _Candidate, n: int, seed: int) -> list[Query]:
    district = load_district(district_name, classes=candidate.needs_class_planes)
    routes = route_set(district, n=n, seed=seed)
    return list(map(routes.get_query, range(n)))


def _measure_windows(
    candidates: Sequence[_Candidate], map_type: str, thread_count: int, options: SpeedOptions
) -> list[Row]:
    """The candidates alternate, so that a drift in the machine's speed affects all alike."""
    district_name, n, round_count = BENCHMARK_DISTRICTS[map_type], options.n, options.round_count
    queries = [_load_queries(district_name, candidate, n, options.seed) for candidate in candidates]
    planners = [candidate.load(thread_count) for candidate in candidates]
    for index, planner in enumerate(planners):
        _time_queries(candidates[index], planner, queries[index][:1])  # compiles and warms up
    rounds: defaultdict[tuple[int, bool], list[list[_Measurement]]]
    rounds = defaultdict(lambda: [[] for _ in range(round_count)])
    batches = batched(range(n), BATCH_SIZE, strict=False)
    schedule = list(product(range(round_count), batches, (False, True), range(len(candidates))))
    progress = tqdm(schedule, f"{map_type}, threads: {thread_count}", disable=None)
    for round_index, route_indices, is_batched, index in progress:
        batch = [queries[index][route_index] for route_index in route_indices]
        for call in [batch] if is_batched else [[query] for query in batch]:
            measurements = _time_queries(candidates[index], planners[index], call)
            rounds[index, is_batched][round_index] += measurements
    return [
        {"ground": map_type, "threads": thread_count, "batched": is_batched}
        | candidates[index].to_json()
        | _summarize_median_round(candidate_rounds)
        for (index, is_batched), candidate_rounds in rounds.items()
    ]


def _measure_distance(
    candidate: _Candidate, map_type: str, district_name: str, distance_m: int, options: SpeedOptions
) -> Row | None:
    """Time single routes on a whole map. None if it is too small, or too large for the planner."""
    district = load_district(district_name, classes=candidate.needs_class_planes)
    if distance_m > max(district.ground.shape):
        return None
    count = max(options.n * DISTANCES_M[0] // distance_m, min(options.n, 3))
    routes = sample_map_pairs(district, (0.9 * distance_m, distance_m), n=count, seed=options.seed)
    planner, queries = candidate.load(1), list(map(routes.get_query, range(count)))
    try:
        for query in queries:
            planner.validate_query(query)
    except QueryTooLargeError:
        return None
    _time_queries(candidate, planner, [queries[0]._replace(goal=queries[0].start)])
    measurements = [_time_queries(candidate, planner, [query])[0] for query in queries]
    return {
        "ground": map_type,
        "map": district.footprint.source,
        "apart_m": distance_m,
        "planner": candidate.label,
        **_summarize(measurements),
        "peak_mb": get_peak_memory_mb(),
    }


def _measure_memory(candidate: _Candidate, seed: int) -> Row:
    queries = _load_queries(BENCHMARK_DISTRICTS["city"], candidate, MEMORY_ROUTE_COUNT, seed)
    _time_queries(candidate, candidate.load(get_core_count()), queries)
    return candidate.to_json() | {"peak_mb": get_peak_memory_mb()}


def _time_queries(
    candidate: _Candidate, planner: Planner, queries: Sequence[Query]
) -> list[_Measurement]:
    """Time one call with its validation. Random weights draw noise, which is not validated."""
    with measure_resources() as usage:
        outputs = planner.plan_batch(queries)
        found = [
            validate_output(query, output, planner.line_width).status == "found"
            if candidate.source
            else None
            for query, output in zip(queries, outputs, strict=True)
        ]
    return [
        _Measurement(usage["wall_s"] / len(queries), output.passes, output.token_count, is_found)
        for output, is_found in zip(outputs, found, strict=True)
    ]


def _summarize(measurements: Sequence[_Measurement]) -> Row:
    outcomes = [measurement.is_found for measurement in measurements]
    return {
        "n": len(measurements),
        "found": None if None in outcomes else outcomes.count(True),
        "ms": round(1000 * fmean(measurement.seconds for measurement in measurements), 2),
        "passes": round(fmean(measurement.pass_count for measurement in measurements), 1),
        "tokens": round(fmean(measurement.token_count for measurement in measurements)),
    }


def _summarize_median_round(rounds: Sequence[Sequence[_Measurement]]) -> Row:
    summaries = sorted(map(_summarize, rounds), key=lambda summary: summary["ms"])
    return summaries[len(summaries) // 2] | {"rounds_ms": [summary["ms"] for summary in summaries]}
