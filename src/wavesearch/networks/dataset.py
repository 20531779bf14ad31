"""A teacher's passes as a torch Dataset, for a training loop of one's own."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from wavesearch.errors import InputError
from wavesearch.registry import MODEL_SPECS, get_model_spec
from wavesearch.routes.district import District, load_district
from wavesearch.routes.district_config import Split
from wavesearch.routes.sampling import route_set
from wavesearch.search.rollout import TeacherRollout


class TeacherDataset(Dataset[dict[str, Tensor]]):
    """`n` routes on one `split` of `district`. An item is one of its route's passes, by `seed`.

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
        if not (spec := get_model_spec(network)).teacher_rollout:
            names = ", ".join(name for name, other in MODEL_SPECS.items() if other.teacher_rollout)
            raise InputError(f"network={network!r} has no dataset. Choose from: {names}.")
        if window % 2:
            raise InputError(f"window is {window}. Give an even number of metres.")
        if not isinstance(district, District):
            district = load_district(district, classes=spec.needs_class_planes)
        spec.validate_connectivity(district.ground.connectivity, network)
        self.routes = route_set(district, split, window=window, n=n, seed=seed)
        self._run_teacher, self._size = spec.resolve("teacher_rollout"), size
        self._pass_fractions = np.random.default_rng(seed).random(n)
        self._get_rollout(0)  # rejects an invalid `size` here, not in a worker

    def __len__(self) -> int:
        return len(self.routes)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        rollout = self._get_rollout(index)
        return _create_item(rollout, int(self._pass_fractions[index] * (len(rollout.states) - 1)))

    def get_passes(self, route_index: int) -> list[dict[str, Tensor]]:
        """Return the items of all passes of one route, in order."""
        rollout = self._get_rollout(route_index)
        return [_create_item(rollout, index) for index in range(len(rollout.states) - 1)]

    def _get_rollout(self, route_index: int) -> TeacherRollout:
        rollout: TeacherRollout = self._run_teacher(self.routes.get_query(route_index), self._size)
        return rollout


def _create_item(rollout: TeacherRollout, pass_index: int) -> dict[str, Tensor]:
    def to_tensor(planes: Any) -> Tensor:
        array: NDArray[Any] = np.asarray(planes, np.float32)
        return torch.from_numpy(array)

    return {
        "planes": to_tensor(rollout.planes),
        "scratchpad": to_tensor(rollout.scratchpads[pass_index]),
        "state": torch.tensor(rollout.states[pass_index]),
        "next_scratchpad": to_tensor(rollout.scratchpads[pass_index + 1]),
        "next_state": torch.tensor(rollout.states[pass_index + 1]),
    }
