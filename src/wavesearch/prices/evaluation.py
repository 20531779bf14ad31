"""The library behind `wavesearch eval --examples`."""

from __future__ import annotations

import re
from pathlib import Path

from wavesearch.config import BaseConfig
from wavesearch.errors import InputError
from wavesearch.files import FORMAT_VERSION, compute_digest, write_json
from wavesearch.hardware import describe_hardware
from wavesearch.maps.layers import Preference
from wavesearch.prices.examples import ExampleSet
from wavesearch.prices.preference import PriceModel
from wavesearch.prices.scoring import AgreementSummary, create_score_row, score_tracks
from wavesearch.prices.summary import TrainingSummary
from wavesearch.render.tables import format_table
from wavesearch.routes.district import District
from wavesearch.search.planner import ExactPlanner, Planner


class AgreementRecord(BaseConfig):
    """The scores of a planner on example tracks. It holds no position and no file name."""

    format: int = FORMAT_VERSION
    district: str
    examples_digest: str
    omitted_training_tracks: int
    planner: str
    weights_digest: str | None
    price: str
    price_digest: str | None  # of a price run's weights
    scores: AgreementSummary
    baseline_planner: str
    baseline_scores: AgreementSummary | None  # with the default price; None if that is `scores`
    hardware: str

    def save(self, directory: Path) -> Path:
        """Write the record to `directory`, under a name that only the same evaluation has."""
        stem = re.sub(r"\W+", "-", f"examples {self.district} {self.planner} {self.price}")
        key = compute_digest(self.district, self.planner, self.price, self.examples_digest)
        directory.mkdir(parents=True, exist_ok=True)
        write_json(path := directory / f"{stem}-{key[:6]}.json", self.model_dump(mode="json"))
        return path

    def __str__(self) -> str:
        rows = [create_score_row(self.planner, self.price, self.scores)]
        if self.baseline_scores:
            rows.append(create_score_row(self.baseline_planner, "default", self.baseline_scores))
        notes = "In brackets: 95 % intervals over tracks. A route that is not found scores 0 %."
        if count := self.omitted_training_tracks:
            notes += f" {self.price} was trained on {count:,} of the tracks, which are not scored."
        return f"{format_table(rows)}\n\n{notes}"


def evaluate_examples(
    planner: Planner,
    district: District,
    examples: ExampleSet,
    preference: Preference | None = None,
    weights_digest: str | None = None,
) -> AgreementRecord:
    """Return the scores of `planner`, beside those of the default price.

    The baseline is `planner` itself if there is a `preference`, and otherwise the exact planner.
    """
    run = preference.run if isinstance(preference, PriceModel) else None
    tracks = examples.tracks
    if run and (summary := TrainingSummary.from_run(run)).examples_digest == examples.digest:
        _, tracks = examples.split_tracks(summary.validation_fraction, summary.seed)
        if not tracks:
            raise InputError(f"{run.name} was trained on all of --examples. Give other tracks.")
    agreement = score_tracks(planner, district.ground, tracks, preference)
    baseline_planner, baseline = planner if preference else ExactPlanner(), None
    if preference or not isinstance(planner, ExactPlanner):
        baseline = score_tracks(baseline_planner, district.ground, tracks)
    return AgreementRecord(
        district=district.name,
        examples_digest=examples.digest,
        omitted_training_tracks=len(examples.tracks) - len(tracks),
        planner=planner.name,
        weights_digest=weights_digest,
        price=preference.name if preference else "default",
        price_digest=run.weights_digest if run else None,
        scores=agreement.summarize(baseline),
        baseline_planner=baseline_planner.name,
        baseline_scores=baseline.summarize() if baseline else None,
        hardware=describe_hardware(),
    )
