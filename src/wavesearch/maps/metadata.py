"""The values of a Map's categorical planes, and its build report."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

NOISE_BREAKS_DB = (50, 55, 60, 65, 70, 75)  # Lden; class 0 is below the first


class ObstacleType(IntEnum):
    """Why a cell is blocked, in `Map.obstacle_types`. Saved maps store these numbers."""

    NONE = 0
    BUILDING = 1
    WATER = 2
    BARRIER = 3
    RAILWAY = 4
    MOTORWAY = 5
    CLIFF = 6


class Surface(IntEnum):
    """The values of `Map.classes["surface"]`."""

    NONE = 0
    ROAD = 1
    SIDEWALK = 2
    BUILDING = 3


class Way(IntEnum):
    """The values of `Map.classes["way"]`, on the centre lines of ways. The highest one wins."""

    NONE = 0
    CYCLEWAY = 1
    MAIN_ROAD = 2
    STREET = 3
    STEPS = 4
    FOOTWAY = 5


INPUT_CLASS_COUNT = 10  # of a plane that a user's layer with the role "input" adds
CLASS_NAMES = {
    "noise": ("under 50 dB", "50", "55", "60", "65", "70", "75 and over"),
    "surface": tuple(surface.name.lower() for surface in Surface),
    "establishment": ("none", "other", "shop", "food"),
    "way": tuple(way.name.lower().replace("_", " ") for way in Way),
}


def get_class_names(plane_name: str) -> tuple[str, ...]:
    """Return the names of a plane's classes. Those of a user's input layer are numbers."""
    return CLASS_NAMES.get(plane_name) or tuple(map(str, range(INPUT_CLASS_COUNT)))


@dataclass(frozen=True)
class BuildReport:
    """Counts are by feature type, such as "building"; `read` includes the repaired features."""

    read: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)
    lost: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Return the report as saved maps store it."""
        return dict(vars(self))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> BuildReport:
        """Return the report that `to_json` turned into `data`."""
        read, repaired, lost = (
            Counter({key: int(count) for key, count in dict(data[name]).items()})
            for name in ("read", "repaired", "lost")
        )
        return cls(read, repaired, lost, list(map(str, data["warnings"])))

    @property
    def caveats(self) -> list[str]:
        """Messages that say where the map may differ from reality."""
        title = "Lost (incomplete in the file, so not on the map)"
        return _format_counts(title, self.lost) + self.warnings

    def __str__(self) -> str:
        counts = _format_counts("Read", self.read) + _format_counts("Repaired", self.repaired)
        return "\n".join(counts + self.caveats)


def _format_counts(title: str, counts: Counter[str]) -> list[str]:
    text = ", ".join(f"{key} {count:,}" for key, count in counts.most_common())
    return [f"{title}: {text}"] if text else []
