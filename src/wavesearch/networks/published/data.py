"""Training data: routes with the teacher's labels, cached predictions, and noise.

The single-pass baselines share the labels, so that their runs are comparable.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm, trange

from wavesearch.files import compute_digest, get_cached_file
from wavesearch.networks.published import teacher
from wavesearch.networks.published.config import MAP_PLANE_COUNT, PublishedConfig
from wavesearch.networks.published.planes import (
    add_markers,
    create_seed_cells,
    encode_map_planes,
    encode_query_planes,
)
from wavesearch.routes.sets import RouteSet
from wavesearch.runs.custom_code import CustomCode
from wavesearch.search.query import Query
from wavesearch.search.rollout import TeacherRollout
from wavesearch.sources import compute_source_digest
from wavesearch.training.route_batches import RouteWindows

SHARD_SIZE = 2000  # routes per cache file; an interrupted build resumes at the next shard

# The published noise. The first two apply per scratchpad, the others per cell.
DILATION_PROBABILITY, SHIFT_PROBABILITY = 0.5, 0.5
DROPOUT_PROBABILITY, SPECKLE_PROBABILITY = 0.05, 0.002

# Maps packed planes, scratchpads and state indices to the next scratchpads.
type PredictFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


class TeacherStore:
    """Routes and their labels on one device. Planes and scratchpads are derived for each batch."""

    def __init__(
        self,
        route_sets: Sequence[RouteSet],
        config: PublishedConfig,
        device: torch.device,
        teacher_code: CustomCode | None = None,
    ) -> None:
        labeller = teacher.TeacherLabeller(config.front_m, teacher_code)
        self._labels_key = (compute_source_digest(__name__), labeller.cache_key)
        self._fingerprints = [routes.fingerprint for routes in route_sets]
        route_count, cell_count = sum(map(len, route_sets)), config.cells_per_side
        self.fields = torch.empty(
            route_count, cell_count, cell_count, dtype=torch.uint8, device=device
        )
        self.front_counts = torch.empty(route_count, dtype=torch.int64, device=device)
        loaded_count = 0
        with tqdm(
            total=route_count, desc="teacher", unit="route", delay=2, leave=False, disable=None
        ) as progress_bar:
            for path in self._iterate_shards(route_sets, labeller):
                with np.load(path) as shard:
                    fields, front_counts = shard["fields"], shard["front_counts"]
                rows = slice(loaded_count, loaded_count := loaded_count + len(fields))
                self.fields[rows] = torch.from_numpy(fields)
                self.front_counts[rows] = torch.from_numpy(front_counts)
                progress_bar.update(len(fields))
        self._windows = RouteWindows(route_sets, encode_map_planes, config.window, device)

    def __len__(self) -> int:
        return len(self.front_counts)

    def compute_content_digest(self) -> str:
        """Return a digest of the routes, their labels and their class planes."""
        planes_digest = hashlib.sha256(self._windows.flat_maps.cpu().numpy().data).hexdigest()
        return compute_digest(self._labels_key, self._fingerprints, planes_digest)

    def get_planes(self, route_indices: Tensor) -> Tensor:
        """Return the packed planes [B, W, W] of the routes at `route_indices` [B]."""
        windows, endpoints = self._windows, self._windows.endpoints[route_indices]
        planes: Tensor = add_markers(windows.crop(route_indices), endpoints, windows.pixel_indices)
        return planes

    def get_seeds(self, route_indices: Tensor) -> Tensor:
        """Return the initial scratchpads [B, C, C] of the routes at `route_indices` [B]."""
        cell_indices = self._windows.pixel_indices[: self.fields.shape[1]]
        seeds: Tensor = create_seed_cells(self._windows.endpoints[route_indices, 0], cell_indices)
        return seeds

    def get_scratchpads(
        self, route_indices: Tensor, passes_done: Tensor, *, over_buildings: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return the teacher's input and target [B, C, C] after `passes_done` [B] passes."""
        return teacher.create_scratchpads(
            self.fields[route_indices],
            self.get_seeds(route_indices),
            self.front_counts[route_indices],
            passes_done,
            over_buildings=over_buildings,
        )

    def _iterate_shards(
        self, route_sets: Sequence[RouteSet], labeller: teacher.TeacherLabeller
    ) -> Iterator[Path]:
        """Yield the cache files of all labels in route order, building those that are missing."""

        def get_shard(routes: RouteSet, first_index: int) -> Path:
            key = compute_digest(self._labels_key, routes.fingerprint, first_index)
            write = partial(_write_label_shard, routes, first_index, labeller)
            return get_cached_file("fields", f"{key}.npz", write)

        shards = [
            (routes, first_index)
            for routes in route_sets
            for first_index in range(0, len(routes), SHARD_SIZE)
        ]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            yield from pool.map(get_shard, *zip(*shards, strict=True))


def _write_label_shard(
    routes: RouteSet, first_index: int, labeller: teacher.TeacherLabeller, path: Path
) -> None:
    """Label one shard of `routes`, with one search for all routes of equal window and start."""
    indices = range(first_index, min(first_index + SHARD_SIZE, len(routes)))
    groups: defaultdict[bytes, list[int]] = defaultdict(list)
    for index in indices:
        groups[routes.windows[index].tobytes() + routes.endpoints[index, 0].tobytes()].append(index)
    labels: dict[int, teacher.TeacherLabels] = {}
    for group in groups.values():
        goals = [(row, column) for row, column in routes.endpoints[group, 1].tolist()]
        group_labels = labeller.compute_labels(*routes.get_query(group[0])[:2], goals)
        labels.update(zip(group, group_labels, strict=True))
    fields, front_counts = zip(*(labels[index] for index in indices), strict=True)
    np.savez_compressed(path, fields=np.stack(fields), front_counts=np.array(front_counts))


