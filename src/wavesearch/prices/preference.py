"""Preferences, which change a map's prices: `quiet`, and the price models of runs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wavesearch.config import suggest_name
from wavesearch.errors import InputError, MapError, RunError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import CLEARANCE_CELLS, MAX_PRICE, Map
from wavesearch.maps.layers import Preference, add_noise_price
from wavesearch.maps.metadata import CLASS_NAMES, get_class_names
from wavesearch.prices.inference import PriceWeights, compute_prices, read_price_weights
from wavesearch.prices.inputs import PriceNetworkConfig, encode_map
from wavesearch.runs.run import Run, find_run, list_runs

if TYPE_CHECKING:
    from wavesearch.search.planner import Planner

_TILE_SIZE = 512  # in cells; it bounds the temporary memory on a map of any size


class QuietPreference:
    """An extra price that rises with the noise class."""

    name, planes = "quiet", ("noise",)

    def apply(self, grid_map: Map) -> Map:
        return add_noise_price(grid_map)


class PriceModel:
    """A trained price network. `planes` are the class planes that it reads."""

    def __init__(
        self, name: str, config: PriceNetworkConfig, weights: PriceWeights, run: Run | None = None
    ) -> None:
        self.name, self.planes, self.run, self._weights = name, config.planes or (), run, weights

    @classmethod
    def from_run(cls, run: Run) -> PriceModel:
        """Return the model of a finished price run."""
        if run.spec.kind != "prices":
            raise RunError(
                f"{run.name} is a {run.spec.kind}, not a price run. Name footways, or a run of "
                "`wavesearch train prices`."
            )
        config = PriceNetworkConfig.from_dict(run.config.size, run.name)
        return cls(run.name, config, read_price_weights(run.weights_path, config), run)

    def apply(self, grid_map: Map) -> Map:
        """Return `grid_map` with the learned price in place of the clearance price.

        The extra prices of the map's price layers are added to it, up to 5.
        """
        self.validate_map(grid_map)
        price = np.empty(grid_map.shape, np.float32)
        for top, left in product(*(range(0, size, _TILE_SIZE) for size in grid_map.shape)):
            tile = CellRectangle(top, left, _TILE_SIZE, _TILE_SIZE).expand(0, grid_map.shape)
            if grid_map.blocked[tile.region].all():  # such as the sea, or land outside an extract
                continue
            window = tile.expand(CLEARANCE_CELLS, grid_map.shape)
            encoded = encode_map(grid_map.window(*window), self.planes)
            prices = compute_prices(self._weights, encoded)
            interior = tile._replace(top=top - window.top, left=left - window.left)
            price[tile.region] = prices[interior.region]
        price[grid_map.blocked] = MAX_PRICE
        return replace(grid_map, price=price)

    def validate_map(self, grid_map: Map) -> None:
        """Raise MapError unless `grid_map` has each of `planes`, with known classes."""
        for name in self.planes:
            if name not in grid_map.classes:
                hint = (
                    "Load OpenStreetMap data with classes=True; build a saved map again."
                    if name in CLASS_NAMES
                    else f'Use a district with a layer of role = "input" and name = "{name}".'
                )
                raise MapError(f"{self.name} reads the {name} plane, and this map has none. {hint}")
            if grid_map.classes[name].max() >= (count := len(get_class_names(name))):
                raise MapError(f"The {name} plane must hold classes from 0 to {count - 1}.")


def load_price_model(name: str | Path = "footways") -> PriceModel:
    """Return the price model of a run's name, directory or Hub id."""
    return PriceModel.from_run(find_run(name))


def load_preference(name: str, *planners: Planner) -> Preference:
    """Return what `--prefer` names: "quiet", or a price run as in `load_price_model`.

    Raise InputError if one of `planners` is not given prices.
    """
    for planner in planners:
        planner.spec.require_prices(planner.name, f"--prefer {name}")
    if name == QuietPreference.name:
        return QuietPreference()
    names = [QuietPreference.name, *list_price_runs()]
    is_bare_name = Path(name).name == name and name not in list_runs()
    if is_bare_name and not (Path(name).exists() or Path("runs", name).exists()):
        raise RunError(f"There is no price run {name!r}. {suggest_name(name, names)}")
    return load_price_model(name)


def list_price_runs() -> dict[str, Path]:
    """Return the directories of the price runs in ./runs and in the package, by name."""
    directories = {}
    for name, directory in list_runs().items():
        with suppress(InputError):
            if Run.open(directory).spec.kind == "prices":
                directories[name] = directory
    return directories
