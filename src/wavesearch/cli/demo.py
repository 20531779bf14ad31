"""wavesearch demo"""

from pathlib import Path
from typing import Annotated

from typer import Option

from wavesearch.cli import options
from wavesearch.cli.gif import report_outcome
from wavesearch.cli.outputs import validate_output_files


def demo(
    run: options.RunName = "frontier",
    out: Annotated[Path, Option(help="The GIF.")] = Path("wavesearch-demo.gif"),
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Watch a network search Monaco, which it was not trained on. Needs no download."""
    validate_output_files([out], [".gif"])

    from wavesearch.evaluation.route_sets import create_demo_query
    from wavesearch.planners import load_planner
    from wavesearch.render.gif import write_search_gif

    planner = load_planner(run, trust_code=trust_code)
    query = create_demo_query(planner)
    route = write_search_gif(out, *query, planner.trace(*query))
    report_outcome(planner.name, "in Monaco", route, [out], as_json)
