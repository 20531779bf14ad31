"""wavesearch eval"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Context, Option

from wavesearch.cli import options, upstream_options
from wavesearch.cli.examples import report_agreement, validate_example_options
from wavesearch.cli.outputs import report_written, validate_output_directory, validate_output_files
from wavesearch.errors import InputError

if TYPE_CHECKING:
    from wavesearch.planners import PlannerSource

DEFAULT_ROUTE_COUNT = 500


def evaluate(
    context: Context,
    run: options.RunName,
    district: Annotated[
        list[str] | None,
        Option(
            metavar="<str>",
            help=f"{options.DISTRICT_HELP} May be repeated.",
            show_default="the network's; usually helsinki, monaco, maze-house, maze-thin",
        ),
    ] = None,
    n: Annotated[
        int | None,
        Option(min=1, help="Routes in each set.", show_default=str(DEFAULT_ROUTE_COUNT)),
    ] = None,
    mode: Annotated[
        Literal["free", "scheduled", "both", "capped"] | None,
        Option(
            help="free runs the network alone; scheduled forces the teacher's states; capped "
            "stops a published network after the teacher's 2n + 4 passes.",
            show_default="free",
        ),
    ] = None,
    max_passes: Annotated[
        int | None,
        Option(min=1, help="Stop each rollout after this many.", show_default="the network's own"),
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Plot solved against passes, as .png, .svg or .pdf.")
    ] = None,
    pairs: options.Pairs = "thirds",
    split: upstream_options.SplitName = None,
    window: options.Window = None,
    obstacles: options.ObstacleRule = None,
    prefer: options.Prefer = None,
    examples: options.Examples = None,
    name_files: options.NameFiles = False,
    seed: options.Seed = 0,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    save: Annotated[
        bool, Option("--save", help="Write each set's per-route records to the run's results/.")
    ] = False,
    out: Annotated[Path | None, Option(help="Write them to this directory instead.")] = None,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
    crops: upstream_options.Crops = None,
    store: upstream_options.StoreName = None,
    tag: upstream_options.Tag = None,
    start: upstream_options.Start = "1",
    checkpoint: upstream_options.Checkpoint = None,
    grid: upstream_options.Grid = None,
    save_pads: upstream_options.SavePads = None,
) -> None:
    """Score a planner on held-out and unseen maps, or against example tracks."""
    from wavesearch.evaluation import evaluate as evaluation
    from wavesearch.evaluation.route_sets import RouteOptions
    from wavesearch.networks.runtime import Runtime
    from wavesearch.planners import resolve_planner
    from wavesearch.prices.preference import load_preference
    from wavesearch.runs.card import refresh_card

    if examples:
        validate_example_options(context, district or [])
    source = resolve_planner(str(checkpoint or run))
    upstream_flags = crops, store, save_pads, grid is not None, start != "1", mode == "capped"
    uses_upstream, store_routes = any([source.checkpoint_path, *upstream_flags]), None
    if uses_upstream:
        from wavesearch.upstream import flags, modes

        store_routes = flags.select_store_routes(
            source.local_checkpoint_path,
            crops,
            store,
            split=split,
            window=window,
            n=n or flags.DEFAULT_ROUTE_COUNT,
            has_district=bool(district or prefer),
        )
        window = store_routes.window_size if store_routes else window
    planner = source.load(Runtime(engine, device, threads, window), trust_code)
    preference = load_preference(prefer, planner) if prefer else None
    if examples:
        out = out or (_get_results_directory(source, run) if save else None)
        report_agreement(context, source, planner, preference, out)
        return

    mode_arguments: list[Any]
    if uses_upstream:
        flags.validate_grid(planner, grid)
        mode_arguments = modes.select_modes(planner, mode, start, bool(store_routes))
    else:
        mode_names = ["free", "scheduled"] if mode == "both" else [mode or "free"]
        mode_arguments = [{"mode": name} for name in mode_names]
    if mode in ("scheduled", "both"):
        evaluation.apply_mode(planner, "scheduled")  # rejects a planner without states
    evaluation.apply_max_passes(planner, max_passes)  # likewise
    validate_output_files([plot] if plot else [], options.PLOT_SUFFIXES)
    if save_pads:
        validate_output_files([save_pads], [save_pads.suffix.lower()])
    if out is None and (save or (store_routes and source.local_checkpoint_path)):
        out = _get_results_directory(source, run)
    if out:
        validate_output_directory(out)

    # All sets are selected first, so that an invalid district costs no rollouts.
    route_options = RouteOptions(pairs, split or "test", window, obstacles, seed, preference)
    print_notice = partial(print, file=sys.stderr)
    route_sets = (
        [store_routes]
        if store_routes
        else route_options.select_route_sets(
            planner, district, n or DEFAULT_ROUTE_COUNT, print_notice
        )
    )
    archive = flags.ScratchpadArchive(save_pads, planner, route_sets) if save_pads else None
    if out:
        out.mkdir(parents=True, exist_ok=True)

    summaries, curves = [], {}
    for routes in route_sets:
        for arguments in mode_arguments:
            report = evaluation.evaluate(
                planner,
                routes,
                weights_digest=source.weights_digest,
                trained_on=source.trained_on,
                progress=True,
                max_passes=max_passes,
                on_outputs=archive.create_collector(routes, arguments["mode"]) if archive else None,
                **arguments,
            )
            summaries.append(report.summarize())
            label = f"{routes.name}, n {len(routes)}" + f", {report.mode}" * (report.mode != "free")
            curves[label] = report.compute_pass_curve()
            if not as_json:
                print(report, end="\n\n", flush=True)
            if out:
                report_written(report.save(out, tag))
    if save and source.run and source.run.is_writable:
        refresh_card(source.run)
    if plot:
        from wavesearch.render.plots import write_success_plot

        panels = {"Under the primary rule": curves}
        write_success_plot(plot, planner.name, ["Pass limit"], panels, is_cumulative=True)
        report_written(plot)
    if archive:
        report_written(archive.write())
    if as_json:
        print(json.dumps(summaries, indent=1))


def _get_results_directory(source: "PlannerSource", name: str) -> Path:
    """Return the default of --out: results/ in the run's directory, or beside the checkpoint."""
    if path := source.local_checkpoint_path:
        return path.parent / "results" / path.stem
    if source.run and source.run.is_writable:
        return source.run.directory / "results"
    raise InputError(f"{name} has no writable run directory for --save. Name one with --out.")
