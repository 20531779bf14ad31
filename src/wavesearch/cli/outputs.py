"""Validate output paths, and report written files on stderr."""

import sys
from collections.abc import Sequence
from pathlib import Path

from wavesearch.errors import InputError
from wavesearch.files import validate_target


def validate_output_files(paths: Sequence[Path], suffixes: Sequence[str]) -> None:
    """Raise InputError unless each of `paths` has one of `suffixes` and a valid location.

    Call it before any work, so that an invalid path costs no search.
    """
    for path in paths:
        if path.suffix.lower() not in suffixes:
            raise InputError(f"Cannot write {path} here. End its name in {', '.join(suffixes)}.")
        validate_target(path)


def check_outputs_differ_from_inputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Raise InputError if one of `outputs` is the same file as one of `inputs`."""
    for output in filter(Path.exists, outputs):
        if any(map(output.samefile, filter(Path.exists, inputs))):
            raise InputError(f"Writing {output} would replace an input. Choose another --out.")


def validate_output_directory(directory: Path) -> None:
    """Raise InputError if `directory` is an existing file."""
    if directory.is_file():
        raise InputError(f"{directory} is a file. Give --out a directory.")


def report_written(*paths: Path | str) -> None:
    """Print `paths` on stderr, so that stdout holds only results."""
    for path in paths:
        print(f"Wrote {path}", file=sys.stderr)
