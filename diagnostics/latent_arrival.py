"""Plot when the latent network's wave marks each cell, against the cell's true cost."""

from pathlib import Path
from typing import Annotated

import numpy as np
from matplotlib.figure import Figure
from typer import Argument, Option

import wavesearch as ws
from wavesearch.cli import options, run_command
from wavesearch.files import write_json
from wavesearch.hardware import describe_hardware
from wavesearch.maps.grid_map import CLEARANCE_PRICE
from wavesearch.networks.latent.config import LatentTaskConfig
from wavesearch.planners import resolve_planner
from wavesearch.render.plots import save_figure
from wavesearch.routes.selection import select_route_set
from wavesearch.search.dijkstra import search_map

CONFIG = LatentTaskConfig()  # as in the shipped recipe
WINDOW_COUNT = 20  # the one with the most obstacles is shown


def main(
    run: Annotated[str, Argument(metavar="RUN")],
    out: Annotated[Path, Option(help="The figure. Its record is written beside it.")],
    district: Annotated[str, Option(help=options.DISTRICT_HELP)] = "monaco",
    window: Annotated[int, Option(min=1, help="The side of the map in metres.")] = 640,
    seed: options.Seed = 0,
) -> None:
    """Trace one search, from the goal of a sampled route to the start that costs the most."""
    routes = select_route_set(district, window=window, n=WINDOW_COUNT, seed=seed)
    queries = map(routes.get_query, range(len(routes)))
    sampled_map, _, goal = max(queries, key=lambda query: query.grid_map.blocked.mean())
    example_price = CONFIG.price_weight * CLEARANCE_PRICE
    grid_map = ws.Map.from_mask(sampled_map.blocked, clearance_price=example_price)
    tree = search_map(grid_map, goal)
    start = np.unravel_index((tree.cost * tree.reached).argmax(), grid_map.shape)
    planner = ws.load_planner(run, threads=1)
    arrival = np.full(grid_map.shape, np.nan)
    for step in planner.trace(grid_map, start, goal, ignore_prices=True):
        arrival[np.isnan(arrival) & (step.pad > 0) & tree.reached] = step.number
        if step.state != "SEARCH":
            break
    is_marked = ~np.isnan(arrival)
    cost, passes = tree.cost[is_marked], arrival[is_marked]

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    map_axes, scatter_axes = figure.subplots(1, 2)
    map_axes.imshow(grid_map.blocked, cmap="Greys", vmax=2.5)
    figure.colorbar(map_axes.imshow(arrival, interpolation="nearest"), label="First marked in pass")
    map_axes.plot(*goal[::-1], "r*", markersize=12, label="Goal")
    corners = 8 + CONFIG.crop_size * np.array([[0, 1, 1, 0, 0], [0, 0, 1, 1, 0]])
    map_axes.plot(*corners, "r", label="The size of a training crop")
    map_axes.legend(loc="lower right")
    map_axes.set(xlabel="Metres", title=f"{district}, {window} m; © OpenStreetMap contributors")
    bins = 100, np.arange(passes.max() + 1) + 0.5
    density = scatter_axes.hist2d(cost, passes, bins, norm="log", cmap="Blues")[3]
    figure.colorbar(density, label="Pixels")
    scatter_axes.set(xlabel="True cost to the goal, at the examples' price", ylabel="Pass")
    save_figure(figure, out)
    record = {
        "weights_digest": resolve_planner(run).weights_digest,
        "district": district,
        "window": window,
        "seed": seed,
        "reachable_pixels": int(tree.reached.sum()),
        "marked_pixels": len(cost),
        "correlation": round(float(np.corrcoef(cost, passes)[0, 1]), 4),
        "hardware": describe_hardware(),
    }
    write_json(out.with_suffix(".json"), record)


if __name__ == "__main__":
    run_command(main)
