"""The bundle of a price run: the run and its district, and never its tracks."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from wavesearch.errors import InputError
from wavesearch.maps.grid_map import Map
from wavesearch.prices.preference import PriceModel
from wavesearch.prices.summary import TrainingSummary, compute_mean_prices
from wavesearch.routes.district import load_district
from wavesearch.runs.run import Run


@dataclass(frozen=True)
class ReproducedPrice:
    """The mean price of one class, as training recorded it and as computed again."""

    name: str
    recorded: float
    reproduced: float

    def is_within(self, tolerance_percent: float) -> bool:
        return 100 * abs(self.reproduced - self.recorded) <= tolerance_percent * self.recorded

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def create_row(self, tolerance_percent: float) -> dict[str, object]:
        return {
            "Mean price": self.name,
            "Recorded": f"{self.recorded:.4f}",
            "Reproduced": f"{self.reproduced:.4f}",
            "Agrees": self.is_within(tolerance_percent),
        }


def reproduce_prices(run: Run, grid_map: Map) -> Iterator[ReproducedPrice]:
    """Yield each mean price that the price run `run` recorded, beside its value on `grid_map`."""
    model = PriceModel.from_run(run)
    mean_prices = compute_mean_prices(model.apply(grid_map), model.planes)
    for plane, prices in TrainingSummary.from_run(run).mean_prices.items():
        for name, price in prices.items():
            yield ReproducedPrice(
                f"{plane}: {name}", price, mean_prices.get(plane, {}).get(name, 0)
            )


def find_training_map(run: Run, maps_directory: Path | None) -> Map:
    """Return the map of the district of `run`, which is also searched for in `maps_directory`."""
    name = next(iter((run.config.recipe or {}).get("districts", ())), "")
    candidates = (
        sorted(maps_directory.rglob(glob.escape(Path(name).name))) if maps_directory else []
    )
    for candidate in (name, *candidates):
        with suppress(InputError):
            grid_map = load_district(candidate, classes=True).ground
            if all(price.is_within(0.01) for price in reproduce_prices(run, grid_map)):
                return grid_map
    raise InputError(
        f"No bundle was written: the district {name} is missing, or no longer gives the prices "
        f"that {run.name} recorded. Name its directory with --maps."
    )
