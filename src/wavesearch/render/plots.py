"""Plots of success rates and of training curves, and contact sheets of drawings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Literal, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from wavesearch.arrays import Mask
from wavesearch.evaluation.statistics import SuccessRate
from wavesearch.files import write_atomically
from wavesearch.render import palette
from wavesearch.search.query import Query
from wavesearch.search.route import CellState

MAX_TILE_SIZE = 256  # in pixels; a larger map is downsampled
_PERCENT_LIMITS = (-3, 103)
# Okabe-Ito colours, each with its own marker, so that lines differ in greyscale too.
_LINE_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "k", "#56B4E9", "#999999")
_LINE_STYLES = list(zip(_LINE_COLOURS, "os^Dv*PX", strict=True))

type SuccessCurve = Sequence[tuple[float | str, SuccessRate]]  # x is a number or a label


class Tile(NamedTuple):
    image: Image.Image
    caption: str


@mpl.rc_context({"text.parse_math": False})  # a run's name may hold dollar signs
def write_success_plot(
    path: Path,
    title: str,
    x_labels: Sequence[str],
    panels: Mapping[str, Mapping[str, SuccessCurve]],
    *,
    is_cumulative: bool = False,
) -> None:
    """Write `panels`, {heading: {planner: curve}}, side by side, with their 95 % intervals.

    A cumulative curve is drawn as steps, without markers.
    """
    figure = Figure(figsize=(max(1 + 4.5 * len(panels), 7), 4.4), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, x_label, (heading, curves) in zip(all_axes, x_labels, panels.items(), strict=True):
        for curve, (colour, marker) in zip(curves.values(), cycle(_LINE_STYLES)):
            x_values = [x for x, _ in curve]
            low, high = 100 * np.array([rate.interval for _, rate in curve]).T
            percentages = [100 * rate.value for _, rate in curve]
            if is_cumulative:
                axes.step(x_values, percentages, c=colour, where="post")
            else:
                axes.plot(x_values, percentages, c=colour, marker=marker)
            step: Literal["post"] | None = "post" if is_cumulative else None
            axes.fill_between(x_values, low, high, step=step, color=colour, alpha=0.12, linewidth=0)
        axes.set(title=heading, xlabel=x_label, ylim=_PERCENT_LIMITS)
        axes.grid(alpha=0.3)
    all_axes[0].set_ylabel("Solved, %")
    figure.suptitle(title)
    names = list(next(iter(panels.values())))
    figure.legend(
        all_axes[0].lines, names, loc="outside lower center", ncols=2 if is_cumulative else 3
    )
    save_figure(figure, path)


def render_tile(query: Query, drawing: Mask) -> Image.Image:
    """Return `drawing` on its map at one pixel per cell. Drawn obstacle cells are darker."""
    grid_map, start, goal = query
    colours = [
        palette.FREE,
        palette.BLOCKED,
        palette.CELL_STATE_COLOURS[CellState.MARKED],
        palette.CELL_STATE_COLOURS[CellState.PATH],
    ]
    pixels = np.array(colours, np.uint8)[grid_map.blocked + 2 * drawing]
    radius = max(grid_map.shape) // 48
    for endpoint, colour in ((start, palette.START), (goal, palette.GOAL)):
        pixels[*(slice(max(index - radius, 0), index + radius + 1) for index in endpoint)] = colour
    image = Image.fromarray(pixels)
    image.thumbnail((MAX_TILE_SIZE, MAX_TILE_SIZE), Image.Resampling.BOX)
    return image.quantize(16)


@mpl.rc_context({"text.parse_math": False})
def write_contact_sheet(
    path: Path, headings: Sequence[str], rows: Mapping[str, Sequence[Tile]], attribution: str
) -> None:
    """Write a grid of tiles: one row per planner in `rows`, and one column per route."""
    size = 0.4 + 1.6 * len(headings), 0.6 + 1.8 * len(rows)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(rows), len(headings), squeeze=False)
    for row_axes, (name, tiles) in zip(grid, rows.items(), strict=True):
        row_axes[0].set_ylabel(name, fontsize=8)
        for axes, tile in zip(row_axes, tiles, strict=True):
            axes.imshow(
                tile.image.convert("RGB"),
                interpolation="antialiased" if path.suffix == ".png" else "none",
            )
            axes.set(xticks=[], yticks=[])
            axes.set_xlabel(tile.caption, fontsize=8, labelpad=2)
    for axes, heading in zip(grid[0], headings, strict=True):
        axes.set_title(heading, fontsize=9)
    figure.supxlabel(f"Green: start. Blue: goal. {attribution}", fontsize=8)
    save_figure(figure, path)


def write_validation_plot(
    path: Path, panels: Mapping[str, Mapping[str, Sequence[tuple[float, float]]]]
) -> None:
    """Write `panels`, {heading: {run: [(step, fraction solved)]}}, side by side."""
    figure = Figure(figsize=(3.3 * len(panels), 3.4), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (heading, runs) in zip(all_axes, panels.items(), strict=True):
        for (name, points), (colour, marker) in zip(runs.items(), cycle(_LINE_STYLES)):
            steps, fractions = np.array(points).T
            axes.plot(steps, 100 * fractions, color=colour, marker=marker, label=name)
        axes.set(title=heading, xlabel="Steps in this stage", xlim=0, ylim=_PERCENT_LIMITS)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    all_axes[0].set_ylabel("Validation routes solved, %")
    save_figure(figure, path)


def write_training_plot(
    path: Path,
    losses: Sequence[tuple[int, float]],
    validations: Sequence[tuple[int, Mapping[str, float]]],
) -> None:
    """Write one run's `losses`, as (step, loss), and `validations`, as (step, {rule: fraction})."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    loss_axes, success_axes = figure.subplots(1, 2, sharex=True)
    loss_axes.semilogy([step for step, _ in losses], [loss for _, loss in losses])
    loss_axes.set(xlabel="step", title="Training loss")
    loss_axes.locator_params(axis="x", nbins=5)  # six-digit labels overlap at the default
    rules = validations[0][1] if validations else {}
    steps = [step for step, _ in validations]
    for rule, (colour, marker) in zip(rules, cycle(_LINE_STYLES)):
        percentages = [100 * fractions[rule] for _, fractions in validations]
        success_axes.plot(steps, percentages, color=colour, marker=marker, label=rule)
    title = "Validation, free-running (%)"
    success_axes.set(xlabel="step", title=title, ylim=_PERCENT_LIMITS)
    if rules:
        success_axes.legend()
    save_figure(figure, path)


@mpl.rc_context({"pdf.fonttype": 42})  # TrueType, since publishers reject Type 3 fonts
def save_figure(figure: Figure, path: Path, dpi: int = 100) -> None:
    """Write `figure` to `path`, in the format of its suffix."""
    with write_atomically(path) as partial_path:
        figure.savefig(partial_path, dpi=dpi)
