"""Training data: routes with the teacher's labels, cached predictions, and augmentation.

The published network and its single-pass baselines share them, so that their runs are comparable.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm, trange

from wavesearch.config import BaseConfig
from wavesearch.files import compute_digest, compute_source_digest, get_cached_file
from wavesearch.networks.published import teacher
from wavesearch.networks.published.config import MAP_PLANE_COUNT, PublishedConfig
from wavesearch.networks.published.planes import add_markers, encode_map_planes, encode_query_planes
from wavesearch.networks.published.scratchpad import create_seed_cells
from wavesearch.routes.district import District
from wavesearch.routes.sampling import route_set
from wavesearch.routes.sets import RouteSet
from wavesearch.runs.custom_code import CustomCode
from wavesearch.search.query import Query
from wavesearch.search.rollout import TeacherRollout
from wavesearch.training.distributed import get_rank
from wavesearch.training.recipe import Recipe

SHARD_SIZE = 2000  # routes per cache file; an interrupted build resumes at the next shard
SYMMETRY_COUNT = 8

# The published noise. The first two apply per scratchpad, the others per cell.
DILATION_PROBABILITY, SHIFT_PROBABILITY = 0.5, 0.5
DROPOUT_PROBABILITY, SPECKLE_PROBABILITY = 0.05, 0.002

# The source code that determines the content of each cache.
_LABEL_SOURCES = (
    __name__,
    teacher.__name__,
    "wavesearch.maps.grid_map",
    "wavesearch.routes.sets",
    "wavesearch.search.cells",
    "wavesearch.search.dijkstra",
)
_PREDICTION_SOURCES = ("wavesearch.networks.published", "wavesearch.training.task")

# Maps packed planes, scratchpads and state indices to the next scratchpads.
type PredictFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


class DataConfig(BaseConfig):
    """The keys of a recipe's [task] that the published network shares with its baselines."""

    routes: PositiveInt = 100_000  # per district
    batch: PositiveInt = 128
    over_buildings: bool = True  # whether the teacher's path is dilated over buildings too
    symmetries: bool = False  # augment with flips and quarter turns
    bf16: bool = True
    validation_routes: PositiveInt = 200


class RouteDataModule:
    """The training and validation routes of one recipe."""

    def __init__(
        self,
        recipe: Recipe,
        districts: Sequence[District],
        model_config: PublishedConfig,
        data_config: DataConfig,
        device: torch.device,
    ) -> None:
        self._seed, self._uses_symmetries = recipe.seed, data_config.symmetries
        sample_routes = partial(route_set, window=model_config.window)
        self.get_validation_routes = cache(
            partial(sample_routes, districts[0], "val", n=data_config.validation_routes)
        )
        if recipe.validations:
            self.get_validation_routes()  # rejects a region that is too small, before training
        training_sets = [
            sample_routes(district, "train", n=data_config.routes, seed=recipe.seed)
            for district in districts
        ]
        self.store = TeacherStore(
            training_sets, model_config, device, recipe.custom_code.get("teacher")
        )

    def get_seed_and_symmetry(self, step: int) -> tuple[int, int]:
        """Return the random seed and the symmetry index for the batch of `step`."""
        sequence = np.random.SeedSequence([self._seed, step, get_rank()])
        seed, random_bits = sequence.generate_state(2).tolist()
        return seed, random_bits % SYMMETRY_COUNT if self._uses_symmetries else 0


class TeacherStore:
    """Routes and their labels on one device. Planes and scratchpads are derived for each batch."""

    def __init__(
        self,
        route_sets: Sequence[RouteSet],
        config: PublishedConfig,
        device: torch.device,
        teacher_code: CustomCode | None = None,
    ) -> None:
        def concatenate(arrays: Sequence[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays)).to(device)

        labeller = teacher.TeacherLabeller(config.front_m, teacher_code)
        self._labels_key = (compute_source_digest(*_LABEL_SOURCES), labeller.cache_key)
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

        # All maps lie in one flat tensor, so that one gather crops the windows of a whole batch.
        maps = [routes.grid_map for routes in route_sets]
        map_offsets = accumulate((grid_map.blocked.size for grid_map in maps[:-1]), initial=0)
        self._flat_planes = concatenate([encode_map_planes(grid_map).ravel() for grid_map in maps])
        self._row_strides = concatenate(
            [np.full(len(routes), routes.grid_map.shape[1]) for routes in route_sets]
        )
        self._window_offsets = concatenate(
            [
                offset + routes.windows[:, 0] * routes.grid_map.shape[1] + routes.windows[:, 1]
                for routes, offset in zip(route_sets, map_offsets, strict=True)
            ]
        )
        self._endpoints = concatenate([routes.endpoints for routes in route_sets]).int()
        self._pixel_indices = torch.arange(config.window, dtype=torch.int32, device=device)
        self._cell_indices = self._pixel_indices[:cell_count]

    def __len__(self) -> int:
        return len(self.front_counts)

    def compute_content_digest(self) -> str:
        """Return a digest of the routes, their labels and their class planes."""
        planes_digest = hashlib.sha256(self._flat_planes.cpu().numpy().data).hexdigest()
        return compute_digest(self._labels_key, self._fingerprints, planes_digest)

    def get_planes(self, route_indices: Tensor) -> Tensor:
        """Return the packed planes [B, W, W] of the routes at `route_indices` [B]."""
        row_offsets = (
            self._window_offsets[route_indices, None]
            + self._row_strides[route_indices, None] * self._pixel_indices
        )
        windows = self._flat_planes.unfold(0, len(self._pixel_indices), 1)[row_offsets]
        planes: Tensor = add_markers(windows, self._endpoints[route_indices], self._pixel_indices)
        return planes

    def get_seeds(self, route_indices: Tensor) -> Tensor:
        """Return the initial scratchpads [B, C, C] of the routes at `route_indices` [B]."""
        seeds: Tensor = create_seed_cells(self._endpoints[route_indices, 0], self._cell_indices)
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
        key = compute_source_digest(*_PREDICTION_SOURCES), store.compute_content_digest(), model_key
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


def apply_symmetry(images: Tensor, symmetry_index: int) -> Tensor:
    """Return `images` [B, H, H] under the square's symmetry `symmetry_index`, from 0 to 7."""
    transposed = images.mT if symmetry_index >= 4 else images
    return transposed.rot90(symmetry_index, (1, 2)).contiguous()


def invert_symmetry(images: Tensor, symmetry_index: int) -> Tensor:
    """Return the images that `apply_symmetry` maps to `images`."""
    return apply_symmetry(images, symmetry_index if symmetry_index >= 4 else -symmetry_index)
