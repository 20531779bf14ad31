"""What a price run reports: totals and means, and never a position or a file's name."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Self

import numpy as np

from wavesearch.config import BaseConfig, parse_json
from wavesearch.errors import RunError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import MAX_PRICE, MIN_PRICE, Map
from wavesearch.maps.metadata import get_class_names
from wavesearch.prices.scoring import AgreementSummary, create_score_row
from wavesearch.render import palette
from wavesearch.render.tables import escape_markdown, format_table
from wavesearch.runs.run import PRICES_FILE, Run

type MeanPrices = dict[str, dict[str, float]]  # by plane and class

PICTURE_FILE = "prices.png"
_DETAIL_SIZE_M, _MAX_OVERVIEW_SIZE = 400, 1500


class TrainingSummary(BaseConfig):
    """The content of a run's PRICES_FILE."""

    examples: str  # their counts and length
    examples_digest: str
    validation_fraction: float  # with `seed`, the arguments of `ExampleSet.split_tracks`
    seed: int
    held_out: dict[str, AgreementSummary]  # of "learned" and "default"; empty without such tracks
    mean_prices: MeanPrices

    @classmethod
    def from_run(cls, run: Run) -> Self:
        path = run.directory / PRICES_FILE
        try:
            data = parse_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise RunError(f"Cannot read {path}: {error}. Copy the whole run.") from error
        return cls.from_dict(data, path)

    @property
    def conclusion(self) -> str:
        """Whether the learned price follows the held-out tracks better than the default does."""
        if not (learned := self.held_out.get("learned")) or not (gain := learned.within_3m_gain):
            return "No track was held out, so it is unknown whether the learned price helps."
        if gain.mean <= 0:
            return (
                "The learned price is no better than the default on the held-out tracks. "
                "Do not use it; add tracks, or a layer that explains them."
            )
        if gain.interval is None or gain.interval[0] <= 0:
            return (
                "The learned price may be no better than the default: on the held-out tracks, "
                "its gain is within chance. Add more tracks."
            )
        return "The learned price is better than the default on the held-out tracks."

    def create_price_rows(self) -> list[dict[str, str]]:
        return [
            {"Plane": plane, "Class": name, "Mean price": f"{price:.2f}"}
            for plane, prices in self.mean_prices.items()
            for name, price in prices.items()
        ]

    def __str__(self) -> str:
        score_rows = [create_score_row("exact", *item) for item in self.held_out.items()]
        tables = map(format_table, (self.create_price_rows(), score_rows))
        return "\n\n".join(filter(None, [*tables, self.conclusion]))


def compute_mean_prices(priced_map: Map, planes: Sequence[str]) -> MeanPrices:
    """Return the mean price of all free cells, and of those in each class of `planes`."""
    is_free = ~priced_map.blocked
    prices = priced_map.price[is_free]
    mean_prices = {"all": {"free cells": round(float(prices.mean(dtype=np.float64)), 4)}}
    for plane in planes:
        classes, names = priced_map.classes[plane][is_free], get_class_names(plane)
        counts, sums = np.bincount(classes), np.bincount(classes, prices)
        mean_prices[plane] = {
            names[value]: round(float(sums[value] / counts[value]), 4)
            for value in np.flatnonzero(counts)
        }
    return mean_prices


def format_card_results(run: Run) -> str:
    """Return the results block of the model card of the price run `run`."""
    summary = TrainingSummary.from_run(run)
    return f"The examples, with those held out: {escape_markdown(summary.examples)}.\n\n{summary}"


def render_picture(priced_map: Map, summary: TrainingSummary) -> bytes:
    """Return a PNG of the district's prices and their means. No track decides what it shows."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 5.6), layout="constrained")
    overview_axes, detail_axes, table_axes = figure.subplots(1, 3, width_ratios=(5, 5, 3.4))
    stride = -(-max(priced_map.shape) // _MAX_OVERVIEW_SIZE)
    overview = np.s_[::stride, ::stride]
    centre = np.median(np.argwhere(~priced_map.blocked[overview]), axis=0).astype(int) * stride
    detail = CellRectangle.from_cells(centre).expand(_DETAIL_SIZE_M // 2, priced_map.shape)
    colours = mpl.colormaps["viridis"].with_extremes(bad=tuple(np.divide(palette.UNCOVERED, 255)))
    for axes, region, title in (
        (overview_axes, overview, "The district"),
        (detail_axes, detail.region, "Its centre"),
    ):
        prices = np.where(priced_map.blocked[region], np.nan, priced_map.price[region])
        image = axes.imshow(prices, colours, vmin=MIN_PRICE, vmax=MAX_PRICE)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=detail_axes, label="Price; grey is blocked", shrink=0.8)
    rows = summary.create_price_rows()
    table_axes.axis("off")
    cells = [list(row.values()) for row in rows]
    table_axes.table([list(rows[0]), *cells], loc="center", cellLoc="left", edges="open")
    figure.supxlabel(priced_map.credit, fontsize=8, parse_math=False)
    figure.savefig(png := io.BytesIO(), dpi=100, format="png")
    return png.getvalue()
