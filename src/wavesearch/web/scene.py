"""A scene (a map, painted strokes and two endpoints), and its search within the page's limits."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from wavesearch.arrays import Cell, Int64Array, Mask
from wavesearch.config import BaseConfig
from wavesearch.errors import InputError, PointError, QueryTooLargeError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import (
    CLEARANCE_CELLS,
    CLEARANCE_PRICE,
    MAX_PRICE,
    MIN_PRICE,
    Map,
    MapTooLargeError,
    compute_clearance_prices,
)
from wavesearch.prices.preference import PriceModel
from wavesearch.render.frames import MAX_UNCROPPED_SIZE
from wavesearch.routing.expanding import (
    SearchCoroutine,
    WindowCropSource,
    search_expanding,
    search_whole_map,
)
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.route import Route, Step

_MAX_STROKE_WIDTH = 25
_LIMIT_HINT = "Move the endpoints closer, or use `wavesearch route`."

type _Coordinate = Annotated[int, Field(ge=-100_000, le=100_000)]
# Each rollout is its Query and then its Steps. The last event is the resulting Route.
type SearchEvent = Query | Step | Route


@dataclass(frozen=True)
class Limits:
    """The resource limits of one server."""

    max_upload_bytes: int = 50_000_000
    max_decompressed_bytes: int = 500_000_000
    max_stored_uploads: int = 4
    max_map_cells: int = 25_000_000
    max_map_size: int = 16_000  # cells per side; browsers allocate no wider canvas
    max_endpoint_distance: int = 1000  # in rows, and in columns
    max_search_cells: int = 9_000_000  # of the crop that is searched
    max_stroke_points: int = 4000
    max_request_bytes: int = 200_000
    max_searches: int = 24  # concurrent; a page with two panes runs two
    max_concurrent_cells: int = 14_000_000  # of all running searches; dense takes 250 B a cell
    max_passes: int = 20_000  # per rollout
    timeout_s: float = 120

    def validate_map_size(self, height: int, width: int, hint: str) -> None:
        """Raise MapTooLargeError, ending in `hint`, if the page cannot show this many cells."""
        if height * width > self.max_map_cells or max(height, width) > self.max_map_size:
            raise MapTooLargeError(
                f"The map has {height:,} × {width:,} cells, and the page shows at most "
                f"{self.max_map_cells:,}, and {self.max_map_size:,} per side. {hint}"
            )


class Stroke(BaseConfig):
    """A polyline of (row, column) `points`, `width` cells wide, that blocks or frees cells."""

    erases: bool = False
    width: int = Field(ge=1, le=_MAX_STROKE_WIDTH)
    points: tuple[tuple[_Coordinate, _Coordinate], ...] = Field(min_length=1)


class SearchRequest(BaseConfig):
    """The body of a search or download request. `map`, `planner`, `prefer` are catalog keys."""

    map: str = Field(max_length=300)
    planner: str = Field(max_length=300)
    start: Cell
    goal: Cell
    strokes: tuple[Stroke, ...] = ()
    prefer: str = Field("", max_length=300)
    wave_start: Cell | None = None  # the start of an earlier search, whose moves may be reused

    def restore_wave_start(self) -> Self:
        """Return the request of the earlier search."""
        return self.model_copy(update={"start": self.wave_start, "wave_start": None})


class LearnedPrices(NamedTuple):
    """The origin of a map's prices: `model`, applied to `base_map`."""

    model: PriceModel
    base_map: Map


