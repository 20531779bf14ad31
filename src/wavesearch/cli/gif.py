"""wavesearch gif"""

import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option
from typer.core import TyperCommand

from wavesearch.cli import options, upstream_options
from wavesearch.cli.outputs import report_written, validate_output_files
from wavesearch.errors import InputError

if TYPE_CHECKING:
    from wavesearch.evaluation.scoring import RouteScore
    from wavesearch.search.route import Route, Step


class GifCommand(TyperCommand):
    """It lets --save-frames take an optional .npz path, which Typer cannot declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rewritten: list[str] = []
        for argument in args:
            if argument.startswith("--save-frames="):
                argument = argument.replace("--save-frames", "--frames-file", 1)
            elif rewritten[-1:] == ["--save-frames"] and argument.lower().endswith(".npz"):
                rewritten[-1] = "--frames-file"
            rewritten.append(argument)
        return super().parse_args(ctx, rewritten)


def gif(
    run: options.RunName,
    route: Annotated[
        int | None,
        Option(min=0, help="Its number in the set, as eval reports it.", show_default="0"),
    ] = None,
    district: Annotated[
        str | None,
        Option(help=options.DISTRICT_HELP, show_default="the network's; usually helsinki"),
    ] = None,
    pairs: options.Pairs = "thirds",
    split: upstream_options.SplitName = None,
    window: options.Window = None,
    obstacles: options.ObstacleRule = None,
    prefer: options.Prefer = None,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None,
        Option(
            help="A .gif; an .html player with every pass; or a filmstrip as .png, .svg or .pdf.",
            show_default="route-K.gif",
        ),
    ] = None,
    scale: Annotated[
        int | None, Option(min=1, help="Pixels per cell.", show_default="to fit 800 pixels")
    ] = None,
    ms: Annotated[
        int | None, Option(help="Milliseconds per pass.", show_default="about 8 s in all")
    ] = None,
    panels: Annotated[
        int | None, Option(min=1, max=60, help="Passes in a filmstrip.", show_default="6")
    ] = None,
    show_teacher: Annotated[
        bool, Option("--show-teacher", help="Draw the optimal path on every frame.")
    ] = False,
    save_frames: Annotated[
        bool,
        Option(
            "--save-frames",
            help="Also write each frame as a PNG, into a directory beside the GIF. "
            "--save-frames FILE.npz writes them and the scratchpads as arrays instead.",
        ),
    ] = False,
    frames_file: Annotated[Path | None, Option(hidden=True)] = None,  # see GifCommand
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
    crops: upstream_options.Crops = None,
    store: upstream_options.StoreName = None,
    tag: upstream_options.Tag = None,
    cleanup_run: upstream_options.CleanupRun = None,
    cleanup_input: upstream_options.CleanupInput = "final",
) -> None:
    """Animate the search for one route of a set. Exits with 1 unless it is found."""
    validate_output_files([out] if out else [], (".gif", ".html", *options.PLOT_SUFFIXES))
    validate_output_files([frames_file] if frames_file else [], (".npz",))
    suffix = out.suffix.lower() if out else ".gif"
    if suffix != ".gif" and (scale or ms is not None or save_frames or frames_file):
        raise InputError(f"--scale, --ms and --save-frames are for a GIF, and {out} is not one.")
    if show_teacher and suffix == ".html":
        raise InputError("--show-teacher is for a GIF or a filmstrip. A player has that control.")
    if panels and suffix not in options.PLOT_SUFFIXES:
        raise InputError("--panels is for a filmstrip. End --out in .png, .svg or .pdf.")

    from wavesearch.evaluation.route_sets import RouteOptions, get_example_by_id
    from wavesearch.evaluation.scoring import score_route
    from wavesearch.evaluation.verdicts import format_verdict
    from wavesearch.networks.runtime import Runtime
    from wavesearch.planners import resolve_planner
    from wavesearch.prices.preference import load_preference
    from wavesearch.render.gif import write_search_gif

    source, store_routes = resolve_planner(run), None
    if source.checkpoint_path or crops or store or cleanup_run or frames_file:
        from wavesearch.upstream import flags

        store_routes = flags.select_store_routes(
            source.local_checkpoint_path,
            crops,
            store,
            split=split,
            window=window,
            n=None,
            has_district=bool(district or prefer),
        )
    if store_routes:
        window, scale = store_routes.window_size, scale or flags.DEFAULT_GIF_SCALE
        ms = flags.DEFAULT_GIF_FRAME_MS if ms is None else ms
        route = flags.DEFAULT_GIF_ROUTE if route is None else route
    route_id = route or 0
    planner = source.load(Runtime(engine, device, threads, window), trust_code)
    preference = load_preference(prefer, planner) if prefer else None
    route_options = RouteOptions(pairs, split or "test", window, obstacles, seed, preference)
    routes = store_routes or route_options.select_route_set(planner, district, route_id + 1)
    example = get_example_by_id(routes, route_id)
    query = example.query
    planner = planner.bind_routes([(route_id, query)])

    def describe_route(result: Route) -> str:
        return format_verdict(result, score_route(example, result.output, planner))

    trace = planner.trace(*query, ignore_prices=True)  # as in `eval`, whose route this is
    steps: Iterable[Step] = chain(planner.get_initial_steps(query), trace)
    if cleanup_run:
        cleanup_runtime = Runtime(engine, device, threads, planner.window_size)
        cleanup_planner = resolve_planner(cleanup_run).load(cleanup_runtime, trust_code)
        steps = flags.append_cleanup_pass(planner, steps, cleanup_planner, cleanup_input)
    if frames_file:
        steps = saved_steps = list(steps)
    out = out or Path(f"route-{route_id}-{tag}.gif" if tag else f"route-{route_id}.gif")
    title = f"{routes.name}, route {route_id}"
    if suffix in options.PLOT_SUFFIXES:
        from wavesearch.render.filmstrip import write_filmstrip

        result = write_filmstrip(
            out, steps, panel_count=panels or 6, show_teacher=show_teacher, verdict=describe_route
        )
    elif suffix == ".html":
        from wavesearch.web.export import write_player

        result = write_player(out, title, planner, query, steps)
    else:
        frames_directory = out.with_name(f"{out.stem}-frames") if save_frames else None
        result = write_search_gif(
            out,
            *query,
            steps,
            scale=scale,
            frame_ms=ms,
            frames_directory=frames_directory,
            show_teacher=show_teacher,
            verdict=describe_route,
        )
    if frames_file:
        flags.write_frame_archive(frames_file, out, planner, saved_steps, route_id)
    paths = [out, frames_file] if frames_file else [out]
    score = score_route(example, result.output, planner)
    report_outcome(planner.name, f"on {title}", result, paths, as_json, score)


gif.typer_class = GifCommand  # type: ignore[attr-defined]


def report_outcome(
    planner_name: str,
    location: str,
    route: Route,
    paths: list[Path],
    as_json: bool,
    score: RouteScore | None = None,
) -> None:
    """Print the outcome of an animated search and its files. Exit with 1 unless it is found."""
    from wavesearch.evaluation.verdicts import format_verdict
    from wavesearch.render.frames import format_outcome
    from wavesearch.routing.export import summarize_route

    fields = {"planner": planner_name, **summarize_route(route)}
    outcome = f"{format_outcome(route)}, {route.passes} passes. {route.reason}"
    text = f"{planner_name} {location}: {outcome}".rstrip()
    if score:
        verdict = format_verdict(route, score)
        fields |= {"solved": score.solved, "rule": score.rule, "verdict": verdict}
        text += f"\n{verdict} ({score.rule} rule)."
    print(json.dumps({**fields, "files": list(map(str, paths))}) if as_json else text)
    report_written(*paths)
    if route.status != "found":
        raise Exit(1)
