"""From features to a Map: obstacles, prices and class planes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import shapely
from PIL import Image

from wavesearch.arrays import Mask, UInt8Array
from wavesearch.maps.features import Feature, FeatureType, is_near_any
from wavesearch.maps.gates import add_gate_barriers
from wavesearch.maps.grid import RasterGrid
from wavesearch.maps.grid_map import Map, compute_clearance_prices
from wavesearch.maps.load import MapOptions
from wavesearch.maps.metadata import NOISE_BREAKS_DB, BuildReport, ObstacleType, Surface
from wavesearch.maps.obstacles import FeatureTable, get_barrier_segments, rasterize_obstacles
from wavesearch.maps.tags import MAX_WIDTH_M

_ESTABLISHMENT_TOLERANCE_M = 0.1  # a shop's node often lies on its building's outline
_NOISE_RADIUS_M = 260.0  # beyond it, the loudest road is in class 0
_NOISE_REFERENCE_M = 10.0  # a road's level holds here, and falls by 6 dB as the distance doubles
_NOISE_CELL_M = 4.0  # noise varies slowly, so it is computed on a coarse grid


def get_feature_margin_m(options: MapOptions) -> float:
    """Return how far outside a map, in metres, a feature can lie and still affect it."""
    return max(_NOISE_RADIUS_M * options.classes, MAX_WIDTH_M + 5 * options.cell_m)


def rasterize_features(
    grid: RasterGrid,
    features: Sequence[Feature],
    covered: Mask,
    options: MapOptions,
    report: BuildReport,
    find_unknown_land: Callable[[Mask], Mask] | None = None,
) -> Map:
    """Return the Map of `features` on `grid`. Cells outside `covered` are blocked.

    `find_unknown_land` is given the free cells, and returns those to remove from `covered`.
    """
    table = add_gate_barriers(FeatureTable.from_features(features, grid), grid.cell_m)
    obstacle_types = rasterize_obstacles(grid, table)
    is_obstacle = obstacle_types.astype(bool)
    if find_unknown_land:
        covered = covered & ~find_unknown_land(covered & ~is_obstacle)
    blocked = is_obstacle | ~covered
    return Map(
        blocked,
        compute_clearance_prices(blocked, options.clearance_price),
        grid.cell_m,
        covered,
        _rasterize_classes(grid, table, obstacle_types) if options.classes else {},
        georeference=grid.origin,
        report=report,
        obstacle_types=obstacle_types,
        barrier_segments=get_barrier_segments(grid, table),
    )


def _rasterize_classes(
    grid: RasterGrid, features: FeatureTable, obstacle_types: UInt8Array
) -> dict[str, UInt8Array]:
    is_building = obstacle_types == ObstacleType.BUILDING
    roads, buildings = features.select(FeatureType.ROAD), features.select(FeatureType.BUILDING)
    surface = np.zeros(grid.shape, np.uint8)
    surface[features.select(FeatureType.SIDEWALK).rasterize(grid)] = Surface.SIDEWALK
    surface[roads.rasterize(grid)] = Surface.ROAD
    surface[is_building] = Surface.BUILDING

    establishment = np.zeros(grid.shape, np.uint8)
    venues = features.select(FeatureType.ESTABLISHMENT)
    for value in np.unique(venues.values):  # in ascending order, so the highest class wins
        points = shapely.point_on_surface(venues.geometries[venues.values == value])
        hosts = buildings[is_near_any(buildings.geometries, points, _ESTABLISHMENT_TOLERANCE_M)]
        establishment[hosts.rasterize(grid) & is_building] = value

    way = np.zeros(grid.shape, np.uint8)
    centre_lines = features.select(FeatureType.CENTRE_LINE)
    for value in np.unique(centre_lines.values):
        way[grid.rasterize(centre_lines.geometries[centre_lines.values == value])] = value

    noise = _estimate_noise(grid, roads[roads.values > 0])
    return {"noise": noise, "surface": surface, "establishment": establishment, "way": way}


def _estimate_noise(grid: RasterGrid, roads: FeatureTable) -> UInt8Array:
    """Return noise classes from road class and distance. Traffic and shielding are ignored."""
    from scipy.ndimage import distance_transform_edt  # slow to import, and only needed here

    # The coarse grid extends past the map, since roads outside it are audible on it.
    top_margin_m = _NOISE_RADIUS_M + -grid.origin.north % _NOISE_CELL_M
    left_margin_m = _NOISE_RADIUS_M + grid.origin.west % _NOISE_CELL_M
    top, left = top_margin_m / _NOISE_CELL_M, left_margin_m / _NOISE_CELL_M
    bottom, right = np.array([top, left]) + np.array(grid.shape) * grid.cell_m / _NOISE_CELL_M
    shape = math.ceil(bottom + top), math.ceil(right + left)
    coarse = RasterGrid(grid.origin.translate(-top_margin_m, -left_margin_m), shape, _NOISE_CELL_M)
    coarse_db = np.zeros(shape, np.float32)
    for level_db in np.unique(roads.values):
        if (is_road := coarse.rasterize(roads.geometries[roads.values == level_db])).any():
            distance_m = distance_transform_edt(~is_road) * _NOISE_CELL_M
            ratio = np.maximum(distance_m / _NOISE_REFERENCE_M, 0.5)
            np.maximum(coarse_db, level_db - 20 * np.log10(ratio), out=coarse_db)
    bounds = (left, top, float(right), float(bottom))
    levels_db = np.asarray(
        Image.fromarray(coarse_db).resize(grid.shape[::-1], Image.Resampling.BILINEAR, bounds)
    )
    noise = np.zeros(grid.shape, np.uint8)
    for break_db in NOISE_BREAKS_DB:
        noise += levels_db >= break_db
    return noise