class CachedPredictions:
    """The scratchpads that a model writes on every route, given the teacher's states.

    Training feeds them back as on-policy inputs, so that the network learns to correct its errors.
    They are bit-packed. A route's last output is not stored, since no pass reads it.
    """

    def __init__(
        self, store: TeacherStore, predict: PredictFunction, model_key: object, batch_size: int
    ) -> None:
        """`model_key` identifies the weights and the settings behind `predict`."""
        self._store, self._predict, self._batch_size = store, predict, batch_size
        device, self._side = store.fields.device, store.fields.shape[1]
        self._first_rows = functional.pad((2 * store.front_counts).cumsum(0), (1, 0))
        self._bits = 1 << torch.arange(8, dtype=torch.uint8, device=device)
        shape = int(self._first_rows[-1]), -(-(self._side**2) // 8)
        self._packed = torch.empty(shape, dtype=torch.uint8, device=device)
        key = compute_source_digest(__name__), store.compute_content_digest(), model_key
        for start in trange(0, len(store), SHARD_SIZE, desc="predictions", unit="shard", delay=2):
            stop = min(start + SHARD_SIZE, len(store))
            write = partial(self._write_shard, start, stop)
            path = get_cached_file("drawings", f"{compute_digest(key, start)}.npz", write)
            with np.load(path) as shard:
                rows = slice(self._first_rows[start], self._first_rows[stop])
                self._packed[rows] = torch.from_numpy(shard["scratchpads"])

    def get_scratchpads(self, route_indices: Tensor, passes_done: Tensor) -> Tensor:
        """Return the model's scratchpads [B, C, C] after `passes_done` [B] passes, from 1 to 2n."""
        packed = self._packed[self._first_rows[route_indices] + passes_done - 1]
        cells = (packed[..., None] & self._bits).bool().flatten(1)
        return cells[:, : self._side**2].reshape(-1, self._side, self._side)

    @torch.no_grad()
    def _write_shard(self, start: int, stop: int, path: Path) -> None:
        store, first_rows = self._store, self._first_rows - self._first_rows[start]
        packed = np.empty((int(first_rows[stop]), self._packed.shape[1]), np.uint8)
        indices_by_length = start + store.front_counts[start:stop].argsort(stable=True)
        for indices in torch.split(indices_by_length, self._batch_size):
            planes, scratchpads = store.get_planes(indices), store.get_seeds(indices)
            for passes_done in range(2 * int(store.front_counts[indices].max())):
                active = passes_done < 2 * store.front_counts[indices]
                indices, planes, scratchpads = indices[active], planes[active], scratchpads[active]
                states = teacher.get_state_index(passes_done, store.front_counts[indices])
                scratchpads = self._predict(planes, scratchpads, states)
                rows = (first_rows[indices] + passes_done).cpu().numpy()
                cells = scratchpads.flatten(1).cpu().numpy()
                packed[rows] = np.packbits(cells, axis=1, bitorder="little")
        np.savez_compressed(path, scratchpads=packed)


def run_teacher(query: Query, size: Mapping[str, Any]) -> TeacherRollout:
    """Return the teacher's passes on a square map of even size. A scratchpad is [C, C]."""
    grid_map, start, goal = query
    front_m = PublishedConfig.from_dict(size, "The published network's [size]").front_m
    ((field, front_count),) = teacher.TeacherLabeller(front_m).compute_labels(
        grid_map, start, [goal]
    )
    seeds = create_seed_cells(torch.tensor([start]), torch.arange(len(field)))
    passes_done = torch.arange(2 * front_count + 2)
    scratchpads, _ = teacher.create_scratchpads(
        torch.from_numpy(field)[None], seeds, torch.tensor([front_count]), passes_done
    )
    planes = encode_query_planes(query) >> np.arange(MAP_PLANE_COUNT, dtype=np.int32)[:, None, None]
    states = teacher.get_state_index(passes_done, front_count).tolist()
    return TeacherRollout(planes & 1, list(scratchpads.numpy()), states)


def add_noise(scratchpads: Tensor, probability: float, generator: torch.Generator) -> Tensor:
    """Return `scratchpads` [B, C, C], each corrupted with `probability` by the published noise.

    In order, the noise dilates, shifts by one cell, clears marked cells and marks random cells.
    """
    sample_uniform = partial(torch.rand, generator=generator, device=scratchpads.device)
    selection, dilation, shift, direction = sample_uniform(4, len(scratchpads), 1, 1)
    dilated = teacher.dilate_cells(scratchpads)
    noisy = torch.where(dilation < DILATION_PROBABILITY, dilated, scratchpads)
    padded = functional.pad(noisy, (1, 1, 1, 1))
    shifts = (padded[:, 2:, 1:-1], padded[:, :-2, 1:-1], padded[:, 1:-1, 2:], padded[:, 1:-1, :-2])
    for direction_index, shifted in enumerate(shifts):
        is_shifted = (shift < SHIFT_PROBABILITY) & ((4 * direction).floor() == direction_index)
        noisy = torch.where(is_shifted, shifted, noisy)
    dropout, speckle = sample_uniform(2, *scratchpads.shape)
    noisy = noisy & (dropout >= DROPOUT_PROBABILITY) | (speckle < SPECKLE_PROBABILITY)
    return torch.where(selection < probability, noisy, scratchpads)
