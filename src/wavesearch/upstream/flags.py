"""The other flags of the author's two scripts: their routes, output files and clean-up pass."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageSequence

from wavesearch.arrays import Mask
from wavesearch.errors import InputError
from wavesearch.files import write_atomically
from wavesearch.routes.sets import PUBLISHED_WINDOW, RouteSet
from wavesearch.search.cells import CELL_SIZE, downsample_mask
from wavesearch.search.planner import Planner
from wavesearch.search.route import PlannerOutput, State, Step, validate_output
from wavesearch.upstream.checkpoints import read_checkpoint
from wavesearch.upstream.modes import require_network
from wavesearch.upstream.route_stores import StoreRouteSet, load_store_routes

# The author's defaults, which apply on his route stores.
DEFAULT_ROUTE_COUNT = 200
DEFAULT_GIF_ROUTE, DEFAULT_GIF_SCALE, DEFAULT_GIF_FRAME_MS = 363, 3, 700


def select_store_routes(
    checkpoint_path: Path | None,
    crops: Path | None,
    store: str | None,
    *,
    split: str | None,
    window: int | None,
    n: int | None,
    has_district: bool,
) -> StoreRouteSet | None:
    """Return the routes that `crops` and `store` name, or else those of a local checkpoint.

    Returns None if neither applies, or if the command `has_district`. `window` is --img-size.
    """
    if (crops or store) and has_district:
        raise InputError("--district and --crops or --store each name the routes. Give only one.")
    if has_district or not (crops or store or checkpoint_path):
        return None
    default_window = PUBLISHED_WINDOW
    if checkpoint_path and not crops and window != PUBLISHED_WINDOW:
        default_window = read_checkpoint(checkpoint_path).size["window"]
    routes = load_store_routes(crops, store, split or "val", n, default_window)
    if window not in (None, routes.window_size):
        raise InputError(
            f"--img-size is {window}, but the store is {routes.name}. Omit it, or name another "
            "store with --crops and --store."
        )
    return routes


def validate_grid(planner: Planner, grid: int | None) -> None:
    """Raise InputError unless `grid` is None or the cells per side of the planner's window."""
    if grid is None:
        return
    config = require_network(planner, "--grid").config
    if grid != config.cells_per_side:
        raise InputError(
            f"--grid is {grid}, but a window of {config.window} m has {config.cells_per_side} "
            f"cells per side. Give --grid {config.cells_per_side}."
        )


class ScratchpadArchive:
    """--save-pads: the final scratchpads of every route set and mode, as an .npz file."""

    def __init__(self, path: Path, planner: Planner, route_sets: Iterable[RouteSet]) -> None:
        if planner.cell_size != CELL_SIZE:
            raise InputError(f"--save-pads stores cells of 2 m, and {planner.name} draws none.")
        for routes in route_sets:
            if (routes.windows[:, 2:] != routes.windows[0, 2:]).any():
                raise InputError(
                    f"--save-pads needs windows of one size, and those of {routes.name} differ. "
                    "Choose another --district."
                )
        self._path, self._planner_name = path, planner.name
        self._scratchpads: dict[tuple[RouteSet, str], list[Mask]] = {}

    def create_collector(
        self, routes: RouteSet, mode: str
    ) -> Callable[[list[PlannerOutput]], None]:
        """Return the `on_outputs` callback for the evaluation of `routes` in `mode`."""
        scratchpads = self._scratchpads[routes, mode] = []
        return lambda outputs: scratchpads.extend(
            downsample_mask(output.drawing) for output in outputs
        )

    def write(self) -> Path:
        """Write the file, and return its path.

        It holds one array [routes, C, C] per evaluation, and the author's five for the first one.
        """
        arrays: dict[str, Any] = {
            f"{routes.name}, {mode}": scratchpads
            for (routes, mode), scratchpads in self._scratchpads.items()
        }
        routes, mode = next(iter(self._scratchpads))
        if (routes, "capped") in self._scratchpads:  # the author's free run has that pass limit
            mode = "capped"
        cells = np.array(self._scratchpads[routes, mode])
        metadata = {
            "planner": self._planner_name,
            "set": routes.name,
            "mode": mode,
            "shape": cells.shape,
            "grid": cells.shape[-1],
        }
        _write_arrays(
            self._path,
            route=np.array(routes.route_ids),
            pad=np.packbits(cells, axis=-1),
            origin=routes.windows[:, 1::-1],
            markers=routes.endpoints[..., ::-1] + 0.5,
            meta=json.dumps(metadata),
            **arrays,
        )
        return self._path


def write_frame_archive(
    path: Path, gif_path: Path, planner: Planner, steps: Sequence[Step], route_id: int
) -> None:
    """--save-frames: write the author's arrays for `steps`, and the RGB `frames` of `gif_path`.

    `pad` holds the marked cells of the empty map, and then of each step.
    """
    with Image.open(gif_path) as gif:
        frames = [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    cells = [step.pad[:: planner.cell_size, :: planner.cell_size] > 0 for step in steps]
    _write_arrays(
        path,
        pad=np.array([np.zeros_like(cells[0]), *cells], np.uint8),
        grid=cells[0].shape[1],
        crop=steps[0].pad.shape[1],
        route=route_id,
        titles=["map", *(f"pass {step.number}" if step.number else "seed" for step in steps)],
        tokens=["", *(step.state.value for step in steps)],
        run=planner.name,
        frames=frames,
    )


def append_cleanup_pass(
    planner: Planner,
    steps: Iterable[Step],
    cleanup_planner: Planner,
    cleanup_input: Literal["final", "draw_in"],
) -> list[Step]:
    """Return the `steps` of `planner`, and one more DRAW pass by `cleanup_planner`.

    That pass carries the Route. Its input is the final scratchpad, or for "draw_in" the input of
    the DRAW pass. A rollout that never reached DRAW supplies its final scratchpad.
    """
    require_network(planner, "--cleanup-run")
    network = require_network(cleanup_planner, "--cleanup-run")
    *earlier_steps, final_step = steps
    assert final_step.route is not None
    query, input_step = final_step.route.query, final_step
    if cleanup_input == "draw_in":
        draw_inputs = (step for step in reversed(earlier_steps) if step.state is State.DRAW)
        input_step = next(draw_inputs, final_step)
    scratchpad = network.create_scratchpad(query)
    scratchpad.cells = downsample_mask(scratchpad.window.crop_plane(input_step.pad > 0, False))
    (state,) = network.run_pass([scratchpad], [State.DRAW])
    output = PlannerOutput(
        scratchpad.get_drawing(),
        "done" if state is State.DONE else "pass_cap",
        final_step.number + 1,
    )
    cleanup_step = scratchpad.create_step(output.passes, state or State.DRAW)
    route = validate_output(query, output, network.line_width)
    return [*earlier_steps, replace(final_step, route=None), replace(cleanup_step, route=route)]


def _write_arrays(path: Path, /, **arrays: Any) -> None:
    # Through a file object, since NumPy would append .npz to a name without that suffix.
    with write_atomically(path) as partial_path, partial_path.open("wb") as file:
        np.savez_compressed(file, **arrays)
