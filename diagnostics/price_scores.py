"""Score learned prices on OpenStreetMap files. docs/records/README.md describes the method.

python diagnostics/price_scores.py FILE... --out docs/records/prices/scores.json
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from typer import Argument, Option
from walking_routes import sample_walking_routes, write_gpx_files

import wavesearch as ws
from wavesearch.arrays import Float64Array
from wavesearch.cli import run_command
from wavesearch.evaluation.statistics import MeanDifference
from wavesearch.files import create_temporary_directory, get_packaged_path, write_json
from wavesearch.hardware import describe_hardware
from wavesearch.maps.layers import Preference
from wavesearch.planners import create_task
from wavesearch.prices.scoring import WINDOW_MARGIN_M, score_tracks
from wavesearch.prices.stretches import crop_around, cut_line, interpolate_points
from wavesearch.routes.district import get_map_name
from wavesearch.runs.run import find_run
from wavesearch.search.dijkstra import search_map
from wavesearch.search.paths import compute_path_cost
from wavesearch.search.query import Query
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

TRACK_COUNTS = (20, 50, 200)
NOISE_M, NOISE_SMOOTHING_M = 3.0, 5  # on each axis; smoothed so, it is correlated over 10 m


@dataclass(frozen=True)
class PriceTable:
    """A price written by hand for each class of one plane."""

    name: str
    planes: tuple[str]
    prices: tuple[float, ...]

    def apply(self, grid_map: ws.Map) -> ws.Map:
        return replace(grid_map, price=np.take(self.prices, grid_map.classes[self.planes[0]]))


SURFACE_TABLE = PriceTable("surface table", ("surface",), (5, 1.3, 1, 5))
WAY_TABLE = PriceTable("way table", ("way",), (5, 5, 1.3, 1.3, 1, 1))  # the graph's own costs


def apply_hidden_prices(grid_map: ws.Map) -> ws.Map:
    """Return the prices of a walker who dislikes roads, open land, noise and walls."""
    surface_price = np.take((1.75, 2.5, 1, 1), grid_map.classes["surface"])
    price = surface_price + grid_map.classes["noise"] / 4 + (grid_map.price - 1) / 4
    return replace(grid_map, price=price)


def find_path(grid_map: ws.Map, query: Query) -> Any:
    return search_map(grid_map, query.start, query.goal).get_path(query.goal)


def sample_tracks(path: Path, grid_map: ws.Map, n: int, seed: int) -> list[list[Float64Array]]:
    """Return the stretches of `n` routes on the walking graph, as `--examples` would cut them."""
    routes = sample_walking_routes(path, grid_map, n, seed)
    return [track for route in routes if (track := cut_line(route, grid_map, defaultdict(float)))]


def train_on_hidden_prices(directory: Path, seed: int) -> tuple[list[Preference], dict[int, float]]:
    """Return a model for each of TRACK_COUNTS, and the CPU seconds of its training."""
    source = get_packaged_path("data/extracts/helsinki.osm.pbf")
    grid_map, rng = ws.load_map(source, classes=True), np.random.default_rng(seed)
    noisy_tracks = []
    for stretch, *_ in sample_tracks(source, grid_map, max(TRACK_COUNTS), seed):
        query, local_points = crop_around(stretch, grid_map, WINDOW_MARGIN_M)
        path = find_path(apply_hidden_prices(query.grid_map), query) + stretch[0] - local_points[0]
        points = interpolate_points(path, 1)
        noise = gaussian_filter1d(rng.normal(size=points.shape), NOISE_SMOOTHING_M, 0, mode="wrap")
        noise *= NOISE_M * math.sqrt(2 * math.sqrt(math.pi) * NOISE_SMOOTHING_M)
        noisy_tracks.append(points + noise)
    models: list[Preference] = []
    cpu_seconds = {}
    for count in TRACK_COUNTS:
        examples, run = directory / f"examples-{count}", directory / f"{count} tracks"
        write_gpx_files(noisy_tracks[:count], grid_map, examples)
        recipe = read_recipe("prices").model_copy(update={"examples": (examples,), "seed": seed})
        start_seconds = time.process_time()
        train(recipe, create_task, run, TrainingOptions(threads=1))
        cpu_seconds[count] = round(time.process_time() - start_seconds, 1)
        models.append(ws.load_price_model(run))
    return models, cpu_seconds


def score_agreement(grid_map: ws.Map, tracks: list[list[Float64Array]]) -> dict[str, Any]:
    """Return the agreement of each price with `tracks`, and its gain over the surface table."""
    exact, footways = ws.load_planner("exact"), ws.load_price_model("footways")
    agreements = {"default": score_tracks(exact, grid_map, tracks)}
    for price in (SURFACE_TABLE, WAY_TABLE, footways):
        agreements[price.name] = score_tracks(exact, grid_map, tracks, price)
    return {
        name: agreement.summarize(agreements[SURFACE_TABLE.name]).model_dump()
        for name, agreement in agreements.items()
    }


def score_recovery(
    grid_map: ws.Map, tracks: list[list[Float64Array]], models: list[Preference]
) -> dict[str, Any]:
    """Return the cost of each model's routes under the hidden prices, over the optimum."""
    ratios = []
    for stretch, *_ in tracks:
        query, _ = crop_around(stretch, grid_map, WINDOW_MARGIN_M)
        hidden = apply_hidden_prices(window := query.grid_map)
        maps = hidden, window, *(model.apply(window) for model in models)
        optimum, *costs = (compute_path_cost(find_path(priced, query), hidden) for priced in maps)
        ratios.append(np.divide(costs, optimum))
    names = ["default", *(model.name for model in models)]
    return {
        name: vars(MeanDifference.from_differences(column.tolist())) | {"worst": column.max()}
        for name, column in zip(names, np.transpose(ratios), strict=True)
    }


def main(
    files: Annotated[list[Path], Argument(help="OpenStreetMap files.", exists=True)],
    out: Annotated[Path, Option(help="The record to write.")],
    n: Annotated[int, Option(min=2, help="Routes in each file.")] = 200,
    seed: Annotated[int, Option(min=0, help="Of the routes, the noise and the training.")] = 0,
) -> None:
    """Score footways on each file's walking graph, and the recovery of hidden prices there."""
    with create_temporary_directory() as directory:
        models, cpu_seconds = train_on_hidden_prices(Path(directory), seed)
    cities = {}
    for path in files:
        grid_map = ws.load_map(path, classes=True)
        tracks = sample_tracks(path, grid_map, n, seed)
        cities[get_map_name(path)] = {
            "agreement": score_agreement(grid_map, tracks),
            "recovery": score_recovery(grid_map, tracks, models),
        }
        print(f"Scored {path.name}", flush=True)
    record = {
        "hardware": describe_hardware(),
        "seed": seed,
        "weights_digest": find_run("footways").weights_digest,
        "training_cpu_seconds": cpu_seconds,
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    write_json(out, record | {"cities": cities})


if __name__ == "__main__":
    run_command(main)
