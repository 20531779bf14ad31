"""Checkpoints, from which an unfinished run continues where it stopped."""

from __future__ import annotations

import io
import pickle
import sys
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import Any

import torch

from wavesearch.errors import RunError
from wavesearch.files import CORRUPT_FILE_ERRORS, FORMAT_VERSION, check_format_version, write_bytes
from wavesearch.runs.custom_code import ROLES
from wavesearch.training.distributed import gather_from_ranks, get_process_count
from wavesearch.training.optimizers import Optimizer
from wavesearch.training.recipe import Recipe
from wavesearch.training.task import Task

# The stored keys of `inputs`: digests of what a recipe only names.
DISTRICTS_INPUT, MODEL_FILE_INPUT = "training ground", "model's file"
TEACHER_FILE_INPUT = "teacher's file"
DATA_INPUT = "training data"  # the rasters themselves; releases 0.1 and 0.2 did not store it
_DATA_CHANGE = (
    "The training districts differ from those that the run in {directory} started with: a "
    "district's raster, a layer file, other training data or the init_from run has changed, or "
    "this version of wavesearch builds the raster differently. Restore it, or finish the run with "
    "the version that started it."
)
_INPUT_CHANGES = {
    DATA_INPUT: _DATA_CHANGE,
    DISTRICTS_INPUT: _DATA_CHANGE,
    MODEL_FILE_INPUT: "The model's file changed since the run in {directory} started. Restore it.",
    TEACHER_FILE_INPUT: (
        "The teacher's file changed since the run in {directory} started. Restore it."
    ),
}
_REQUIRED_KEYS = {"recipe", "model", "optimizer", "task", "random", "progress"}
_RESTART_HINT = "To start again, choose another --out, or add --overwrite."


@dataclass
class TrainingState:
    """The loop's progress. Field names are keys of the checkpoint."""

    step: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    losses: list[tuple[int, float]] = field(default_factory=list)
    validations: list[tuple[int, dict[str, float]]] = field(default_factory=list)


class CheckpointMismatchError(RunError):
    """The checkpoint is valid, but was written with another recipe or other inputs."""


def save_checkpoint(
    path: Path,
    inputs: dict[str, str],
    task: Task[Any, Any],
    optimizer: Optimizer,
    state: TrainingState,
) -> None:
    """Write everything that `restore_checkpoint` needs to `path`. Every rank calls this."""
    rank_state = {"task": task.state_dict(), "random": torch.get_rng_state()}
    if get_process_count() > 1:  # a CUDA tensor would be allocated on its GPU by every rank
        torch.save(rank_state, buffer := io.BytesIO())
        rank_state = torch.load(io.BytesIO(buffer.getvalue()), "cpu", weights_only=True)
    local_state, *other_states = gather_from_ranks(rank_state)
    if task.rank:
        return
    checkpoint = {
        "format": FORMAT_VERSION,
        "recipe": task.recipe.model_dump(mode="json"),
        "inputs": inputs,
        "model": task.model.state_dict(),
        "optimizer": optimizer.state_dict(),
        **local_state,
        "other_ranks": other_states,
        "progress": asdict(state),
    }
    # In memory, because torch.save reports a full disk as a RuntimeError without the cause.
    torch.save(checkpoint, buffer := io.BytesIO())
    write_bytes(path, buffer.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the contents of the checkpoint at `path`; raise RunError if it is not one."""
    message = f"{path} is corrupt, or is not wavesearch's. Move it away, or choose another --out."
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, but does not verify them
                raise RunError(message)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, LookupError, TypeError, pickle.UnpicklingError, *CORRUPT_FILE_ERRORS) as error:
        raise RunError(message) from error
    if not (isinstance(checkpoint, dict) and "format" in checkpoint):
        raise RunError(message)
    check_format_version(checkpoint["format"], path)
    if not checkpoint.keys() >= _REQUIRED_KEYS:
        raise RunError(message)
    return checkpoint


def read_matching_checkpoint(path: Path, inputs: dict[str, str], recipe: Recipe) -> dict[str, Any]:
    """Return the contents of the checkpoint at `path`.

    Raise CheckpointMismatchError if `recipe` or `inputs` differ from the stored ones.
    """
    checkpoint = read_checkpoint(path)
    data, stored_data = (
        _strip_code_directories(data)
        for data in (recipe.model_dump(mode="json"), checkpoint["recipe"])
    )
    if changed_keys := [key for key in data if data[key] != stored_data.get(key)]:
        raise CheckpointMismatchError(
            f"{path.parent} holds an unfinished run with other settings "
            f"({', '.join(changed_keys)}). {_RESTART_HINT}"
        )
    stored_inputs = checkpoint.get("inputs", inputs | {DATA_INPUT: None})
    # Equal rasters are enough: a source file that was only saved again may have other bytes.
    skipped_key = DISTRICTS_INPUT if stored_inputs.get(DATA_INPUT) else DATA_INPUT
    for key, message in _INPUT_CHANGES.items():
        if key != skipped_key and stored_inputs.get(key) != inputs.get(key):
            raise CheckpointMismatchError(
                f"{message.format(directory=path.parent)} {_RESTART_HINT}"
            )
    if skipped_key == DATA_INPUT and DATA_INPUT in inputs:
        print(
            f"Warning: {path} is from an earlier release, which stored no digest of the training "
            "rasters. Resuming without checking that they are unchanged.",
            file=sys.stderr,
        )
    return checkpoint


def restore_checkpoint(
    checkpoint: dict[str, Any], task: Task[Any, Any], optimizer: Optimizer
) -> TrainingState:
    """Restore `task` and `optimizer` from `checkpoint`, and return the loop's state."""
    task.model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    rank_states = [checkpoint, *checkpoint.get("other_ranks", [])]
    # With another process count, the batches have other sizes, and the tasks start new pools.
    if len(rank_states) == get_process_count():
        task.load_state_dict(rank_states[task.rank]["task"])
        torch.set_rng_state(rank_states[task.rank]["random"])
    return TrainingState(**checkpoint["progress"])


def _strip_code_directories(recipe: dict[str, Any]) -> dict[str, Any]:
    """A custom model's or teacher's file may move, since `inputs` covers its content."""
    return recipe | {role: (name := recipe.get(role)) and PurePath(name).name for role in ROLES}
