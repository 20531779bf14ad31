"""A search as one figure: a row of its passes, for print."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from wavesearch.render import palette
from wavesearch.render.frames import MOVE_LABEL, format_outcome
from wavesearch.render.gif import Recording
from wavesearch.render.plots import save_figure
from wavesearch.search.route import Route, State, Step

_PANEL_INCHES, _PANELS_PER_ROW = 2.0, 6
_ARROW_SCALE = 3  # a panel is much smaller than a GIF


def write_filmstrip(
    path: Path,
    steps: Iterable[Step],
    *,
    panel_count: int = 6,
    show_teacher: bool = False,
    verdict: Callable[[Route], str] = format_outcome,
) -> Route:
    """Write `panel_count` of `steps`, from `planner.trace`, as a figure; return their Route.

    The suffix of `path` selects the format. `show_teacher` draws the optimal path on each panel.
    The legend begins with `verdict(route)`.
    """
    recording = Recording.from_steps(steps)
    renderer, route = recording.create_renderer(None, show_teacher), recording.route
    indices, view = _select_indices(recording, panel_count), renderer.view
    columns, rows = min(len(indices), _PANELS_PER_ROW), -(-len(indices) // _PANELS_PER_ROW)
    panel_height = _PANEL_INCHES * min(view.height / view.width, 2) + 0.3
    size = max(columns, 4) * _PANEL_INCHES, rows * panel_height + 0.75
    figure = Figure(figsize=size, layout="constrained")
    entries = [("start", palette.START, "o"), ("goal", palette.GOAL, "s")]
    entries += [(label, colour, "s") for label, colour in renderer.get_legend().items()]
    entries += [(MOVE_LABEL, palette.MOVE_ARROW, r"$\rightarrow$")] * renderer.has_moves
    entries += [("teacher", palette.EXACT, "_")] * bool(renderer.teacher_path)
    handles = [
        Line2D([], [], linestyle="", label=label, color=f"#{bytes(colour).hex()}", marker=marker)
        for label, colour, marker in entries
    ]
    for panel_number, index in enumerate(indices, 1):
        step, axes = recording.steps[index], figure.add_subplot(rows, columns, panel_number)
        # A vector format embeds the pixels as they are; a PNG is smaller than they are.
        interpolation = "antialiased" if path.suffix.lower() == ".png" else "none"
        extent = view.left, view.left + view.width, view.top + view.height, view.top
        image = renderer.render_map(step.decompress(view), _ARROW_SCALE)
        axes.imshow(image, interpolation=interpolation, extent=extent)
        for (row, column), handle in zip(route.query[1:], handles, strict=False):
            colour, marker = handle.get_color(), handle.get_marker()
            axes.plot(column + 0.5, row + 0.5, color=colour, marker=marker, ms=5, mec="white")
        axes.set_title(f"Pass {step.number}: {step.state}", fontsize=9)
        axes.set(xticks=[], yticks=[])
    notes = [
        f"Each panel is {view.width * route.query.grid_map.cell_m:,.0f} m wide.",
        "Colours are cost bands behind the front." * renderer.has_depth,
        route.query.grid_map.credit.replace("$", r"\$"),
    ]
    legend = figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=len(handles),
        frameon=False,
        fontsize=8,
        title=f"{verdict(route)}.\n{' '.join(filter(None, notes))}",
        title_fontsize=8,
    )
    legend.get_title().set_multialignment("center")
    save_figure(figure, path, dpi=200)
    return route


def _select_indices(recording: Recording, panel_count: int) -> list[int]:
    """Return the last step, one third from BACK, and the rest evenly spaced over SEARCH."""
    last = len(recording.steps) - 1
    if last < panel_count:
        return list(range(last + 1))
    states = [step.state for step in recording.steps]
    first_back = states.index(State.BACK) if State.BACK in states else last - 1
    back_count = min(panel_count // 3, last - 1 - first_back)
    search_count = min(panel_count - 1 - back_count, first_back + 1)
    back_count = panel_count - 1 - search_count
    search = np.arange(1, search_count + 1) * (first_back + 1) // max(search_count, 1) - 1
    back = first_back + np.arange(1, back_count + 1) * (last - first_back) // (back_count + 1)
    return [*search.tolist(), *back.tolist(), last]