@dataclass(frozen=True)
class Scene:
    """The strokes are painted only on the crops that are searched, never on `grid_map`."""

    grid_map: Map
    start: Cell
    goal: Cell
    strokes: Sequence[Stroke] = ()
    limits: Limits = field(default_factory=Limits)
    clearance_price: float = CLEARANCE_PRICE  # of the map, and so of painted walls
    learned_prices: LearnedPrices | None = None
    _crops: dict[CellRectangle, Map] = field(default_factory=dict, init=False)

    @classmethod
    def from_request(
        cls,
        request: SearchRequest,
        grid_map: Map,
        limits: Limits,
        clearance_price: float,
        learned_prices: LearnedPrices | None,
    ) -> Scene:
        """Return the scene of `request` on `grid_map`, or raise InputError beyond `limits`."""
        for name, (row, column) in (("start", request.start), ("goal", request.goal)):
            if not (0 <= row < grid_map.shape[0] and 0 <= column < grid_map.shape[1]):
                raise PointError(
                    f"The {name} ({row}, {column}) is outside the map. Move it inside."
                )
        distance = np.abs(np.subtract(request.start, request.goal)).max()
        if distance > limits.max_endpoint_distance:
            raise PointError(
                f"The endpoints are {distance:,} cells apart, and the page's limit is "
                f"{limits.max_endpoint_distance:,}. {_LIMIT_HINT}"
            )
        if sum(len(stroke.points) for stroke in request.strokes) > limits.max_stroke_points:
            raise InputError(
                f"The strokes have more than {limits.max_stroke_points:,} points. Undo some."
            )
        return cls(
            grid_map,
            request.start,
            request.goal,
            request.strokes,
            limits,
            clearance_price,
            learned_prices,
        )

    @property
    def bounds(self) -> CellRectangle:
        return CellRectangle(0, 0, *self.grid_map.shape)

    def create_search(self, planner: Planner) -> SearchCoroutine:
        """Return the search that `wavesearch route` would run for `planner`."""
        if max(self.grid_map.shape) <= MAX_UNCROPPED_SIZE:
            return search_whole_map(Query(self.get_crop(self.bounds), self.start, self.goal))
        source = WindowCropSource(self.grid_map, self._get_crop_within_limit)
        return search_expanding(source, self.start, self.goal, refine=planner.reads_whole_map)

    def get_crop(self, rectangle: CellRectangle) -> Map:
        """Return `rectangle` of the painted map, with the prices that the whole map has there."""
        if rectangle not in self._crops:
            crop = self.grid_map.window(*rectangle)
            if changed := self.find_painted_rectangle(rectangle):
                painted = self._paint_rectangle(changed)
                region = translate_rectangle(changed, rectangle).region
                crop.blocked[region], crop.price[region] = painted.blocked, painted.price
            self._crops[rectangle] = crop
        return self._crops[rectangle]

    def locate_crop(self, crop: Map) -> CellRectangle:
        """Return the rectangle of `crop`, which is `grid_map` or a result of `get_crop`."""
        if crop is self.grid_map:
            return self.bounds
        return next(rectangle for rectangle, known in self._crops.items() if known is crop)

    def locate_path(self, route: Route) -> Int64Array:
        """Return the (n, 2) cells of `route`, which lies on a crop, as cells of `grid_map`."""
        return np.add(route.pixels, self.locate_crop(route.query.grid_map)[:2], dtype=np.int64)

    def find_painted_rectangle(self, rectangle: CellRectangle) -> CellRectangle | None:
        """Return the part of `rectangle` where the strokes may change cells or prices, if any."""
        if not self.strokes:
            return None
        points = [point for stroke in self.strokes for point in stroke.points]
        margin = max(stroke.width for stroke in self.strokes) + CLEARANCE_CELLS
        margin += CLEARANCE_CELLS * bool(self.learned_prices)  # which read their neighbours
        local = translate_rectangle(CellRectangle.from_cells(points), rectangle)
        top, left, height, width = local.expand(margin, (rectangle.height, rectangle.width))
        if min(height, width) <= 0:
            return None
        return CellRectangle(rectangle.top + top, rectangle.left + left, height, width)

    def find_painted_walls(self, crop: Map, rectangle: CellRectangle) -> Mask:
        """Return the cells that only the strokes block in `crop`, the painted `rectangle`."""
        return crop.blocked & ~self.grid_map.blocked[rectangle.region]

    def _paint_rectangle(self, rectangle: CellRectangle) -> Map:
        if self.learned_prices is None:
            return _rasterize_strokes(self.grid_map, rectangle, self.strokes, self.clearance_price)
        model, base_map = self.learned_prices
        context = rectangle.expand(CLEARANCE_CELLS, base_map.shape)
        painted = _rasterize_strokes(base_map, context, self.strokes, self.clearance_price)
        return model.apply(painted).window(*translate_rectangle(rectangle, context))

    def _get_crop_within_limit(self, rectangle: CellRectangle) -> Map:
        if rectangle.height * rectangle.width > self.limits.max_search_cells:
            raise MapTooLargeError(
                f"The search area reached the page's limit of {self.limits.max_search_cells:,} "
                f"cells, and a route may lie beyond it. {_LIMIT_HINT}"
            )
        return self.get_crop(rectangle)


