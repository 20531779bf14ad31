"""The maps and planners that the page may request. A request holds a key, never a path."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached
from scipy import ndimage

from wavesearch.arrays import Cell, Mask
from wavesearch.config import suggest_name
from wavesearch.errors import InputError, MapError, RunError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.grid_map import CLEARANCE_PRICE, Map
from wavesearch.maps.load import load_map
from wavesearch.maps.mazes import MAZE_TYPES, generate_maze
from wavesearch.planners import load_planner, resolve_planner
from wavesearch.prices.preference import list_price_runs, load_price_model
from wavesearch.routes.district import is_district, load_district
from wavesearch.routes.district_config import DistrictConfig, Obstacles, list_packaged_districts
from wavesearch.runs.run import list_runs
from wavesearch.search.planner import Planner
from wavesearch.web.messages import Message, create_map_message
from wavesearch.web.scene import LearnedPrices, Limits

# These keys appear in URLs.
USER_MAP_KEY, BLANK_MAP_KEY, DEFAULT_MAP_KEY = "own", "blank", "monaco-walk"
DEFAULT_PLANNERS = ("frontier", "dense")  # of the first and the second pane

_MAZE_KEY = re.compile(rf"(?P<type>{'|'.join(MAZE_TYPES)})-(?P<seed>[0-9]{{1,9}})")
_GENERATED_SIZE = 92  # cells: ten corridors with their walls
_CACHED_DISTRICT_COUNT, _CACHED_PRICED_COUNT = 4, 2
_TILE_SIZE = 96  # cells: the smallest window of a packaged network
_CENTRE_TILE_SIZE = 256
_MIN_CENTRE_FRACTION = 0.1  # of the centre tile's cells, in the largest component
_PRICE_PENALTY = 6  # the cells that a default endpoint moves to save one unit of price


class UnknownMapError(MapError):
    """No map has the requested key, or the upload with that key was evicted."""


@dataclass(frozen=True, eq=False)
class MapEntry:
    """A map with its title in the page."""

    title: str
    grid_map: Map
    is_district: bool = False
    clearance_price: float = CLEARANCE_PRICE
    learned_prices: LearnedPrices | None = None

    @cached_property
    def message(self) -> Message:
        """The map message, with the default endpoints and view."""
        # An image or a maze is recognized only as a whole; a town opens at its route.
        fits_full_map = not self.is_district and self.grid_map.georeference is None
        base_map = self.learned_prices.base_map if self.learned_prices else self.grid_map
        start, goal = choose_default_endpoints(base_map, is_centred=fits_full_map)
        message = create_map_message(self.title, self.grid_map, self.learned_prices)
        return message | {"start": start, "goal": goal, "fits_full_map": fits_full_map}


class MapCatalog:
    """Packaged districts that need no download, generated maps, `user_map` and uploads."""

    def __init__(self, limits: Limits, user_map: MapEntry | None = None) -> None:
        self.default_key = USER_MAP_KEY if user_map else DEFAULT_MAP_KEY
        self._user_map = user_map
        if user_map:
            limits.validate_map_size(*user_map.grid_map.shape, "Crop it with --bbox W,S,E,N.")
        self._district_paths = {
            name: path
            for name, path in list_packaged_districts().items()
            if not DistrictConfig.from_file(path).needs_download
        }
        self._get_district = cached(
            LRUCache(_CACHED_DISTRICT_COUNT), condition=threading.Condition()
        )(self._load_district)
        self.price_runs = list_price_runs()
        self._get_priced = cached(LRUCache(_CACHED_PRICED_COUNT), condition=threading.Condition())(
            self._apply_prices
        )
        self._uploads: LRUCache[str, MapEntry] = LRUCache(limits.max_stored_uploads)
        self._uploads_lock = threading.Lock()

    def list_titles(self) -> dict[str, dict[str, str]]:
        """Return the titles by group and key. Only the page that sent an upload knows its key."""
        user_group = {"Yours": {USER_MAP_KEY: self._user_map.title}} if self._user_map else {}
        return user_group | {
            "Districts": {name: name for name in self._district_paths},
            "Small mazes": {f"{maze_type}-1": f"{maze_type} maze" for maze_type in MAZE_TYPES},
            "To paint on": {BLANK_MAP_KEY: "blank map"},
        }

    def get_entry(self, key: str, prefer: str = "") -> MapEntry:
        """Return the map with this `key`, or raise UnknownMapError.

        It has the prices of the run `prefer`, unless it has no class planes to compute them from.
        """
        entry = self._get_base_entry(key)
        if prefer and prefer not in self.price_runs:
            hint = suggest_name(prefer, self.price_runs)
            raise RunError(f"This server has no price model {prefer!r}. {hint}")
        return self._get_priced(entry, prefer) if prefer and entry.grid_map.classes else entry

    def _apply_prices(self, entry: MapEntry, prefer: str) -> MapEntry:
        model = load_price_model(self.price_runs[prefer])
        model.name = prefer  # the page sends it back as a key
        learned_prices = LearnedPrices(model, entry.grid_map)
        return replace(entry, grid_map=model.apply(entry.grid_map), learned_prices=learned_prices)

    def _get_base_entry(self, key: str) -> MapEntry:
        shape = _GENERATED_SIZE, _GENERATED_SIZE
        if key == USER_MAP_KEY and self._user_map:
            return self._user_map
        if key in self._district_paths:
            return self._get_district(key)
        if key == BLANK_MAP_KEY:
            return MapEntry("blank map", Map.from_mask(np.zeros(shape, dtype=bool)))
        if match := _MAZE_KEY.fullmatch(key):
            rng = np.random.default_rng(int(match["seed"]))
            blocked = generate_maze(match["type"], *shape, corridor=7, wall=2, rng=rng)
            return MapEntry(f"{match['type']} maze", Map.from_mask(blocked))
        with self._uploads_lock:
            if key in self._uploads:
                return self._uploads[key]
        raise UnknownMapError(f"This server has no map {key!r}. Choose one from the list.")

    def add_upload(self, key: str, entry: MapEntry) -> None:
        """Store `entry` under `key`, and evict the least recently used upload if necessary."""
        with self._uploads_lock:
            self._uploads[key] = entry

    def _load_district(self, name: str) -> MapEntry:
        district = load_district(self._district_paths[name], classes=True)
        return MapEntry(name, district.ground, is_district=True)


class PlannerCatalog:
    """`exact` and the runs that exist at construction, each loaded on first use and then shared."""

    def __init__(self) -> None:
        runs = {name: path for name, path in list_runs().items() if _is_planner(path)}
        self._sources: dict[str, str | Path] = {**runs, "exact": "exact"}
        default_names = [name for name in DEFAULT_PLANNERS if name in self._sources]
        self.names = list(dict.fromkeys([*default_names, *self._sources]))
        self._export_lock = threading.Lock()  # two ONNX exports cannot run concurrently
        self._get_loaded = cached({}, condition=threading.Condition())(self._load_planner)

    def get_planner(self, name: str) -> Planner:
        """Return the planner listed as `name`, or raise RunError."""
        if name not in self._sources:
            raise RunError(f"This server has no planner {name!r}. {suggest_name(name, self.names)}")
        return self._get_loaded(name)

    def _load_planner(self, name: str) -> Planner:
        with self._export_lock:
            return load_planner(self._sources[name], threads=1)


def load_user_map(
    path: Path, obstacles: Obstacles | None, bbox: str | None, blocks: str
) -> MapEntry:
    """Return the district or map file at `path`. The other parameters are those of `load_map`."""
    if not is_district(path):
        parsed_bbox = None if bbox is None else BoundingBox.parse(bbox)
        grid_map = load_map(
            path, obstacles=obstacles or "walk", bbox=parsed_bbox, blocks=blocks, classes=True
        )
        return MapEntry(path.name, grid_map)
    if bbox or blocks != "black":
        raise InputError(
            f"--bbox and --blocks cannot be used with the district {path}. "
            "Set bbox or blocks in its TOML file."
        )
    district = load_district(path, classes=True, obstacles=obstacles)
    return MapEntry(district.name, district.ground, True, district.footprint.clearance_price)


def _is_planner(run_directory: Path) -> bool:
    try:
        return resolve_planner(run_directory).spec.kind == "planner"
    except InputError:
        return True  # an invalid run stays listed, so that selecting it shows its error


def choose_default_endpoints(grid_map: Map, *, is_centred: bool) -> tuple[Cell, Cell]:
    """Return (start, goal) near opposite corners of a tile, in the map's largest component.

    With `is_centred` the tile is the map's centre, if enough of that component lies there.
    Otherwise it is the tile in which the component has the most edges.
    """
    component = _find_largest_component(~grid_map.blocked)
    centre = CellRectangle(grid_map.shape[0] // 2, grid_map.shape[1] // 2, 0, 0)
    tile = centre.expand(_CENTRE_TILE_SIZE // 2, grid_map.shape)
    if not is_centred or component[tile.region].mean() < _MIN_CENTRE_FRACTION:
        tile = _find_most_detailed_tile(component)
    # Connected inside the tile too, and if possible by passages that 2 m cells can resolve.
    is_free = component[tile.region]
    is_clear = ndimage.binary_erosion(is_free, np.ones((3, 3)), border_value=1)
    cells = np.argwhere(
        _find_largest_component(is_clear if 2 * is_clear.sum() > is_free.sum() else is_free)
    )
    penalties = _PRICE_PENALTY * grid_map.price[tile.region][*cells.T]
    start, goal = (
        (cells[(np.hypot(*(cells - target).T) + penalties).argmin()] + tile[:2]).tolist()
        for target in np.outer([0.15, 0.85], tile[2:])
    )
    return (start[0], start[1]), (goal[0], goal[1])


def _find_largest_component(mask: Mask) -> Mask:
    labels, _ = ndimage.label(mask)
    return np.asarray(labels == np.bincount(labels[mask]).argmax())


def _find_most_detailed_tile(component: Mask) -> CellRectangle:
    def score_tile(tile: CellRectangle) -> tuple[float, float]:
        is_free = component[tile.region]
        free_fraction = float(is_free.mean())
        edge_count = np.count_nonzero(np.diff(is_free))
        return edge_count * free_fraction * (1 - free_fraction), free_fraction

    height, width = component.shape
    tiles = (
        CellRectangle(top, left, min(_TILE_SIZE, height - top), min(_TILE_SIZE, width - left))
        for top in range(0, height, _TILE_SIZE)
        for left in range(0, width, _TILE_SIZE)
    )
    return max(tiles, key=score_tile)
