"""A search as an animation: the map, then the scratchpad and the state after each pass."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from wavesearch.arrays import Cell, Mask, UInt8Array
from wavesearch.errors import InputError
from wavesearch.files import write_atomically
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import Map
from wavesearch.render.frames import FrameRenderer, format_outcome, get_colour_codes, select_view
from wavesearch.render.palette import quantize_frame
from wavesearch.search.dijkstra import search_map
from wavesearch.search.route import Route, State, Step

MAX_FRAME_COUNT = 160
_TOTAL_MS, _MIN_FRAME_MS, _MAX_FRAME_MS = 8000, 50, 700  # these give the default frame duration
_FIRST_FRAME_MS, _LAST_FRAME_MS = 800, 2500


@dataclass(frozen=True)
class _CompressedStep:
    """A step's colour codes, cropped to the marked cells and compressed."""

    number: int = field(compare=False)
    state: State
    bounds: CellRectangle
    used_codes: frozenset[int]
    data: bytes

    @classmethod
    def from_step(cls, step: Step) -> _CompressedStep:
        codes = get_colour_codes(step)
        bounds = CellRectangle.from_mask(codes)
        crop = codes[bounds.region]
        used_codes = frozenset(np.flatnonzero(Image.fromarray(crop).histogram()).tolist())
        return cls(step.number, step.state, bounds, used_codes, zlib.compress(crop.tobytes(), 1))

    def decompress(self, view: CellRectangle) -> UInt8Array:
        top, left, height, width = self.bounds
        codes = np.zeros((view.height, view.width), np.uint8)
        crop = np.frombuffer(zlib.decompress(self.data), np.uint8).reshape(height, width)
        codes[CellRectangle(top - view.top, left - view.left, height, width).region] = crop
        return codes


@dataclass(frozen=True)
class Recording:
    """Every `stride`-th step of one search, the first step of each state, and the last step."""

    route: Route
    steps: list[_CompressedStep]
    stride: int

    @classmethod
    def from_steps(cls, steps: Iterable[Step]) -> Recording:
        """Consume `steps`, holding at most MAX_FRAME_COUNT of them at any time.

        A step that repeats one of the two before it is dropped, as when a rollout is stuck.
        """
        retained: dict[int, _CompressedStep] = {}
        first_indices: dict[State, int] = {}
        stride = 1

        def is_retained(index: int) -> bool:
            return index % stride == 0 or index in first_indices.values()

        for index, step in enumerate(steps):
            if step.route is not None:
                return cls(
                    step.route, [*retained.values(), _CompressedStep.from_step(step)], stride
                )
            first_indices.setdefault(step.state, index)
            if is_retained(index):
                compressed = _CompressedStep.from_step(step)
                if compressed not in list(retained.values())[-2:]:
                    retained[index] = compressed
            if len(retained) >= MAX_FRAME_COUNT:
                stride *= 2
                retained = {index: retained[index] for index in filter(is_retained, retained)}
        raise InputError("`steps` ends before the search does. Pass all of `planner.trace`.")

    def create_renderer(
        self,
        scale: int | None,
        show_teacher: bool,
        painted_walls: Mask | None = None,
        has_verdict: bool = False,
    ) -> FrameRenderer:
        """Return the renderer of all steps. With `show_teacher`, it draws the optimal path too."""
        query, bounds = self.route.query, [step.bounds for step in self.steps]
        teacher_path = search_map(*query).get_path(query.goal) if show_teacher else None
        if teacher_path is not None and len(teacher_path):
            bounds.append(CellRectangle.from_cells(teacher_path))
        used_codes = {code for step in self.steps for code in step.used_codes}
        view = select_view(query, bounds)
        return FrameRenderer(
            query, view, used_codes, scale, teacher_path, painted_walls, has_verdict
        )

    def render_frames(
        self,
        scale: int | None = None,
        show_teacher: bool = False,
        painted_walls: Mask | None = None,
        verdict: str = "",
    ) -> Iterator[Image.Image]:
        """Yield the empty map, then each retained step, at `scale` pixels per cell."""
        renderer = self.create_renderer(scale, show_teacher, painted_walls, bool(verdict))
        view, last = renderer.view, self.steps[-1]
        yield renderer.render_frame(np.zeros((view.height, view.width), np.uint8), "The map")
        stride_note = f" (1 in {self.stride} shown)" if self.stride > 1 else ""
        for step in self.steps:
            detail = f"pass {step.number} of {last.number}{stride_note}" if last.number else ""
            codes = step.decompress(view)
            if step is last:
                title = step.state if verdict else f"{step.state}: {format_outcome(self.route)}"
                yield renderer.render_frame(codes, title, detail, verdict)
            else:
                yield renderer.render_frame(codes, step.state, detail)


def validate_gif_path(path: str | Path) -> Path:
    """Return `path`; raise InputError unless its suffix is .gif."""
    if Path(path).suffix.lower() != ".gif":
        raise InputError(f"Cannot write an animation to {path}. End its name in .gif.")
    return Path(path)


def write_gif_frames(
    path: Path, frames: Iterable[Image.Image], step_count: int, frame_ms: int | None = None
) -> None:
    """Write `frames`, an opening frame and `step_count` more, as a looping GIF.

    `frame_ms` is the duration of each frame but the first and the last.
    """
    default_ms = int(np.clip(_TOTAL_MS / step_count, _MIN_FRAME_MS, _MAX_FRAME_MS))
    step_durations = [round(frame_ms or default_ms, -1)] * (step_count - 1)
    durations = [_FIRST_FRAME_MS, *step_durations, _LAST_FRAME_MS]
    images = map(quantize_frame, frames)
    next(images).save(path, save_all=True, append_images=images, duration=durations, loop=0)


def write_search_gif(
    path: str | Path,
    grid_map: Map,
    start: Cell,
    goal: Cell,
    steps: Iterable[Step],
    *,
    scale: int | None = None,
    frame_ms: int | None = None,
    frames_directory: Path | None = None,
    show_teacher: bool = False,
    painted_walls: Mask | None = None,
    verdict: str | Callable[[Route], str] = "",
) -> Route:
    """Write `steps`, from `planner.trace(grid_map, start, goal)`, as a GIF; return their Route.

    `scale` is in pixels per cell. `frames_directory` also receives each frame as a PNG.
    `show_teacher` draws the optimal path on every frame. The cells of the mask `painted_walls`
    differ in colour from other obstacles. The last frame shows `verdict`, which may be a function
    of the Route, or else the status.
    """
    path = validate_gif_path(path)
    if frame_ms is not None and not 20 <= frame_ms <= 60_000:
        raise InputError(f"A frame cannot last {frame_ms} ms. Give 20 to 60,000.")
    with write_atomically(path) as partial_path:  # first, so that a bad path costs no search
        recording = Recording.from_steps(steps)
        if recording.route.query.grid_map is not grid_map:
            raise InputError(f"`steps` is not the search from {start} to {goal} on this map.")
        verdict = verdict(recording.route) if callable(verdict) else verdict
        render = partial(recording.render_frames, scale, show_teacher, painted_walls, verdict)
        write_gif_frames(partial_path, render(), len(recording.steps), frame_ms)
    if frames_directory:
        frames_directory.mkdir(exist_ok=True)
        for index, frame in enumerate(render()):
            with write_atomically(frames_directory / f"{index:03}.png") as partial_path:
                frame.save(partial_path)
    return recording.route
