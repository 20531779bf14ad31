"""wavesearch eval --examples"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Context

from wavesearch.cli import options
from wavesearch.cli.outputs import report_written, validate_output_directory
from wavesearch.errors import InputError

if TYPE_CHECKING:
    from wavesearch.maps.layers import Preference
    from wavesearch.planners import PlannerSource
    from wavesearch.search.planner import Planner

_SUPPORTED_OPTIONS = (
    *("run", "district", "examples", "name_files", "prefer", "window", "obstacles"),
    *("engine", "device", "threads", "save", "out", "trust_code", "as_json"),
)


def validate_example_options(context: Context, districts: Sequence[str]) -> None:
    """Raise InputError unless the options of `eval` in `context` apply to example tracks."""
    if len(districts) != 1:
        raise InputError("--examples needs one --district: the map that the tracks lie on.")
    for name in context.params:
        if name not in _SUPPORTED_OPTIONS and options.is_given(context, name):
            raise InputError(f"--{name.replace('_', '-')} does not apply to --examples. Omit it.")


def report_agreement(
    context: Context,
    source: "PlannerSource",
    planner: "Planner",
    preference: "Preference | None",
    output_directory: Path | None,
) -> None:
    """Score `planner` against the tracks that the options in `context` name, and print that."""
    from wavesearch.prices.evaluation import evaluate_examples
    from wavesearch.prices.examples import load_examples
    from wavesearch.routes.district import load_district

    values = context.params
    if output_directory:
        validate_output_directory(output_directory)
    classes = planner.spec.needs_class_planes or bool(preference and preference.planes)
    district = load_district(values["district"][0], classes=classes, obstacles=values["obstacles"])
    examples = load_examples(values["examples"], district.ground, name_files=values["name_files"])
    print(examples, file=sys.stderr)
    record = evaluate_examples(planner, district, examples, preference, source.weights_digest)
    print(record.model_dump_json(indent=1) if values["as_json"] else record)
    if output_directory:
        report_written(record.save(output_directory))
