"""From coordinates to routes, on a map file or a district."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from wavesearch.arrays import Cell
from wavesearch.errors import InputError, PointError, QueryTooLargeError
from wavesearch.maps.grid_map import (
    Map,
    MapTooLargeError,
)
from wavesearch.maps.layers import Preference
from wavesearch.maps.load import MapOptions, MapSource
from wavesearch.routes.district import is_district, list_input_files, load_district
from wavesearch.routes.district_config import Obstacles
from wavesearch.routing.endpoints import Coordinates
from wavesearch.routing.expanding import (
    FileCropSource,
    SearchCoroutine,
    search_expanding,
    search_whole_map,
)
from wavesearch.routing.export import RouteFeature, create_feature
from wavesearch.routing.pair_table import PairTable
from wavesearch.search.planner import Planner
from wavesearch.search.prices import has_custom_prices
from wavesearch.search.query import Query
from wavesearch.search.route import Route

type SearchResult = tuple[int, Route | InputError]  # with the index of its search

MAX_BATCH_ROUTES = 64
MAX_BATCH_CELLS = 2**25


class Router:
    """Routes with one planner. It crops a file that supports cropping, and loads others whole."""

    def __init__(
        self,
        path: Path,
        planner: Planner,
        options: MapOptions,
        *,
        obstacles: Obstacles | None = None,
        prefer: Preference | None = None,
    ) -> None:
        """`obstacles` replaces the rule of `options`, or a district's own."""
        self.planner, self.attribution = planner, ""
        self._caveats: dict[str, None] = {}  # an ordered set
        self._prefer, self._has_known_classes = prefer, False
        if (prefer and prefer.planes) or planner.spec.needs_class_planes:
            options = replace(options, classes=True)
        self._source = self._open_source(path, options, obstacles)
        self.input_paths = list_input_files(path)

    @property
    def is_georeferenced(self) -> bool:
        """Whether coordinates are (latitude, longitude); otherwise they are (row, column)."""
        return not isinstance(self._source, Map) or self._source.georeference is not None

    @property
    def warnings(self) -> list[str]:
        """What the user should know about the maps that were loaded so far."""
        if not (prefer := self._prefer) or not prefer.planes or self._has_known_classes:
            return list(self._caveats)
        warning = (
            f"No {' or '.join(prefer.planes)} is known in this area, so --prefer {prefer.name} "
            "changed nothing that depends on it."
        )
        return [*self._caveats, warning]

    def route(self, start: Coordinates, goal: Coordinates) -> Route:
        """Return the route from `start` to `goal`."""
        return run_search(self.planner, self._search(start, goal))

    def route_table(self, table: PairTable) -> list[RouteFeature]:
        """Return one feature per row of `table`. An invalid row has the status "bad_input"."""
        if isinstance(self._source, FileCropSource):
            lonlat_pairs = []
            for _, row in table.rows:
                with suppress(PointError):  # reported below, in that row's result
                    start, goal = table.parse_endpoints(row)
                    lonlat_pairs.append((start[::-1], goal[::-1]))
            self._source.preload(lonlat_pairs)

        def search_row(row: Sequence[str]) -> SearchCoroutine:
            return (yield from self._search(*table.parse_endpoints(row)))

        results = run_searches(self.planner, (search_row(row) for _, row in table.rows))
        progress = tqdm(results, total=len(table.rows), unit="route", disable=None, leave=False)
        features = {index: create_feature(result) for index, result in progress}
        return [
            RouteFeature(table.join_result(index, properties), line)
            for index, (properties, line) in sorted(features.items())
        ]

    def _search(self, start: Coordinates, goal: Coordinates) -> SearchCoroutine:
        if isinstance(source := self._source, Map):
            return search_whole_map(Query(source, _to_cell(source, start), _to_cell(source, goal)))
        for lat, lon in (start, goal):
            source.validate_point(lon, lat)
        return search_expanding(
            source, start[::-1], goal[::-1], refine=self.planner.reads_whole_map
        )

    def _open_source(
        self, path: Path, options: MapOptions, obstacles: Obstacles | None
    ) -> Map | FileCropSource:
        if is_district(path):
            if options != MapOptions(classes=options.classes):
                raise InputError(
                    f"--bbox, --cell-m, --crs and --blocks cannot be used with the district "
                    f"{path}. Set bbox, crs or blocks in its TOML file."
                )
            grid_map = load_district(path, classes=options.classes, obstacles=obstacles).ground
        else:
            file = MapSource(path, replace(options, obstacles=obstacles or options.obstacles))
            if file.supports_cropping:
                return FileCropSource(
                    lambda bbox: self._prepare_map(file.load_crop(bbox)), file.get_extent()
                )
            grid_map = file.load_whole()
        if not self.planner.spec.uses_prices and has_custom_prices(grid_map):
            self.planner.spec.require_prices(self.planner.name, f"the price layer of {path.name}")
        return self._prepare_map(grid_map)

    def _prepare_map(self, grid_map: Map) -> Map:
        self.attribution = grid_map.credit
        self._caveats |= dict.fromkeys(grid_map.report.caveats)
        if self._prefer:
            grid_map = self._prefer.apply(grid_map)
            planes = (grid_map.classes[name] for name in self._prefer.planes)
            self._has_known_classes |= any(plane.any(where=~grid_map.blocked) for plane in planes)
        return grid_map


def _to_cell(grid_map: Map, coordinates: Coordinates) -> Cell:
    first, second = coordinates
    if grid_map.georeference:
        return grid_map.to_pixel(second, first)
    if not (first.is_integer() and second.is_integer()):
        raise PointError(
            f"This map has no georeference, so {first:g},{second:g} is not a point on it. "
            "Give ROW,COLUMN as integers, from the top left."
        )
    return int(first), int(second)


def run_search(planner: Planner, search: SearchCoroutine) -> Route:
    """Return the route of one `search`, or raise its InputError."""
    ((_, result),) = run_searches(planner, [search])
    if isinstance(result, InputError):
        raise result
    return result


def run_searches(planner: Planner, searches: Iterable[SearchCoroutine]) -> Iterator[SearchResult]:
    """Yield each search's route or error when it finishes. Their queries share batches."""
    pending: list[tuple[int, SearchCoroutine, Query]] = []

    def resume(index: int, search: SearchCoroutine, route: Route | None) -> Iterator[SearchResult]:
        try:
            query = search.send(route) if route else next(search)
            try:
                planner.validate_query(query)  # here, or one query would fail its whole batch
            except QueryTooLargeError as error:
                query = search.throw(error)
            pending.append((index, search, query))
        except StopIteration as stop:
            yield index, stop.value
        except (PointError, MapTooLargeError) as error:
            yield index, error

    def run_batch() -> Iterator[SearchResult]:
        batch, pending[:] = pending[:], []
        routes = planner.routes(query for *_, query in batch)
        for (index, search, _), route in zip(batch, routes, strict=True):
            yield from resume(index, search, route)

    def is_batch_full() -> bool:
        cell_count = sum(query.grid_map.blocked.size for *_, query in pending)
        return len(pending) >= MAX_BATCH_ROUTES or cell_count >= MAX_BATCH_CELLS

    for index, search in enumerate(searches):
        yield from resume(index, search, None)
        while is_batch_full():
            yield from run_batch()
    while pending:
        yield from run_batch()
