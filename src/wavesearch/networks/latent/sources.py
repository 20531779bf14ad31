"""From a recipe's `districts` to crops with finished routes, and to a validation set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.random import Generator
from numpy.typing import NDArray

from wavesearch.errors import RunError
from wavesearch.files import compute_digest, strip_absolute_path
from wavesearch.networks.latent.config import LatentConfig, LatentTaskConfig
from wavesearch.networks.latent.data import Crop, sample_district_crop, sample_route_crop
from wavesearch.routes.district import District, resolve_district
from wavesearch.routes.district_config import Footprint
from wavesearch.routes.finished import load_finished_routes
from wavesearch.routes.sampling import route_set
from wavesearch.routes.selection import defines_own_routes
from wavesearch.routes.sets import RouteSet
from wavesearch.training.augmentation.mixtures import CityMixture

SCALE_RANGE = 0.8, 4.0  # metres of a district per pixel of a crop
MAX_HELD_OUT_FRACTION = 0.1  # of given routes


@dataclass(frozen=True)
class Source:
    sample_crop: Callable[[Generator], Crop]
    create_validation_set: Callable[[], RouteSet]
    description: dict[str, Any]  # for a run's `trained_on`
    arrays: list[NDArray[Any]]  # all that the crops depend on


def load_source(name: str | District, size: LatentConfig, config: LatentTaskConfig) -> Source:
    """Return the source `name`: a district, a maze generator or benchmark, or a route file."""
    if isinstance(name, str) and defines_own_routes(name):
        return _load_given_routes(name, size, config)
    district = resolve_district(name)
    _validate_connectivity(district.name, district.ground.connectivity, size)
    planes = district.ground.blocked, district.training_mask
    sample_crop = partial(
        sample_district_crop,
        CityMixture([planes], config.crop_size, SCALE_RANGE),
        start_count=None if config.starts == "all" else config.starts,
        clearance_price=config.price_weight * district.footprint.clearance_price,
        connectivity=size.connectivity,
    )
    window, n = config.validation_window, config.validation_routes
    create_set = partial(route_set, district, "val", window=window, n=n)
    return Source(sample_crop, create_set, district.description, list(planes))


def _load_given_routes(name: str, size: LatentConfig, config: LatentTaskConfig) -> Source:
    """The last routes are held out for validation."""
    routes, finished = load_finished_routes(name, config.generated_routes)
    _validate_connectivity(name, routes.grid_map.connectivity, size)
    held_out_count = min(config.validation_routes, max(int(MAX_HELD_OUT_FRACTION * len(routes)), 1))
    training_count = len(routes) - held_out_count
    # A shorter path may lie within one cell, and then has no move.
    usable = [route for route in finished[:training_count] if len(route.path) > size.cell_size**2]
    if not usable:
        raise RunError(
            f"{name} has no path of more than {size.cell_size**2} cells to train on, beside the "
            f"last {held_out_count} of its {len(routes)} routes, which are held out. Add routes."
        )
    digests = " ".join(routes[:training_count].compute_route_digests())
    footprint = Footprint(
        name=routes.name,
        source=strip_absolute_path(name),
        source_digest=compute_digest(digests),
        shape=routes.grid_map.shape,
        route_digests=digests,
    )
    return Source(
        partial(sample_route_crop, usable, size=config.crop_size, symmetries=config.symmetries),
        lambda: routes[training_count:],
        footprint.model_dump(mode="json"),
        [routes.grid_map.blocked, *(route.path for route in usable)],
    )


def _validate_connectivity(name: str, connectivity: int, size: LatentConfig) -> None:
    if connectivity != size.connectivity:
        recipe = "latent-maze-hard" if connectivity == 4 else "latent or latent-quick"
        raise RunError(
            f"The routes of {name} are {connectivity}-connected, and the recipe's "
            f"size.connectivity is {size.connectivity}. Train {recipe}, or set that key."
        )
