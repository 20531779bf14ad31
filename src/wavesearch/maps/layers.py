"""User-supplied layers on a map: extra obstacles, a class plane or an extra price."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Protocol, Self

import numpy as np
import pydantic

from wavesearch.arrays import Float32Array, Float64Array, Mask
from wavesearch.config import BaseConfig, suggest_name
from wavesearch.errors import MapError
from wavesearch.files import expand_user_path
from wavesearch.maps.grid_map import (
    CLEARANCE_PRICE,
    MAX_PRICE,
    MIN_PRICE,
    Map,
    compute_clearance_prices,
)
from wavesearch.maps.load import GEOTIFF_SUFFIXES
from wavesearch.maps.metadata import CLASS_NAMES, get_class_names


class Layer(BaseConfig):
    """A vector file or a GeoTIFF, in any coordinate system."""

    source: str
    role: Literal["obstacles", "price", "noise", "surface", "establishment", "way", "input"]
    name: str | None = pydantic.Field(default=None, pattern=r"^\w[\w-]{0,31}$")  # of an input
    crs: str | int | None = None  # for a file that declares none
    layer: str | None = None  # one table of a GeoPackage; by default, all
    column: str | None = None  # the column with each geometry's value
    value: float | None = None  # or one value for all geometries
    band: int = 1
    breaks: tuple[float, ...] = ()  # a value becomes the number of breaks that it reaches
    width_m: float = pydantic.Field(default=0.0, ge=0)  # of lines and points

    @property
    def plane_name(self) -> str:
        """The plane that the layer writes."""
        return self.name or self.role

    @property
    def is_raster(self) -> bool:
        """Whether the source is a GeoTIFF."""
        return self.source.lower().endswith(GEOTIFF_SUFFIXES)

    def is_obstacle(self, values: Float32Array) -> Mask:
        """Return where `values`, after the breaks, are above 0."""
        return values >= self.breaks[0] if self.breaks else values > 0

    @pydantic.model_validator(mode="after")
    def _validate_keys(self) -> Self:
        value_key_count = (self.column is not None) + (self.value is not None)
        if self.is_raster and value_key_count:
            raise ValueError("a raster has its values in a band. Remove column and value.")
        needs_value = not self.is_raster and self.role != "obstacles"
        if value_key_count > 1 or (needs_value and not value_key_count):
            raise ValueError(f"a vector {self.role} layer needs either a column or a value.")
        if (self.role == "input") != (self.name is not None):
            raise ValueError('give a name, such as "shade", if and only if the role is "input".')
        if self.name in (*CLASS_NAMES, "all", "blocked", "price"):
            raise ValueError(f"the name {self.name!r} is reserved. Choose another.")
        if any(low >= high for low, high in pairwise(self.breaks)):
            raise ValueError("breaks must increase, such as [50, 55, 60].")
        return self


class Preference(Protocol):
    """What `--prefer` names: a function from a map with the class `planes` to other prices."""

    @property
    def name(self) -> str: ...
    @property
    def planes(self) -> tuple[str, ...]: ...
    def apply(self, grid_map: Map) -> Map: ...


def with_layers(
    ground: Map,
    layers: Iterable[Layer],
    *,
    base_directory: Path = Path(),
    clearance_price: float = CLEARANCE_PRICE,
) -> Map:
    """Return the map `ground` with the `layers` applied.

    Their sources are relative to `base_directory`. `clearance_price` applies to added obstacles.
    """
    grid_map = replace(ground, report=copy.deepcopy(ground.report))
    # Obstacles come first, since extra prices add to the clearance price.
    for layer in sorted(layers, key=lambda layer: layer.role != "obstacles"):
        values = _read_layer(layer, base_directory / expand_user_path(layer.source), grid_map)
        has_value = ~np.isnan(values)
        if not has_value.any():
            raise MapError(
                f"The layer {layer.source} has nothing on this map, which covers {grid_map.bbox}. "
                "Check its coordinate system, or remove it."
            )
        if layer.role == "obstacles":
            blocked = grid_map.blocked | layer.is_obstacle(values)
            price = np.maximum(grid_map.price, compute_clearance_prices(blocked, clearance_price))
            grid_map = replace(grid_map, blocked=blocked, price=price)
            continue
        if layer.breaks:
            values[has_value] = np.digitize(values[has_value], np.array(layer.breaks, np.float32))
        _validate_range(layer, values[has_value])
        if layer.role == "price":
            grid_map = add_extra_price(grid_map, np.nan_to_num(values))
        else:
            # Noise maps leave quiet areas empty, so one replaces the estimate. Others overlay.
            name = layer.plane_name
            background = 0 if name == "noise" else grid_map.classes.get(name, 0)
            plane = np.where(has_value, values, background).astype(np.uint8)
            grid_map = replace(grid_map, classes={**grid_map.classes, name: plane})
    return grid_map


def add_noise_price(grid_map: Map) -> Map:
    """Return the map with an extra price that rises linearly with the noise class, from 0 to 4."""
    if "noise" not in grid_map.classes:
        raise MapError(
            "This map has no noise plane. Load OpenStreetMap data with classes=True, or add a "
            "noise layer."
        )
    price_per_class = (MAX_PRICE - MIN_PRICE) / (len(CLASS_NAMES["noise"]) - 1)
    return add_extra_price(grid_map, grid_map.classes["noise"] * np.float32(price_per_class))


def add_extra_price(grid_map: Map, extra_price: Float32Array) -> Map:
    """Return the map with `extra_price` added to each cell's price, up to MAX_PRICE."""
    return replace(grid_map, price=np.minimum(grid_map.price + extra_price, MAX_PRICE))


