"""wavesearch export"""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from wavesearch.cli import options
from wavesearch.cli.outputs import (
    check_outputs_differ_from_inputs,
    report_written,
    validate_output_files,
)


def export(
    district: Annotated[str, Option(help=options.DISTRICT_HELP)] = "helsinki",
    n: Annotated[int, Option(min=1, help="Routes in the set.")] = 500,
    pairs: options.Pairs = "thirds",
    split: options.SplitName = "test",
    window: Annotated[int, Option(min=1, help="The side of a window in metres.")] = 256,
    obstacles: options.ObstacleRule = None,
    seed: options.Seed = 0,
    out: Annotated[Path, Option(help="The file to write.")] = Path("routes.npz"),
    as_json: options.AsJson = False,
) -> None:
    """Write a route set as NumPy arrays: obstacles, prices, endpoints and paths."""
    validate_output_files([out], [".npz"])

    from wavesearch.files import expand_user_path
    from wavesearch.routes.archive import write_route_archive
    from wavesearch.routes.district import list_input_files
    from wavesearch.routes.finished import read_own_paths
    from wavesearch.routes.selection import select_route_set
    from wavesearch.routes.splits import describe_maze_shortage

    if (source := expand_user_path(district)).exists():
        check_outputs_differ_from_inputs([out], list_input_files(source))
    routes = select_route_set(
        district, pairs, split=split, window=window, obstacles=obstacles, n=n, seed=seed
    )
    write_route_archive(routes, out, read_own_paths(district, routes))
    if warning := describe_maze_shortage(routes):
        print(f"WARNING: {warning}", file=sys.stderr)
    summary = {"name": routes.name, "n": len(routes), "seed": seed, "files": [str(out)]}
    print(json.dumps(summary) if as_json else f"{routes.name}: {len(routes):,} routes")
    report_written(out)
