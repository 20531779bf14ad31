"""Render a scratchpad on its map, with a caption, the endpoints, a legend and a scale bar."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from itertools import chain

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wavesearch.arrays import Cell, Int64Array, Mask, UInt8Array
from wavesearch.errors import InputError
from wavesearch.geometry import CellRectangle
from wavesearch.render import palette
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.dijkstra import COLUMN_STEP, NO_PARENT, ROW_STEP
from wavesearch.search.query import Query
from wavesearch.search.route import CellState, Route, Step

DEFAULT_IMAGE_SIZE = 800  # the map's longer side in pixels, at most, unless a scale is given
MAX_IMAGE_SIZE = 2048
MAX_UNCROPPED_SIZE = 512  # in cells; a larger map is cropped to the search
_MIN_WIDTH, _HEADER_HEIGHT, _FOOTER_HEIGHT, _ROW_HEIGHT, _MARGIN = 440, 32, 48, 21, 10
_ARROW_SPACING = 16  # in pixels, at least
_EAST = 2  # an index into ROW_STEP
MOVE_LABEL = "move to goal"
_SWATCH_WIDTH, _SYMBOL_WIDTH, _ENTRY_GAP = 22, 16, 12

# A colour code is a CellState, or one of these for a cost band.
_FIRST_DEPTH_CODE = len(CellState)
_DEPTH_CODES = dict(enumerate(palette.DEPTH_COLOURS, _FIRST_DEPTH_CODE))
_MOVE_SHIFT = 4  # the bits above these hold 0, or 1 + the direction of the cell's move
_COLOUR_MASK = (1 << _MOVE_SHIFT) - 1


def get_colour_codes(step: Step) -> UInt8Array:
    """Return the [H, W] codes that `FrameRenderer` draws: cell states, cost bands and moves."""
    if step.moves is not None:
        is_wave = (step.pad == CellState.OPEN) | (step.pad == CellState.CLOSED)
        move_codes = (step.moves + 1) * (is_wave & (step.moves != NO_PARENT))
        return np.asarray(step.pad | move_codes << _MOVE_SHIFT, np.uint8)
    if step.depth is None:
        return step.pad
    indices = palette.get_depth_indices(step.depth)
    shows_depth = (indices > 0) & (step.pad != CellState.PATH) & (step.pad != CellState.CURSOR)
    return np.where(shows_depth, indices + np.uint8(_FIRST_DEPTH_CODE - 1), step.pad)


class FrameRenderer:
    """Renders frames of the rectangle `view` of a map, with one legend for the colour `codes`.

    `scale` is in pixels per cell. By default, the view is fitted to DEFAULT_IMAGE_SIZE.
    `teacher_path`, (n, 2) cells, is drawn over every frame as a thin line.
    `painted_walls`, a mask of the whole map, marks obstacles that get their own colour.
    `has_verdict` adds a row under the title, for the `verdict` of `render_frame`.
    """

    def __init__(
        self,
        query: Query,
        view: CellRectangle,
        codes: Collection[int],
        scale: int | None = None,
        teacher_path: Int64Array | None = None,
        painted_walls: Mask | None = None,
        has_verdict: bool = False,
    ) -> None:
        view_size = max(view.height, view.width)
        if scale is not None and not 1 <= scale * view_size <= MAX_IMAGE_SIZE:
            raise InputError(
                f"At scale {scale}, the image would be {scale * view_size} pixels wide. Give a "
                f"scale that keeps it from 1 to {MAX_IMAGE_SIZE}, or give none."
            )
        self._query, self.view = query, view
        self._stride = 1 if scale else math.ceil(view_size / DEFAULT_IMAGE_SIZE)
        self._zoom = scale or min(max(DEFAULT_IMAGE_SIZE // view_size, 1), 32)
        self.teacher_path = [] if teacher_path is None else teacher_path.tolist()
        self.has_moves = any(code >> _MOVE_SHIFT for code in codes)
        codes = {code & _COLOUR_MASK for code in codes}
        self._cell_states = [state for state in palette.CELL_STATE_COLOURS if state in codes]
        self.has_depth = any(code in _DEPTH_CODES for code in codes)
        grid_map, samples = query.grid_map, np.s_[:: self._stride, :: self._stride]
        self._blocked = grid_map.blocked[view.region][samples]
        # One byte per pixel, an index into FRAME_COLOURS, is much faster to paint than RGB.
        self._map_pixels = np.full(
            self._blocked.shape, palette.FRAME_COLOURS.index(palette.FREE), np.uint8
        )
        _paint_pixels(self._map_pixels, self._blocked, palette.BLOCKED)
        self._has_painted_walls = False
        if painted_walls is not None:
            painted_pixels = _max_pool(painted_walls[view.region], self._stride)
            _paint_pixels(self._map_pixels, painted_pixels, palette.PAINTED_WALL)
            self._has_painted_walls = bool(painted_pixels.any())
        if grid_map.covered is not None:
            is_uncovered = ~grid_map.covered[view.region][samples]
            _paint_pixels(self._map_pixels, is_uncovered, palette.UNCOVERED)
        height, width = (size * self._zoom for size in self._blocked.shape)
        self._map_size = width, height
        self._title_font, self._legend_font = map(ImageFont.load_default, (16, 12))
        frame_width = max(width, _MIN_WIDTH)
        self._map_left = (frame_width - width) // 2
        self._map_top = _HEADER_HEIGHT + _ROW_HEIGHT * has_verdict
        legend_rows = self._wrap_legend(frame_width)
        extra_row_count = len(legend_rows) - 1 + self.has_depth
        frame_height = self._map_top + height + _FOOTER_HEIGHT + _ROW_HEIGHT * extra_row_count
        self._background = Image.new("RGB", (frame_width, frame_height), "white")
        draw, y = ImageDraw.Draw(self._background), self._map_top + height + 14
        for labels in legend_rows:
            self._draw_legend_row(draw, y, labels)
            y += _ROW_HEIGHT
        if self.has_depth:
            self._draw_depth_legend(draw, y)
        self._draw_scale_bar(draw, y + _ROW_HEIGHT * self.has_depth)

    def render_frame(
        self,
        codes: UInt8Array,
        title: str,
        detail: str = "",
        verdict: str = "",
        arrow_scale: int = 1,
    ) -> Image.Image:
        """Return a frame of the view's colour `codes`, under `title`, `detail` and `verdict`."""
        pixels = self._map_pixels.copy()
        moves, codes = codes >> np.uint8(_MOVE_SHIFT), codes & np.uint8(_COLOUR_MASK)
        if self.has_depth:  # on free cells alone, so that thin walls stay visible
            for code, colour in reversed(_DEPTH_CODES.items()):
                _paint_pixels(
                    pixels, _max_pool(codes == code, self._stride) & ~self._blocked, colour
                )
        for state in self._cell_states:
            mask = _max_pool(codes == state.value, self._stride)
            if self.has_moves and state in (CellState.OPEN, CellState.CLOSED):
                mask &= ~self._blocked  # likewise
            _paint_pixels(pixels, mask, palette.CELL_STATE_COLOURS[state])
        frame = self._background.copy()
        map_image = Image.fromarray(pixels).resize(self._map_size, Image.Resampling.NEAREST)
        map_image.putpalette(bytes(chain(*palette.FRAME_COLOURS)))
        frame.paste(map_image, (self._map_left, self._map_top))
        draw = ImageDraw.Draw(frame)
        if self.has_moves:
            self._draw_moves(draw, moves, arrow_scale)
        if self.teacher_path:
            draw.line([self._to_image_point(cell) for cell in self.teacher_path], palette.EXACT, 2)
        _draw_start(draw, *self._to_image_point(self._query.start))
        _draw_goal(draw, *self._to_image_point(self._query.goal))
        self._circle_cursor(draw, codes)
        y = _HEADER_HEIGHT / 2
        draw.text((_MARGIN, y), title, palette.INK, self._title_font, "lm")
        draw.text((frame.width - _MARGIN, y), detail, palette.INK, self._title_font, "rm")
        draw.text((_MARGIN, y + _ROW_HEIGHT), verdict, palette.INK, self._legend_font, "lm")
        return frame

    def render_map(self, codes: UInt8Array, arrow_scale: int = 1) -> Image.Image:
        """Return the map of `render_frame` without text, and with arrows `arrow_scale` × as big."""
        left, top, (width, height) = self._map_left, self._map_top, self._map_size
        frame = self.render_frame(codes, "", arrow_scale=arrow_scale)
        return frame.crop((left, top, left + width, top + height))

    def get_legend(self) -> dict[str, palette.Colour]:
        """Return the colour of each kind of cell that the frames show, by its label."""
        labels, colours = palette.CELL_STATE_LABELS, palette.CELL_STATE_COLOURS
        legend = {labels[state]: colours[state] for state in self._cell_states}
        return legend | ({"painted wall": palette.PAINTED_WALL} if self._has_painted_walls else {})

    def _to_image_point(self, cell: Cell | tuple[float, float]) -> tuple[float, float]:
        pixels_per_cell = self._zoom / self._stride
        return (
            self._map_left + (cell[1] - self.view.left + 0.5) * pixels_per_cell,
            self._map_top + (cell[0] - self.view.top + 0.5) * pixels_per_cell,
        )

    def _draw_moves(self, draw: ImageDraw.ImageDraw, moves: UInt8Array, arrow_scale: int) -> None:
        """Draw the flow field: the `moves` of the free cells on a regular grid."""
        pixels_per_cell = self._zoom / self._stride
        spacing = math.ceil(arrow_scale * _ARROW_SPACING / pixels_per_cell)
        first = spacing // 2
        samples = np.s_[first::spacing, first::spacing]
        is_free = ~self._query.grid_map.blocked[self.view.region][samples]
        for offset in np.argwhere(moves[samples] * is_free) * spacing + first:
            point = self._to_image_point(tuple(offset + self.view[:2]))
            radius = 0.3 * spacing * pixels_per_cell
            _draw_arrow(draw, *point, moves[*offset] - 1, radius, arrow_scale)

    def _circle_cursor(self, draw: ImageDraw.ImageDraw, codes: UInt8Array) -> None:
        """One cursor cell is only a few pixels wide, so it gets a ring."""
        indices = np.flatnonzero(codes == CellState.CURSOR.value)  # faster than np.argwhere
        cells = np.transpose(divmod(indices, codes.shape[1]))
        if len(cells) and np.ptp(cells, axis=0).max() < CELL_SIZE:
            row, column = cells.mean(axis=0) + self.view[:2]
            draw.circle(self._to_image_point((row, column)), 11, outline=palette.INK, width=2)

    def _draw_label(self, draw: ImageDraw.ImageDraw, x: float, y: float, text: str) -> float:
        """Draw `text` from `x`, and return the x of the next legend entry."""
        draw.text((x, y), text, palette.INK, self._legend_font, "lm")
        return x + draw.textlength(text, self._legend_font) + _ENTRY_GAP

    def _wrap_legend(self, frame_width: int) -> list[list[str]]:
        """Return the legend's labels, in rows that fit `frame_width` pixels."""
        rows: list[list[str]] = []
        x = math.inf
        labels = ["start", "goal", *self.get_legend(), *[MOVE_LABEL] * self.has_moves]
        for label in labels + ["teacher"] * bool(self.teacher_path):
            entry_width = _SYMBOL_WIDTH + self._legend_font.getlength(label)
            if x + entry_width > frame_width - _MARGIN:
                rows.append([])
                x = _MARGIN
            rows[-1].append(label)
            x += entry_width + _ENTRY_GAP
        return rows

    def _draw_legend_row(self, draw: ImageDraw.ImageDraw, y: int, labels: list[str]) -> None:
        x = float(_MARGIN)
        for label in labels:
            match label:
                case "start":
                    _draw_start(draw, x + 6, y)
                case "goal":
                    _draw_goal(draw, x + 6, y)
                case "teacher":
                    draw.line((x, y, x + 11, y), palette.EXACT, 2)
                case _ if label == MOVE_LABEL:
                    _draw_arrow(draw, x + 6, y, _EAST, radius=6)
                case _:
                    draw.rectangle((x, y - 5, x + 11, y + 5), self.get_legend()[label])
            x = self._draw_label(draw, x + _SYMBOL_WIDTH, y, label)

    def _draw_depth_legend(self, draw: ImageDraw.ImageDraw, y: int) -> None:
        left = self._draw_label(draw, _MARGIN, y, "cost bands behind the front")
        for band, colour in enumerate(palette.DEPTH_COLOURS):
            x = left + band * _SWATCH_WIDTH
            draw.rectangle((x, y - 7, x + _SWATCH_WIDTH, y + 7), colour)
        labels = {band + 0.5: str(band) for band in range(palette.ALTERNATING_BAND)}
        labels[palette.ALTERNATING_BAND + 1] = f"{palette.ALTERNATING_BAND}+"  # on both swatches
        for offset, label in labels.items():
            position = left + offset * _SWATCH_WIDTH, y
            draw.text(position, label, palette.INK, self._legend_font, "mm")

    def _draw_scale_bar(self, draw: ImageDraw.ImageDraw, y: int) -> None:
        grid_map = self._query.grid_map
        pixels_per_m = self._zoom / self._stride / grid_map.cell_m
        length_m = _round_down_to_1_2_5(120 / pixels_per_m)
        right = _MARGIN + round(length_m * pixels_per_m)
        draw.rectangle((_MARGIN, y - 1, right - 1, y + 2), palette.INK)
        self._draw_label(draw, right + 6, y, f"{length_m:g} m")
        position = self._background.width - _MARGIN, y
        draw.text(position, grid_map.credit, palette.INK, self._legend_font, "rm")