def _validate_range(layer: Layer, values: Float32Array) -> None:
    is_class = layer.role != "price"
    maximum = len(get_class_names(layer.role)) - 1 if is_class else MAX_PRICE - MIN_PRICE
    invalid = (values < 0) | (values > maximum) | (is_class & (values != np.floor(values)))
    if invalid.any():
        raise MapError(
            f"The layer {layer.source} has the value {values[invalid][0]:g}, but {layer.role} "
            f"takes {'integers' if is_class else 'numbers'} from 0 to {maximum:g}. Give breaks to "
            "bin the values."
        )


def _read_layer(layer: Layer, path: Path, grid_map: Map) -> Float32Array:
    """Return the layer's values on the map's grid, with NaN where it has none."""
    # Imported here, since district files are also parsed where the map libraries are missing.
    from wavesearch.maps.geotiff import open_geotiff
    from wavesearch.maps.grid import RasterGrid
    from wavesearch.maps.vectors import VectorFile

    if not path.is_file():
        raise MapError(f"The layer {path} does not exist. Check its source.")
    grid, crs = RasterGrid.from_map(grid_map), None if layer.crs is None else str(layer.crs)
    if layer.is_raster:
        with open_geotiff(path, crs) as file:
            if layer.role != "obstacles":
                return file.resample_values(grid, layer.band)
            blocked, covered = file.resample_obstacles(grid, layer.band, layer.is_obstacle)
        # Infinities pass or fail any `breaks`; NaN is no data.
        return np.select([blocked, covered], [np.inf, -np.inf], np.nan).astype(np.float32)
    values = np.full(grid_map.shape, np.nan, np.float32)
    bbox, report = grid_map.bbox.expand(layer.width_m + 1), grid_map.report
    for geodataframe in VectorFile(path, crs, layer.layer).read_tables(bbox, report, path.name):
        report.read[path.name] += len(geodataframe)
        geometries = grid.project(geodataframe.geometry.to_numpy())
        table_values = _get_table_values(layer, geodataframe, path)
        values = np.fmax(values, grid.rasterize_values(geometries, table_values, layer.width_m))
    return values


def _get_table_values(layer: Layer, geodataframe: Any, path: Path) -> Float64Array:
    if layer.column is None:
        return np.full(len(geodataframe), 1.0 if layer.value is None else layer.value)
    if layer.column not in geodataframe.columns:
        hint = suggest_name(layer.column, geodataframe.columns)
        raise MapError(f"{path.name} has no column {layer.column!r}. {hint}")
    try:
        return np.asarray(geodataframe[layer.column].astype(float))
    except (TypeError, ValueError) as error:
        raise MapError(
            f"The column {layer.column!r} of {path.name} must contain numbers ({error})."
        ) from error
