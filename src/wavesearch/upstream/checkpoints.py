"""The author's .pt checkpoints: their names, and reading one without executing its pickle."""

from __future__ import annotations

import pickle
import zipfile
from pathlib import Path
from typing import Any

from wavesearch.errors import RunError
from wavesearch.files import compute_file_digest, expand_user_path, get_packaged_path
from wavesearch.networks.loading import Weights
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.runtime import Runtime
from wavesearch.registry import get_model_spec
from wavesearch.search.planner import Planner

SUFFIX = ".pt"
# Each released file's name, and the run id to which the author's instructions rename it.
RUN_IDS = {
    "c5_wave_search_256m": "c5_r5_wave_nat3_tok01_ownp50_from48k_L4_16k_g128_store100k",
    "c5_wave_search_512m": "c5_r5_wave_nat3_tok01_ownp50_r1_L4_16k_g256_b64_zc512",
    "c5_wave_search_512m_hero": "c5_r5_wave_nat3_tok01_from_ownp50_L4_16k_g256_b64_zc512",
    "c5_oneshot_256m_matched": "c5_os_bld_det_L4_64k_g128_store100k",
}
# From the fields of PublishedConfig to the keys of a checkpoint's model_config.
CONFIG_KEYS = {
    "window": "img_size",
    "patch": "patch_size",
    "width": "n_embd",
    "depth": "enc_n_layer",
    "heads": "n_head",
    "max_offset": "rel_pos_max_offset",
}
ONE_PASS_TASK_ROW = 20  # the author's task "detour", condition id 19


def find_checkpoint(name: str | Path) -> Path | None:
    """Return the checkpoint at the path `name`, or of that name or run id in runs/checkpoints.

    Returns None if `name` does not denote a checkpoint, and raises RunError if its file is missing.
    """
    path = expand_user_path(name)
    if path.suffix == SUFFIX and path.is_file():
        return path
    stem = str(name).removesuffix(SUFFIX)
    released_names = next((names for names in RUN_IDS.items() if stem in names), ())
    for runs_directory in (Path("runs"), get_packaged_path("runs")):
        for file_stem in (stem, *released_names):
            if (candidate := runs_directory / "checkpoints" / f"{file_stem}{SUFFIX}").is_file():
                return candidate
    if path.suffix == SUFFIX or released_names:
        file_stem = released_names[0] if released_names else path.stem
        raise RunError(
            f"There is no checkpoint {str(name)!r}. Give its path, or put {file_stem}{SUFFIX} "
            "into runs/checkpoints."
        )
    return None


def read_checkpoint(path: Path) -> Weights:
    """Return the weights in the checkpoint `path`, of the looped or the one-pass network."""
    import torch

    checkpoint = _load_dict(path)
    tensors = checkpoint["model_state_dict"]
    for name, value in tensors.items():
        if not isinstance(value, torch.Tensor):
            raise RunError(f"In {path}, {name} is not a tensor. Use an unmodified checkpoint.")
    size = _parse_config(checkpoint["model_config"], path).model_dump()
    digest = compute_file_digest(path)
    if any(str(name).startswith(("readout_token", "token_head")) for name in tensors):
        return Weights(path.stem, "published", size, path, digest, lambda: tensors)
    # A checkpoint that predates the state rows has a shorter condition embedding.
    row_count = max(len(tensors.get("cond_emb.weight", ())), ONE_PASS_TASK_ROW + 1)
    arguments = ONE_PASS_TASK_ROW, row_count
    return Weights(path.stem, "one-pass", size, path, digest, lambda: tensors, {}, arguments)


def load_checkpoint_planner(path: Path, runtime: Runtime) -> Planner:
    """Return the planner of the checkpoint `path`, running on `runtime`."""
    weights = read_checkpoint(path)
    planner: Planner = get_model_spec(weights.network).resolve("loader")(weights, runtime)
    assert weights.read_tensors
    planner.parameter_count = sum(tensor.numel() for tensor in weights.read_tensors().values())
    return planner


def _load_dict(path: Path) -> dict[str, Any]:
    import torch

    if not zipfile.is_zipfile(path):
        raise RunError(f"{path} is truncated, or is not a PyTorch checkpoint. Download it again.")
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise RunError(
            f"{path} holds more than tensors and plain values, and loading it could run code. "
            "Use a checkpoint that holds only model_state_dict and model_config."
        ) from error
    except (RuntimeError, EOFError) as error:
        raise RunError(f"{path} is corrupt. Download it again.") from error
    for key in ("model_state_dict", "model_config"):
        if not (isinstance(checkpoint, dict) and isinstance(checkpoint.get(key), dict)):
            raise RunError(
                f"{path} has no {key}, so it is not a checkpoint of the published network. "
                "For a run that was trained with wavesearch, name its directory."
            )
    return checkpoint


def _parse_config(model_config: dict[str, Any], path: Path) -> PublishedConfig:
    for key in CONFIG_KEYS.values():
        if key not in model_config:
            raise RunError(f"The model_config of {path} lacks {key}. Use a released checkpoint.")
    fields = {field: model_config[key] for field, key in CONFIG_KEYS.items()}
    config = PublishedConfig.from_dict(fields, path)
    if (grid_size := model_config.get("grid_out_size")) not in (None, config.cells_per_side):
        raise RunError(
            f"{path} has grid_out_size {grid_size} for {config.window} pixels. Use a checkpoint "
            f"of the wave search, which has {config.cells_per_side}."
        )
    return config
