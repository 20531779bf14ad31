"""wavesearch compare"""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from wavesearch.cli import options
from wavesearch.cli.outputs import report_written, validate_output_directory

_ROUTE_OPTIONS = ("district", "pairs", "split", "window", "obstacles", "prefer", "n", "seed")


def compare(
    context: Context,
    runs: Annotated[
        list[str] | None,
        Argument(
            metavar="RUN",
            help=f"{options.PLANNER_HELP} Also straight, vlm[:MODEL], answers:FILE, or saved "
            "records. The others are measured against the first.",
            show_default="the recorded comparison",
        ),
    ] = None,
    district: Annotated[str, Option(help=options.DISTRICT_HELP)] = "helsinki",
    n: Annotated[int, Option(min=1, help="Routes in the set.")] = 500,
    pairs: options.Pairs = "thirds",
    split: options.SplitName = "test",
    window: Annotated[
        int | None,
        Option(
            min=1,
            help="The side of a window in metres, for every planner.",
            show_default="the smallest of the runs', or 256",
        ),
    ] = None,
    obstacles: options.ObstacleRule = None,
    prefer: options.Prefer = None,
    seed: options.Seed = 0,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    trust_code: options.TrustCode = False,
    out: Annotated[Path, Option(help="The directory for the record and the plots.")] = Path(
        "comparison"
    ),
    plot_format: Annotated[
        Literal["png", "svg", "pdf"], Option("--format", help="The format of the plots.")
    ] = "png",
    as_json: options.AsJson = False,
) -> None:
    """Score several planners on the same routes.

    It prints tables, and writes a record, a plot by length and a contact sheet of drawings. A
    saved record is not scored again, and supplies the defaults of the route set's options.
    """
    from wavesearch.comparison import views
    from wavesearch.comparison.candidates import DEFAULT_COMPARISON, compare_planners
    from wavesearch.comparison.published import format_published_table
    from wavesearch.comparison.results import COMPARISON_FILE
    from wavesearch.files import get_packaged_path
    from wavesearch.networks.runtime import Runtime

    validate_output_directory(out)
    out.mkdir(parents=True, exist_ok=True)
    comparison = compare_planners(
        runs or [str(get_packaged_path(DEFAULT_COMPARISON))],
        {name: context.params[name] for name in _ROUTE_OPTIONS if options.is_given(context, name)},
        Runtime(engine, device, threads),
        trust_code=trust_code,
    )
    comparison.save(out / COMPARISON_FILE)
    if as_json:
        print(json.dumps(views.summarize_comparison(comparison), indent=1))
    else:
        print(views.format_comparison(comparison))
        if not runs:
            print(f"\n{format_published_table()}")
    report_written(out / COMPARISON_FILE, *views.write_plots(comparison, out, f".{plot_format}"))