def render_route(route: Route) -> Image.Image:
    """Return an image of the planner's drawing on its map, with the path that it contains."""
    view = select_view(route.query, [CellRectangle.from_mask(route.drawing)])
    codes = route.drawing[view.region] * np.uint8(CellState.MARKED)
    codes[*(route.pixels - (view.top, view.left)).T] = CellState.PATH
    renderer = FrameRenderer(route.query, view, np.unique(codes).tolist())
    detail = f"{route.passes} passes" if route.passes else ""
    return renderer.render_frame(codes, format_outcome(route), detail)


def format_outcome(route: Route) -> str:
    """Return the route's status, and its length if it was found."""
    if route.status == "found":
        return f"found, {route.length_m:,.0f} m"
    return route.status.replace("_", " ")


def select_view(query: Query, marked_bounds: Iterable[CellRectangle]) -> CellRectangle:
    """Return a small map whole; of a large one, the endpoints and `marked_bounds`, padded."""
    shape = query.grid_map.shape
    if max(shape) <= MAX_UNCROPPED_SIZE:
        return CellRectangle(0, 0, *shape)
    corners = [query.start, query.goal]
    for top, left, height, width in marked_bounds:
        if height:
            corners += [(top, left), (top + height - 1, left + width - 1)]
    low, high = np.min(corners, axis=0), np.max(corners, axis=0) + 1
    size = (high - low).max()
    margin = np.maximum(8 + size // 30, (max(size * 2 // 3, 128) - (high - low)) // 2)
    low, high = np.maximum(low - margin, 0), np.minimum(high + margin, shape)
    return CellRectangle(*low.tolist(), *(high - low).tolist())


def _paint_pixels(pixels: UInt8Array, mask: Mask, colour: palette.Colour) -> None:
    np.copyto(pixels, palette.FRAME_COLOURS.index(colour), where=mask)


def _max_pool(mask: Mask, stride: int) -> Mask:
    """Downsample by `stride`, such that a path of one cell's width stays visible."""
    for axis in (0, 1) if stride > 1 else ():
        mask = np.logical_or.reduceat(mask, np.arange(0, mask.shape[axis], stride), axis)
    return mask


def _round_down_to_1_2_5(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return max(digit * power for digit in (0.5, 1, 2, 5) if digit * power <= value)


def _draw_arrow(
    draw: ImageDraw.ImageDraw, x: float, y: float, direction: int, radius: float, width: int = 1
) -> None:
    """Draw an arrow that is centred on (x, y). `direction` is an index into ROW_STEP."""
    step = complex(COLUMN_STEP[direction], ROW_STEP[direction])
    # As complex numbers, so that one product turns the shaft and the head.
    for outline in (-1, 1), (0.3 + 0.55j, 1, 0.3 - 0.55j):
        points = (complex(x, y) + point * radius * step / abs(step) for point in outline)
        draw.line(
            [(round(point.real), round(point.imag)) for point in points], palette.MOVE_ARROW, width
        )


def _draw_start(draw: ImageDraw.ImageDraw, x: float, y: float) -> None:
    draw.circle((x, y), 7, palette.START, palette.PAPER, 2)


def _draw_goal(draw: ImageDraw.ImageDraw, x: float, y: float) -> None:
    draw.rectangle((x - 6, y - 6, x + 6, y + 6), palette.GOAL, palette.PAPER, 2)
