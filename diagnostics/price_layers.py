"""Score a planner on cities whose roads have an extra price of 4, as a price layer gives them."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from wavesearch.cli import options, run_command
from wavesearch.cli.outputs import report_written
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.maps.layers import add_extra_price
from wavesearch.maps.metadata import Surface
from wavesearch.networks.runtime import Runtime
from wavesearch.planners import resolve_planner
from wavesearch.routes.district import load_district
from wavesearch.routes.sampling import route_set

DISTRICTS = ("helsinki-walk", "monaco-walk")
ROAD_PRICE = np.float32(4)


def main(
    run: options.RunName,
    out: Annotated[Path, Option(help="The directory for the records.")],
    n: Annotated[int, Option(min=1, help="Routes in each city.")] = 1000,
    split: options.SplitName = "test",
    threads: options.Threads = None,
) -> None:
    """Score RUN on the usual routes of Helsinki and Monaco, with expensive roads."""
    source = resolve_planner(run)
    planner = source.load(Runtime(threads=threads))
    for name in DISTRICTS:
        district = load_district(name, classes=True)
        is_road = district.ground.classes["surface"] == Surface.ROAD
        routes = route_set(district, split, n=n)
        grid_map = add_extra_price(district.ground, ROAD_PRICE * is_road)
        routes = replace(routes, name=f"{routes.name}, priced roads", grid_map=grid_map)
        report = evaluate(planner, routes, weights_digest=source.weights_digest, progress=True)
        print(report, end="\n\n")
        report_written(report.save(out))


if __name__ == "__main__":
    run_command(main)
