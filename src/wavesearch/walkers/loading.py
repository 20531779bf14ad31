"""Loading a trained walker from a run or a policy file."""

from __future__ import annotations

from dataclasses import dataclass

from wavesearch.errors import RunError
from wavesearch.files import compute_file_digest, expand_user_path, get_packaged_path
from wavesearch.registry import get_model_spec
from wavesearch.runs.run import CONFIG_FILE, Run, find_run
from wavesearch.runs.weights import load_weights_strict, read_weights
from wavesearch.walkers.policies import TrainedPolicy
from wavesearch.walkers.tiny import TinyPolicy


@dataclass(frozen=True)
class Walker:
    name: str
    policy: TrainedPolicy
    weights_digest: str
    run: Run | None = None  # None for a policy file


def list_packaged_walkers() -> list[str]:
    """Return the sorted names of the walkers that ship with wavesearch."""
    config_paths = get_packaged_path("runs/walkers").glob(f"*/{CONFIG_FILE}")
    return sorted(path.parent.name for path in config_paths)


def load_walker(name: str) -> Walker:
    """Return the walker `name`: a run's name, directory or Hub id, or a tiny policy's .bin file."""
    if (path := expand_user_path(name)).suffix == ".bin":
        return Walker(path.name, TinyPolicy.from_file(path), compute_file_digest(path))
    run = find_run(name)
    spec = get_model_spec(run.config.network)
    if spec.kind != "walker":
        raise RunError(f"{name} is a planner, not a walker. Use: wavesearch eval {name}")
    policy_class = spec.resolve("loader")
    config = policy_class.config_class.from_dict(run.config.size, run.directory / CONFIG_FILE)
    policy: TrainedPolicy = policy_class(config).eval()
    load_weights_strict(policy, read_weights(run.weights_path), run.weights_path)
    policy.validate_run_files(run.directory)
    return Walker(run.name, policy, run.weights_digest, run)
