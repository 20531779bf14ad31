"""A teacher's passes as a torch Dataset, for a training loop of one's own."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Dataset

from wavesearch.errors import InputError
from wavesearch.registry import MODEL_SPECS, ModelSpec, get_model_spec
from wavesearch.routes.district import District, load_district
from wavesearch.routes.district_config import Split
from wavesearch.routes.sampling import route_set
from wavesearch.search.rollout import TeacherRollout


class TeacherDataset(Dataset[dict[str, Tensor]]):
    """`n` routes on one `split` of `district`. An item is one of its route's passes, by `seed`.

    For a network without a teacher's passes, an item holds the labels of its finished route.
    `window` is the side of a window in metres. Further arguments are keys of the network's [size],
    such as `front_m`. Items are computed on demand, so a DataLoader's workers share that work.
    """

    def __init__(
        self,
        district: District | str | Path,
        split: Split = "train",
        *,
        network: str = "published",
        n: int = 1000,
        seed: int = 0,
        window: int = 256,
        **size: Any,
    ) -> None:
        self._spec = spec = get_model_spec(network)
        if not _has_dataset(spec):
            names = ", ".join(name for name, other in MODEL_SPECS.items() if _has_dataset(other))
            raise InputError(f"network={network!r} has no dataset. Choose from: {names}.")
        if window % 2:
            raise InputError(f"window is {window}. Give an even number of metres.")
        if not isinstance(district, District):
            district = load_district(district, classes=spec.needs_class_planes)
        spec.validate_connectivity(district.ground.connectivity, network)
        self.routes = route_set(district, split, window=window, n=n, seed=seed)
        self._size = size
        self._pass_fractions = np.random.default_rng(seed).random(n)
        self[0]  # rejects an invalid `size` here, not in a worker

    def __len__(self) -> int:
        return len(self.routes)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        if self._spec.dataset_item:
            arrays = self._spec.resolve("dataset_item")(self.routes.get_query(index), self._size)
            return {name: torch.from_numpy(array) for name, array in arrays.items()}
        rollout = self._get_rollout(index)
        return _create_item(rollout, int(self._pass_fractions[index] * (len(rollout.states) - 1)))

    def get_passes(self, route_index: int) -> list[dict[str, Tensor]]:
        """Return the items of all passes of one route, in order."""
        rollout = self._get_rollout(route_index)
        return [_create_item(rollout, index) for index in range(len(rollout.states) - 1)]

    def _get_rollout(self, route_index: int) -> TeacherRollout:
        run_teacher = self._spec.resolve("teacher_rollout")
        rollout: TeacherRollout = run_teacher(self.routes.get_query(route_index), self._size)
        return rollout


def _has_dataset(spec: ModelSpec) -> bool:
    return bool(spec.teacher_rollout or spec.dataset_item)


def _create_item(rollout: TeacherRollout, pass_index: int) -> dict[str, Tensor]:
    def to_tensor(planes: ArrayLike) -> Tensor:
        return torch.from_numpy(np.asarray(planes, np.float32))

    return {
        "planes": to_tensor(rollout.planes),
        "scratchpad": to_tensor(rollout.scratchpads[pass_index]),
        "state": torch.tensor(rollout.states[pass_index]),
        "next_scratchpad": to_tensor(rollout.scratchpads[pass_index + 1]),
        "next_state": torch.tensor(rollout.states[pass_index + 1]),
    }
