"""Run latent-maze-hard on a tiny map, for the figure and the tables of docs/how-it-works.md."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor
from typer import Option

import wavesearch as ws
from wavesearch.arrays import Mask
from wavesearch.cli import run_command
from wavesearch.files import write_json
from wavesearch.networks.latent.config import (
    ARRIVAL,
    DONE,
    MARK_AGE,
    MARK_THRESHOLD,
    MOVE,
    OUTPUT_CHANNELS,
    SEARCH,
)
from wavesearch.planners import resolve_planner
from wavesearch.render import palette
from wavesearch.render.plots import save_figure
from wavesearch.search.route import STATES, CellState

RUN = "latent-maze-hard"
MAZE = np.array([list(row) for row in ("S..#.", ".#...", ".#.#.", "...#G")])
PLOTTED_ITERATIONS = (0, 1, 4, 8)
MAX_PASSES = 20
ARROWS = " ↑→↓←"  # by the value of the channel MOVE
COLOURS = {
    "Blocked": palette.BLOCKED,
    "Hidden state is zero": palette.FREE,
    "Not zero": palette.CELL_STATE_COLOURS[CellState.CLOSED],
    "Marked": palette.CELL_STATE_COLOURS[CellState.OPEN],
    "Path": palette.DEPTH_COLOURS[3],
}


@torch.no_grad()
def main(
    out: Annotated[Path, Option(help="The figure. Its record is written beside it.")],
) -> None:
    """Record each iteration of the first pass, and then each pass of the rollout."""
    model = ws.load_planner(RUN, engine="torch", threads=1).module
    planes = torch.from_numpy(np.stack([symbol == MAZE for symbol in "#SG"]))[None]
    start = tuple(np.argwhere(MAZE == "S")[0])
    scratchpad, state = model.initialize(planes), torch.tensor([SEARCH])

    hidden, features = scratchpad[:, OUTPUT_CHANNELS:].tensor_split([model.config.channels], dim=1)
    free = model.downsample(planes)[0]
    history = [hidden, *model.iterate(hidden, features, free, model.config.iterations)]
    history = torch.cat(history).movedim(1, -1)  # [iterations, rows, columns, channels]
    outputs = model.read_outputs(history, torch.zeros_like(history[..., :1]))
    move_logits, arrival_logit = model.compute_logits(history[-1][start])

    passes: list[dict[str, Any]] = []
    while state != DONE and len(passes) < MAX_PASSES:
        previous_state = STATES[state]
        scratchpad, state_logits = model.step(planes, scratchpad, state)
        state = state_logits.argmax(dim=1)
        passes.append(
            {
                "state": previous_state,
                "next_state": STATES[state],
                "marked_cells": int(scratchpad[0, MARK_AGE].count_nonzero()),
                "start_mark_age": int(scratchpad[0, MARK_AGE][start]),
                "path_cells": int(model.decode(scratchpad).sum()),
            }
        )

    figure = Figure(figsize=(11, 2.6), layout="constrained")
    *iteration_axes, path_axes = figure.subplots(1, len(PLOTTED_ITERATIONS) + 1)
    for axes, iteration in zip(iteration_axes, PLOTTED_ITERATIONS, strict=True):
        moves, arrival = (outputs[iteration, ..., channel] for channel in (MOVE, ARRIVAL))
        masks = {"Not zero": moves > 0, "Marked": arrival > MARK_THRESHOLD}
        plot_maze(axes, f"Pass 1, iteration {iteration}", moves, masks)
    moves = scratchpad[0, MOVE]
    masks = {"Not zero": moves > 0, "Marked": scratchpad[0, MARK_AGE] > 0}
    plot_maze(path_axes, "After BACK", moves, masks | {"Path": model.decode(scratchpad)[0]})
    patches = [Patch(fc=np.divide(rgb, 255), ec="grey", label=x) for x, rgb in COLOURS.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=len(patches), frameon=False)
    save_figure(figure, out)
    record = {
        "run": RUN,
        "weights_digest": resolve_planner(RUN).weights_digest,
        "start_move_logits": move_logits.tolist(),
        "start_arrival_logit": arrival_logit.item(),
        "passes": passes,
    }
    write_json(out.with_suffix(".json"), record)


def plot_maze(axes: Axes, title: str, moves: Tensor, masks: dict[str, Mask | Tensor]) -> None:
    """Draw MAZE with each cell's move. `masks` are by the keys of COLOURS, in drawing order."""
    image = np.full((*MAZE.shape, 3), palette.FREE, np.uint8)
    for label, mask in (masks | {"Blocked": MAZE == "#"}).items():
        image[np.asarray(mask)] = COLOURS[label]
    axes.pcolormesh(image, edgecolors="white", linewidth=1)
    for (row, column), symbol in np.ndenumerate(MAZE):
        arrow = "" if symbol == "G" else ARROWS[int(moves[row, column])]
        text = (symbol.strip(".#") + arrow).strip()
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=14)
    axes.set(title=title, aspect="equal", ylim=(len(MAZE), 0))
    axes.set_axis_off()


if __name__ == "__main__":
    run_command(main)
