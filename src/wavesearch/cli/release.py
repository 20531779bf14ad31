"""wavesearch push, bundle and reproduce"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from wavesearch.cli import options
from wavesearch.cli.outputs import report_written, validate_output_files

if TYPE_CHECKING:
    from wavesearch.runs.run import Run

RunName = Annotated[str, Argument(metavar="RUN", help="A run's name, directory or Hub id.")]


def push(
    run: RunName,
    repo: Annotated[str, Argument(metavar="OWNER/NAME", help="The repository on the Hub.")],
    public: Annotated[bool, Option("--public", help="Make a new repository public.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the files.")] = False,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Upload a run to the Hugging Face Hub."""
    from wavesearch.release.push import collect_upload_files, push_files
    from wavesearch.runs.run import find_run

    pushed_run = find_run(run)
    _report_stale_records(pushed_run)
    files = collect_upload_files(pushed_run, repo, trust_code=trust_code)
    commit_url = None if dry_run else push_files(files, repo, public=public)
    sizes = {name: len(content) for name, content in files.items()}
    if as_json:
        print(json.dumps({"repo": repo, "bytes": sizes, "commit": commit_url}, indent=1))
        return
    for name, size in sizes.items():
        print(f"{size:>12,} bytes  {name}")
    if dry_run:
        visibility = "public" if public else "private"
        print(f"Nothing was sent. If {repo} is new, it would be {visibility}.")
    else:
        print(f"Pushed {commit_url}")


def bundle(
    run: RunName,
    out: Annotated[Path | None, Option(help="The bundle.", show_default="RUN.tar.gz")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Only the sets whose names start so; may be repeated."),
    ] = None,
    maps: Annotated[
        Path | None,
        Option(exists=True, file_okay=False, help="A directory that holds the sets' map files."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Pack a run with its maps, routes and outcomes, for reproduce."""
    from wavesearch.release.bundle import format_skipped_sets, write_bundle
    from wavesearch.runs.run import find_run

    bundled_run = find_run(run)
    out = out or Path(f"{Path(bundled_run.name).name}.tar.gz")
    validate_output_files([out], [".gz", ".tgz"])
    _report_stale_records(bundled_run)
    manifest, skipped_sets = write_bundle(bundled_run, out, only=only or (), maps_directory=maps)
    size = out.stat().st_size
    if skipped_sets:
        print(format_skipped_sets(skipped_sets), file=sys.stderr)
    if as_json:
        skipped = [skipped_set._asdict() for skipped_set in skipped_sets]
        summary = {"out": str(out), "bytes": size, **manifest.model_dump(), "skipped": skipped}
        print(json.dumps(summary, indent=1))
    elif manifest.price_map:
        print(f"{bundled_run.name}: {size / 1e6:.1f} MB, with its district and without its tracks")
    else:
        print(
            f"{bundled_run.name}: {size / 1e6:.1f} MB, route sets: {len(manifest.sets)} bundled, "
            f"{len(skipped_sets)} skipped"
        )
    report_written(out)


def reproduce(
    bundle: Annotated[
        Path, Argument(metavar="BUNDLE", help="A file that `wavesearch bundle` wrote.")
    ],
    n: Annotated[
        int | None, Option(min=1, help="Only each set's first routes.", show_default="all")
    ] = None,
    tolerance: Annotated[
        float, Option(min=0, max=100, help="The percent of a set's outcomes that may change.")
    ] = 0.2,
    threads: options.Threads = None,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Run a bundle's rollouts again, offline, and compare. Exits with 1 past the tolerance."""
    from wavesearch.release.bundle import reproduce_bundle
    from wavesearch.render.tables import format_table

    results = list(reproduce_bundle(bundle, n=n, threads=threads, trust_code=trust_code))
    passed = all(result.is_within(tolerance) for result in results)
    if as_json:
        sets = [result.to_json() for result in results]
        print(json.dumps({"passed": passed, "tolerance": tolerance, "sets": sets}, indent=1))
    else:
        print(format_table([result.create_row(tolerance) for result in results]), end="\n\n")
        outcome = "Reproduced" if passed else "NOT reproduced"
        print(f"{outcome} within {tolerance:g} % of each row.")
    if not passed:
        raise Exit(1)


def _report_stale_records(run: Run) -> None:
    for path in run.list_stale_records():
        print(f"Skipped {path}: it was made with other weights.", file=sys.stderr)
