"""ExampleSet: the stretches of a user's tracks on one map, and the report of what was skipped."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from wavesearch.arrays import Float64Array
from wavesearch.errors import InputError
from wavesearch.files import compute_digest
from wavesearch.maps.grid_map import Map
from wavesearch.prices.stretches import MIN_LENGTH_M, LengthByReason, compute_length, cut_line
from wavesearch.prices.tracks import Track, TrackFileError, list_track_files, read_tracks

type Stretches = list[Float64Array]  # of one track; each is (n, 2) rows and columns

_DIGEST_DECIMALS = 6  # of a degree, so that two exports of one track have one digest


@dataclass
class ExampleReport:
    """What was read and skipped."""

    file_count: int = 0
    track_count: int = 0
    skipped_files: Counter[str] = field(default_factory=Counter)  # by reason, as are the next two
    skipped_tracks: Counter[str] = field(default_factory=Counter)
    skipped_m: LengthByReason = field(default_factory=lambda: defaultdict(float))  # of used tracks
    file_lines: list[str] = field(default_factory=list)  # only if the user asks for the names

    def __str__(self) -> str:
        lines = [
            *self.file_lines,
            f"Read {self.track_count:,} tracks in {self.file_count:,} files.",
        ]
        for title, unit, counts in (
            ("Skipped files", "", self.skipped_files),
            ("Skipped tracks", "", self.skipped_tracks),
            ("Skipped within tracks", " m", self.skipped_m),
        ):
            entries = [f"{key}: {n:,.0f}{unit}" for key, n in sorted(counts.items()) if n >= 1]
            lines += [f"{title}: {'; '.join(entries)}."] * bool(entries)
        if (self.skipped_files or self.skipped_tracks) and not self.file_lines:
            lines.append("Add --name-files to print which files those are.")
        return "\n".join(lines)


@dataclass(frozen=True, eq=False, repr=False)
class ExampleSet:
    """The usable tracks, in an order that depends on their positions alone."""

    tracks: list[Stretches]
    digest: str  # of all tracks together; one for each would reveal whether a known track was used
    report: ExampleReport

    def split_tracks(self, fraction: float, seed: int) -> tuple[list[Stretches], list[Stretches]]:
        """Return the training tracks, and the `fraction` of whole tracks that is held out."""
        order = np.random.default_rng(seed).permutation(len(self.tracks))
        held_out_count = min(max(round(fraction * len(order)), fraction > 0), len(order) - 1)
        shuffled = [self.tracks[index] for index in order]
        return shuffled[held_out_count:], shuffled[:held_out_count]

    def __str__(self) -> str:
        return f"{self.report}\nUsed {describe_tracks(self.tracks)}."


def describe_tracks(tracks: Sequence[Stretches]) -> str:
    """Return the size of `tracks`, such as "3 tracks, 7 stretches, 1.9 km"."""
    lengths_m = [compute_length(stretch) for track in tracks for stretch in track]
    return f"{len(tracks):,} tracks, {len(lengths_m):,} stretches, {sum(lengths_m) / 1000:,.1f} km"


def load_examples(
    sources: Sequence[str | Path], grid_map: Map, *, name_files: bool = False
) -> ExampleSet:
    """Return the examples that the files and directories `sources` have on `grid_map`.

    `name_files` adds each file's path and outcome to the report.
    """
    grid_map.require_georeference()
    report = ExampleReport()
    tracks_by_digest: dict[str, Stretches] = {}
    for path in list_track_files(sources):
        report.file_count += 1
        try:
            tracks = read_tracks(path)
        except TrackFileError as error:
            report.skipped_files[outcome := str(error)] += 1
        else:
            report.track_count += len(tracks)
            reasons = [_add_track(track, grid_map, tracks_by_digest, report) for track in tracks]
            report.skipped_tracks.update(filter(None, reasons))
            outcome = "; ".join(
                f"{reason or 'used'}: {n}" for reason, n in Counter(reasons).items()
            )
        report.file_lines += [f"{path}: {outcome}"] * name_files
    if not tracks_by_digest:
        raise InputError(
            f"--examples has no usable track.\n{report}\nGive GPX, TCX, GeoJSON or other line "
            f"files with walks of at least {MIN_LENGTH_M:g} m on --district, which covers "
            f"{grid_map.bbox} (west, south, east, north)."
        )
    digests = sorted(tracks_by_digest)
    return ExampleSet([tracks_by_digest[key] for key in digests], compute_digest(digests), report)


def _add_track(
    track: Track, grid_map: Map, tracks_by_digest: dict[str, Stretches], report: ExampleReport
) -> str:
    """Add the stretches of `track` under its digest. Return "", or the reason for skipping it."""
    # A receiver without a fix reports (0, 0).
    segments = [lonlat[(abs(lonlat) <= (180, 90)).all(1) & lonlat.any(1)] for lonlat in track]
    rounded = np.concatenate(segments).round(_DIGEST_DECIMALS)
    if (digest := hashlib.sha256(rounded.tobytes()).hexdigest()) in tracks_by_digest:
        return "duplicate"  # or it could be both a training and a held-out track
    lines = _project_lines(segments, grid_map)
    if not _meets_map(lines, grid_map):
        is_swapped = _meets_map(_project_lines((s[:, ::-1] for s in segments), grid_map), grid_map)
        return "longitude and latitude swapped" if is_swapped else "outside the map"
    skipped_m: LengthByReason = defaultdict(float, {"too short": 0.0})
    stretches = [stretch for line in lines for stretch in cut_line(line, grid_map, skipped_m)]
    if not stretches:
        return max(skipped_m, key=skipped_m.__getitem__)
    tracks_by_digest[digest] = stretches
    for reason, length_m in skipped_m.items():
        report.skipped_m[reason] += length_m
    return ""


def _project_lines(segments: Iterable[Float64Array], grid_map: Map) -> list[Float64Array]:
    georeference = grid_map.require_georeference()
    lines = (np.column_stack(georeference.to_offsets(*lonlat.T)) - 0.5 for lonlat in segments)
    return [line[np.isfinite(line).all(axis=1)] for line in lines]


def _meets_map(lines: Iterable[Float64Array], grid_map: Map) -> bool:
    return any(((line >= 0) & (line < grid_map.shape)).all(axis=1).any() for line in lines)
