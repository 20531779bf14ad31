"""Success rates, paired differences, their confidence intervals, and percentage formatting."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev
from typing import Any, Self

Z_95 = NormalDist().inv_cdf(0.975)


def format_percent(fraction: float, decimals: int = 1) -> str:
    """Return `fraction` as a percentage without the sign, such as "86.7".

    Only exactly 0 and 1 give "0" and "100": near them, more than `decimals` digits are shown.
    """
    if fraction in (0, 1):
        return f"{100 * fraction:.0f}"
    while round(100 * fraction, decimals) in (0, 100):
        decimals += 1
    return f"{100 * fraction:.{decimals}f}"


@dataclass(frozen=True)
class SuccessRate:
    """`solved` successes in `n` trials."""

    solved: int
    n: int

    @classmethod
    def from_outcomes(cls, outcomes: Iterable[bool]) -> Self | None:
        """Return the rate of true values in `outcomes`, or None if it is empty."""
        values = list(outcomes)
        return cls(sum(values), len(values)) if values else None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Return the rate that `to_json` stored in `data`."""
        return cls(data["solved"], data["n"])

    @property
    def value(self) -> float:
        return self.solved / self.n

    @property
    def interval(self) -> tuple[float, float]:
        """The 95 % Wilson score interval."""
        centre = self.solved + Z_95**2 / 2
        half_width = Z_95 * math.sqrt(self.solved * (1 - self.value) + Z_95**2 / 4)
        scale = self.n + Z_95**2
        return (
            0.0 if self.solved == 0 else (centre - half_width) / scale,
            1.0 if self.solved == self.n else (centre + half_width) / scale,
        )

    def to_json(self) -> dict[str, Any]:
        interval = [round(bound, 5) for bound in self.interval]
        return {"solved": self.solved, "n": self.n, "share": self.value, "interval": interval}

    def format_percent(self) -> str:
        """Return "86.7", with enough decimals to tell one success from the next."""
        return format_percent(self.value, self._decimals)

    def format_interval(self) -> str:
        """Return the interval in percent, as "75.8–93.1"."""
        return "–".join(format_percent(bound, self._decimals) for bound in self.interval)

    def format_percent_interval(self) -> str:
        """Return "86.7 (75.8–93.1)"."""
        return f"{self.format_percent()} ({self.format_interval()})"

    def format_counts(self) -> str:
        """Return "52 / 60"."""
        return f"{self.solved:,} / {self.n:,}"

    def format_columns(self) -> dict[str, str]:
        """Return the counts, the percentage and the interval as the cells of a table row."""
        return {
            "Solved": self.format_counts(),
            "%": self.format_percent(),
            "95 % interval": self.format_interval(),
        }

    def __str__(self) -> str:
        low, high = (format_percent(bound, self._decimals) for bound in self.interval)
        return f"{self.format_percent()} % [{low}, {high}] {self.solved}/{self.n}"

    @property
    def _decimals(self) -> int:
        return max(len(str(self.n - 1)) - 2, 1)


@dataclass(frozen=True)
class PairedDifference:
    """The difference of two success rates on the same `n` trials."""

    won: int  # trials that only the first planner solved
    lost: int  # trials that only the second planner solved
    n: int

    @classmethod
    def from_outcomes(cls, first: Iterable[bool], second: Iterable[bool]) -> Self:
        pairs = list(zip(first, second, strict=True))
        return cls(pairs.count((True, False)), pairs.count((False, True)), len(pairs))

    @property
    def value(self) -> float:
        return (self.won - self.lost) / self.n

    @property
    def interval(self) -> tuple[float, float]:
        """The 95 % Agresti-Min interval: Wald's, with half a trial added to each outcome."""
        net_wins, n = self.won - self.lost, self.n + 2
        half_width = Z_95 * math.sqrt(self.won + self.lost + 1 - net_wins**2 / n)
        return max((net_wins - half_width) / n, -1.0), min((net_wins + half_width) / n, 1.0)

    def __str__(self) -> str:
        """Return the difference and its interval in percentage points."""
        low, high = self.interval
        return f"{100 * self.value:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


@dataclass(frozen=True)
class MeanDifference:
    """The mean of `n` paired differences, with Student's 95 % interval if there are two or more."""

    value: float
    interval: tuple[float, float] | None
    n: int

    @classmethod
    def from_differences(cls, differences: Sequence[float]) -> Self:
        from scipy.special import stdtrit  # slow to import

        mean, n = fmean(differences), len(differences)
        if n < 2:
            return cls(mean, None, n)
        half_width = float(stdtrit(n - 1, 0.975)) * stdev(differences) / math.sqrt(n)
        return cls(mean, (mean - half_width, mean + half_width), n)

    def __str__(self) -> str:
        interval = " ({:+.4f} to {:+.4f})".format(*self.interval) if self.interval else ""
        return f"{self.value:+.4f}{interval}, n {self.n:,}"
