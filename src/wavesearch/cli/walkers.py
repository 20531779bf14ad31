"""wavesearch walkers"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from wavesearch.cli import options
from wavesearch.cli.outputs import report_written, validate_output_directory, validate_output_files
from wavesearch.errors import InputError


def walkers(
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="WALKER",
            help="A shipped walker, a run's directory, or a policy.bin.",
            show_default="all shipped walkers that accept the size",
        ),
    ] = None,
    n: Annotated[int, Option(min=1, help="Mazes per suite and size.")] = 100,
    sizes: Annotated[
        list[int] | None,
        Option(
            "--size",
            metavar="<int>",
            help="The maze size in cells; may be repeated.",
            show_default="several",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, help="The mazes' seed.")] = 0,
    gif: Annotated[Path | None, Option(help="Animate one episode instead of scoring.")] = None,
    out: Annotated[Path | None, Option(help="A directory for the record and the plots.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Score small networks that solve a maze one move at a time."""
    names, sizes = list(dict.fromkeys(names or ())), sorted(set(sizes or ()))
    if gif and (len(names) != 1 or len(sizes) > 1 or out):
        raise InputError(
            "--gif shows one episode. Name one walker, at most one --size, and no --out."
        )
    validate_output_files([gif] if gif else [], [".gif"])

    from wavesearch.comparison import walkers as comparison
    from wavesearch.files import write_text
    from wavesearch.render.tables import format_table
    from wavesearch.walkers.loading import list_packaged_walkers, load_walker

    selected = [load_walker(name) for name in names or list_packaged_walkers()]
    if len({walker.name for walker in selected}) < len(selected):
        raise InputError("Two of these walkers have the same name. Rename one's directory or file.")
    if gif:
        outcome = comparison.write_walker_gif(selected[0], gif, sizes[0] if sizes else None, seed)
        _report_episode(outcome, gif, as_json)
        return
    for walker in selected if sizes else ():
        if names:
            walker.policy.validate_maze_size(walker.name, sizes[-1])
        elif (limit := walker.policy.max_maze_size) and limit < sizes[-1]:
            print(f"Skipped {walker.name} above {limit} cells a side, its limit.", file=sys.stderr)
    if out:
        validate_output_directory(out)
        out.mkdir(parents=True, exist_ok=True)
    record = comparison.score_walkers(selected, sizes, n=n, seed=seed)
    if as_json:
        print(json.dumps(record, indent=1))
    else:
        print(format_table(list(comparison.create_table_rows(record["rows"]))))
        print(f"\nn {n}, seed {seed}, on {record['hardware']}. In brackets: 95 % intervals.")
        for warning in record["warnings"]:
            print(f"WARNING: {warning}")
    if out:
        write_text(out / "walkers.json", json.dumps(record, separators=(",", ":")) + "\n")
        report_written(out / "walkers.json", *comparison.write_plots(record["rows"], out))


def _report_episode(outcome: dict[str, Any], gif_path: Path, as_json: bool) -> None:
    """Print `outcome`, and exit with code 1 unless the goal was reached."""
    if as_json:
        print(json.dumps(outcome | {"files": [str(gif_path)]}))
    else:
        result = "reached the goal" if outcome["reached"] else "had not reached the goal"
        print(
            f"{outcome['walker']} {result} after {outcome['moves']} moves; "
            f"the shortest path has {outcome['optimum']}."
        )
    report_written(gif_path)
    if not outcome["reached"]:
        raise Exit(1)
