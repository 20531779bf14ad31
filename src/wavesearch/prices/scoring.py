"""How closely a planner's routes follow example tracks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import shapely
from scipy.special import stdtrit

from wavesearch.arrays import Float64Array, Int64Array
from wavesearch.config import BaseConfig
from wavesearch.errors import QueryTooLargeError
from wavesearch.maps.grid_map import Map
from wavesearch.maps.layers import Preference
from wavesearch.prices.examples import Stretches
from wavesearch.prices.stretches import compute_length, crop_around, interpolate_points
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query

TOLERANCE_M = 3.0
WINDOW_MARGIN_M = 100  # around a stretch; the planner may leave the track by this much
_BATCH_SIZE = 32


class Estimate(BaseConfig):
    """A mean with its 95 % interval, which one track alone does not give."""

    mean: float
    interval: tuple[float, float] | None = None

    def format_scaled(self, scale: float = 1) -> str:
        """Return "86.7 (75.8 to 93.1)"."""
        bounds = " to ".join(f"{scale * bound:.1f}" for bound in self.interval or ())
        return f"{scale * self.mean:.1f} ({bounds or 'one track: no interval'})"


class AgreementSummary(BaseConfig):
    """The totals of an Agreement. They hold no position, so they can be stored and shared."""

    tracks: int
    stretches: int
    found: int
    within_3m: Estimate | None
    frechet_m: Estimate | None  # of the routes that were found
    within_3m_gain: Estimate | None = None  # paired, over the default price


@dataclass(frozen=True, eq=False)
class Agreement:
    """One value for each stretch."""

    track_indices: Int64Array
    lengths_m: Float64Array
    within: Float64Array  # the fraction of the route within TOLERANCE_M; 0 if none was found
    frechet_m: Float64Array  # NaN if no route was found

    def estimate_mean(
        self, values: Float64Array, minimum: float, maximum: float
    ) -> Estimate | None:
        """Return the mean of `values` by length, without NaN.

        The stretches of one track are correlated, so the interval treats tracks as the samples.
        It is clipped to the possible values, from `minimum` to `maximum`.
        """
        is_valid = ~np.isnan(values)
        if not is_valid.any():
            return None
        _, tracks = np.unique(self.track_indices[is_valid], return_inverse=True)
        weights = self.lengths_m[is_valid] / self.lengths_m[is_valid].sum()
        mean = float(weights @ values[is_valid])
        residuals = np.bincount(tracks, weights * (values[is_valid] - mean))
        if (n := len(residuals)) < 2:
            return Estimate(mean=mean)
        half_width = float(stdtrit(n - 1, 0.975)) * math.sqrt(residuals @ residuals * n / (n - 1))
        interval = max(mean - half_width, minimum), min(mean + half_width, maximum)
        return Estimate(mean=mean, interval=interval)

    def summarize(self, baseline: Agreement | None = None) -> AgreementSummary:
        """Return the totals, with the gain over a `baseline` on the same stretches."""
        gain = self.estimate_mean(self.within - baseline.within, -1, 1) if baseline else None
        return AgreementSummary(
            tracks=len(np.unique(self.track_indices)),
            stretches=len(self.within),
            found=int(np.count_nonzero(~np.isnan(self.frechet_m))),
            within_3m=self.estimate_mean(self.within, 0, 1),
            frechet_m=self.estimate_mean(self.frechet_m, 0, math.inf),
            within_3m_gain=gain,
        )


def create_score_row(
    planner_name: str, price_name: str, scores: AgreementSummary
) -> dict[str, Any]:
    """Return the cells of a table row for `scores`."""
    within, frechet, gain = scores.within_3m, scores.frechet_m, scores.within_3m_gain
    return {
        "Planner": planner_name,
        "Price": price_name,
        "Tracks": scores.tracks,
        "Found": f"{scores.found:,} / {scores.stretches:,}",
        "Within 3 m, %": within and within.format_scaled(100),
        "Gain, points": gain.format_scaled(100) if gain else "",
        "Fréchet, m": frechet and frechet.format_scaled(),
    }


def score_tracks(
    planner: Planner,
    grid_map: Map,
    tracks: Sequence[Stretches],
    preference: Preference | None = None,
) -> Agreement:
    """Return the agreement of `planner` between the endpoints of each stretch of `tracks`."""
    stretches = [stretch for track in tracks for stretch in track]
    scores = np.full((len(stretches), 2), (0, np.nan))
    for batch in batched(enumerate(stretches), _BATCH_SIZE, strict=False):
        accepted: dict[int, tuple[Query, Float64Array]] = {}
        for index, stretch in batch:
            query, points = crop_around(stretch, grid_map, WINDOW_MARGIN_M)
            if preference:
                query = query._replace(grid_map=preference.apply(query.grid_map))
            try:
                planner.validate_query(query)
            except QueryTooLargeError:
                continue
            accepted[index] = query, points
        routes = planner.routes(query for query, _ in accepted.values())
        for (index, (_, points)), route in zip(accepted.items(), routes, strict=True):
            if route.status == "found":
                scores[index] = compare_lines(route.pixels.astype(np.float64), points)
    track_indices = np.repeat(np.arange(len(tracks)), [len(track) for track in tracks])
    return Agreement(track_indices, np.array(list(map(compute_length, stretches))), *scores.T)


def compare_lines(route: Float64Array, track: Float64Array) -> tuple[float, float]:
    """Return the fraction of `route` within TOLERANCE_M of `track`, and their Fréchet distance."""
    route, track = (interpolate_points(points, 1) for points in (route, track))
    track_line = shapely.LineString(track)
    within = shapely.dwithin(track_line, shapely.points(route), TOLERANCE_M).mean()
    return float(within), float(shapely.frechet_distance(shapely.LineString(route), track_line))