@dataclass(frozen=True)
class SceneSearch:
    """One planner's search of a scene. Each callback may raise to cancel it."""

    scene: Scene
    planner: Planner
    on_pass: Callable[[], None] = lambda: None  # after each pass
    on_rollout: Callable[[Query], None] = lambda _: None  # before each rollout

    def iterate_events(self) -> Iterator[SearchEvent]:
        """Yield each rollout, then the Route. A pass runs only when its event is requested."""
        deadline = time.monotonic() + self.scene.limits.timeout_s
        search = self.scene.create_search(self.planner)
        route: Route | None = None
        try:
            query = next(search)
            while True:
                yield query
                try:
                    route = yield from self._iterate_steps(query, deadline)
                except QueryTooLargeError as error:
                    query = search.throw(error)  # it returns an earlier route, or raises
                else:
                    query = search.send(route)
        except StopIteration as stop:
            result: Route = stop.value
        if route is None:
            # An endpoint is enclosed. The planner still runs, to show whether it says so itself.
            yield result.query
            route = yield from self._iterate_steps(result.query, deadline)
            result = replace(route, notes=result.notes)
        yield result

    def find_route(self) -> Route:
        """Return the resulting Route, without the rollouts."""
        return next(event for event in self.iterate_events() if isinstance(event, Route))

    def repeat_rollout(self, query: Query) -> Iterator[Step]:
        """Return the steps of `query`, from an earlier event, with a new timeout."""
        return self._iterate_steps(query, time.monotonic() + self.scene.limits.timeout_s)

    def _iterate_steps(self, query: Query, deadline: float) -> Generator[Step, None, Route]:
        limits = self.scene.limits
        self.on_rollout(query)
        for step in self.planner.trace(*query, ignore_prices=True):  # the outcome shows the cost
            self.on_pass()
            yield step
            if step.route is not None:
                return step.route
            if step.number >= limits.max_passes or time.monotonic() > deadline:
                break
        raise QueryTooLargeError(
            f"The search was stopped at the page's limit of {limits.max_passes:,} passes or "
            f"{limits.timeout_s:g} s. {_LIMIT_HINT}"
        )


def translate_rectangle(rectangle: CellRectangle, parent: CellRectangle) -> CellRectangle:
    """Return `rectangle` relative to the origin of `parent`."""
    return rectangle._replace(top=rectangle.top - parent.top, left=rectangle.left - parent.left)


def _rasterize_strokes(
    grid_map: Map, rectangle: CellRectangle, strokes: Sequence[Stroke], clearance_price: float
) -> Map:
    """Return `rectangle` with `strokes`. Prices shift with the clearance, so price layers stay."""
    context = rectangle.expand(CLEARANCE_CELLS, grid_map.shape)
    original = grid_map.window(*context)
    image = Image.fromarray(original.blocked.astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for stroke in strokes:
        points = [(column - context.left, row - context.top) for row, column in stroke.points]
        fill = int(not stroke.erases)
        draw.line(points, fill, stroke.width)
        draw.point(points, fill)
        for point in points if stroke.width > 1 else ():
            draw.circle(point, stroke.width // 2, fill)
    blocked = np.asarray(image) > 0
    if original.covered is not None:
        blocked |= ~original.covered
    old_price, new_price = (
        compute_clearance_prices(mask, clearance_price) for mask in (original.blocked, blocked)
    )
    shifted_price = np.clip(original.price - old_price + new_price, MIN_PRICE, MAX_PRICE)
    price = np.where(old_price == new_price, original.price, shifted_price)
    return replace(original, blocked=blocked, price=price).window(
        *translate_rectangle(rectangle, context)
    )
