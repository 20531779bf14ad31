"""wavesearch bench"""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from wavesearch.cli import main, options, outputs
from wavesearch.errors import InputError

_DEFAULT_RUN = "frontier"
_TABLE_TITLES = {
    "races": "Milliseconds per route, in 256 m windows",
    "memory": "Peak memory of a process that runs eight of the city routes",
    "distances": "On the whole map, one route at a time on one thread",
    "ratios": "The published architecture's time ÷ each run's",
    "costs": "Seconds and peak memory, each in a new process",
}


def bench(
    run_names: Annotated[
        list[str] | None,
        Argument(metavar="RUN", help="Runs of looped networks.", show_default=_DEFAULT_RUN),
    ] = None,
    part: Annotated[
        Literal["race", "commands"],
        Option(help="commands: the time and memory of every command and public function."),
    ] = "race",
    only: Annotated[
        list[str] | None,
        Option(metavar="ITEM", help="Of the commands part, such as eval; may be repeated."),
    ] = None,
    n: Annotated[int, Option(min=1, help="Routes in each set.")] = 30,
    threads: Annotated[
        list[int] | None,
        Option(min=1, metavar="<int>", help="May be repeated.", show_default="1, and every core"),
    ] = None,
    engines: Annotated[
        list[str] | None,
        Option("--engine", metavar="onnx|torch", help="May be repeated.", show_default="both"),
    ] = None,
    map_types: Annotated[
        list[str] | None,
        Option("--map-type", metavar="city|maze", help="May be repeated.", show_default="both"),
    ] = None,
    rounds: Annotated[int, Option(min=1, help="Repetitions; the median is reported.")] = 3,
    large_map: Annotated[
        str, Option("--map", help="A district or map file for endpoints 64 m to 4 km apart.")
    ] = "helsinki",
    max_distance: Annotated[
        int,
        Option(min=0, help="In metres, on whole maps, for the first RUN's network; 0 skips them."),
    ] = 4096,
    memory: Annotated[bool, Option(help="Measure each planner's peak memory.")] = True,
    seed: options.Seed = 0,
    output_path: Annotated[
        Path | None, Option("--out", help="Also write the record to this JSON file.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Time runs beside the published architecture and the exact planner, or time commands."""
    from wavesearch.benchmarks.commands import measure_workloads
    from wavesearch.benchmarks.speed import SpeedOptions, run_speed_benchmark
    from wavesearch.files import write_json
    from wavesearch.render.tables import format_table

    outputs.validate_output_files([output_path] if output_path else [], [".json"])
    run_names = run_names or [_DEFAULT_RUN]
    speed_options = SpeedOptions(
        n=n,
        seed=seed,
        thread_counts=threads or (),
        engines=engines or (),
        map_types=map_types or (),
        round_count=rounds,
        large_map=large_map,
        max_distance_m=max_distance,
        measure_memory=memory,
    )
    if part == "commands":
        if (run_names, speed_options) != ([_DEFAULT_RUN], SpeedOptions(seed=seed)):
            raise InputError(
                "--part commands takes only --only, --seed, --out and --json. Leave out RUN and "
                "the other options."
            )
        record = measure_workloads(only or [], seed, main)
    elif only:
        raise InputError("--only selects among the commands. Add --part commands.")
    else:
        record = run_speed_benchmark(run_names, speed_options)
    if as_json:
        print(json.dumps(record, indent=1))
    else:
        for key, title in _TABLE_TITLES.items():
            if record.get(key):
                rows = [{name: _format_cell(row[name]) for name in row} for row in record[key]]
                print(f"{title}\n\n{format_table(rows)}\n")
        print(f"Seed {seed}, on {record['hardware']}")
    if output_path:
        write_json(output_path, record)
        outputs.report_written(output_path)


def _format_cell(value: object) -> object:
    return ", ".join(map(str, value)) if isinstance(value, list) else value
