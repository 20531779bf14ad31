"""A run directory (config, weights, model card and evaluation records), and the run lookup."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wavesearch.config import BaseConfig, parse_json, suggest_name
from wavesearch.errors import RunError
from wavesearch.files import (
    FORMAT_VERSION,
    check_format_version,
    compute_file_digest,
    expand_user_path,
    get_packaged_path,
)
from wavesearch.registry import ModelSpec, get_model_spec
from wavesearch.runs.custom_code import CUSTOM_FILES, CustomCode, Role, parse_custom_code
from wavesearch.runs.hub import HubName

if TYPE_CHECKING:
    from wavesearch.evaluation.record import EvaluationRecord

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
CARD_FILE = "README.md"
GIF_FILE = "search.gif"
POLICY_FILE = "policy.bin"  # the tensor `policy_bytes` alone, of a model that has one
PRICES_FILE = "prices.json"  # the totals and mean prices of a price run
LOG_FILE = "metrics.jsonl"
CHECKPOINT_FILE = "checkpoint.pt"  # exists only while training is unfinished
RESULTS_GLOB = "results/[!.]*.json"  # excludes partial files and macOS metadata files
# The files that a push or a bundle may copy from a run.
RUN_FILES = (
    CONFIG_FILE,
    WEIGHTS_FILE,
    POLICY_FILE,
    PRICES_FILE,
    *CUSTOM_FILES.values(),
    CARD_FILE,
    GIF_FILE,
    LOG_FILE,
    "training.json",
    "training.png",
    RESULTS_GLOB,
)


class RunConfig(BaseConfig):
    format: int = FORMAT_VERSION
    network: str
    model: str | None = None  # "module:Class" of a custom model
    teacher: str | None = None  # likewise
    size: dict[str, Any]  # the model's hyperparameters, with every default filled in
    trained_on: tuple[dict[str, Any], ...] = ()
    recipe: dict[str, Any] | None = None
    training: dict[str, Any] | None = None  # parameter count, time, memory and hardware


@dataclass(frozen=True)
class Run:
    directory: Path
    config: RunConfig
    hub_id: str | None = None  # if set, `directory` is in the Hub's cache

    @classmethod
    def open(cls, directory: Path, hub_id: str | None = None) -> Run:
        """Return the finished run in `directory`; raise RunError if there is none."""
        path = directory / CONFIG_FILE
        try:
            data = parse_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise RunError(
                f"Cannot read {path}: {error}. Name the directory of a finished run."
            ) from error
        if isinstance(data, dict):
            check_format_version(data.get("format"), path)
        if not (directory / WEIGHTS_FILE).is_file():
            raise RunError(
                f"{directory} has no {WEIGHTS_FILE}. Copy the whole run, or train it again."
            )
        return cls(directory, RunConfig.from_dict(data, path), hub_id)

    @property
    def name(self) -> str:
        return self.hub_id or self.directory.resolve().name

    @property
    def spec(self) -> ModelSpec:
        return get_model_spec(self.config.network)

    @property
    def is_writable(self) -> bool:
        """Whether results may be saved in it: it is not in the Hub's cache or in the wheel."""
        package_directory = Path(__file__).resolve().parents[1]
        return not (self.hub_id or self.directory.resolve().is_relative_to(package_directory))

    @property
    def custom_code(self) -> dict[Role, CustomCode]:
        return parse_custom_code(self.config, self.directory)

    @property
    def weights_path(self) -> Path:
        return self.directory / WEIGHTS_FILE

    @cached_property
    def weights_digest(self) -> str:
        return compute_file_digest(self.weights_path)

    def read_records(self) -> dict[Path, EvaluationRecord]:
        """Return the evaluation records of the current weights, by path."""
        from wavesearch.evaluation.record import EvaluationRecord

        return {
            path: EvaluationRecord.from_json(data, path)
            for path, data in self._read_record_data().items()
            if data.get("weights_digest") == self.weights_digest
        }

    def read_free_running_records(self) -> dict[Path, EvaluationRecord]:
        """Return those of `read_records` that were made without any override."""
        records = self.read_records()
        return {path: record for path, record in records.items() if record.mode_label == "free"}

    def list_stale_records(self) -> list[Path]:
        """Return the paths of the evaluation records that were made with other weights."""
        return [
            path
            for path, data in self._read_record_data().items()
            if data.get("weights_digest") != self.weights_digest
        ]

    def read_shared_files(self) -> dict[str, bytes]:
        """Return the files that a push or a bundle copies, by their relative POSIX paths."""
        excluded = set(self.directory.glob(RESULTS_GLOB)) - self.read_records().keys()
        # A Python file that the run does not use may be private.
        excluded |= {self.directory / name for name in CUSTOM_FILES.values()}
        excluded |= set() if self.config.network == "prices" else {self.directory / PRICES_FILE}
        excluded -= {code.file for code in self.custom_code.values() if code.file}
        return {
            path.relative_to(self.directory).as_posix(): path.read_bytes()
            for pattern in RUN_FILES
            for path in sorted(self.directory.glob(pattern))
            if path not in excluded
        }

    def _read_record_data(self) -> dict[Path, dict[str, Any]]:
        from wavesearch.evaluation.record import read_record_data

        files = {path: read_record_data(path) for path in sorted(self.directory.glob(RESULTS_GLOB))}
        return {
            path: data
            for path, data in files.items()
            if isinstance(data, dict) and "solved" in data
        }


def find_run(name: str | Path) -> Run:
    """Return the run that `name` refers to; raise RunError with the closest match otherwise.

    `name` is a run's directory, its config or weights file, a name in `list_runs`, or a Hub id.
    """
    if str(name).partition("@")[0].endswith(".pt") and not Path(name).is_dir():
        raise RunError(f"{name} is a checkpoint, not a whole run. Name a run's directory.")
    if hub_name := HubName.parse(name):
        return Run.open(hub_name.fetch([*RUN_FILES]), hub_name.repo)
    path = expand_user_path(name)
    if path.is_file() and path.name in (CONFIG_FILE, WEIGHTS_FILE):
        return Run.open(path.parent)
    candidates = [path, *(base_directory / path for base_directory in _get_base_directories())]
    for directory in candidates:
        if (directory / CONFIG_FILE).is_file():
            return Run.open(directory)
    if any((directory / CHECKPOINT_FILE).is_file() for directory in candidates):
        raise RunError(f"The run {name} is not finished. Repeat its train command to resume it.")
    known_names = {"exact", *list_runs()} - {str(name)}  # "exact" is a planner without a run
    raise RunError(f"There is no run {str(name)!r}. {suggest_name(str(name), known_names)}")


def list_runs() -> dict[str, Path]:
    """Return the directories of the finished runs in ./runs and in the package, by name."""
    directories = {
        config_path.parent.name: config_path.parent.resolve()
        for base_directory in reversed(_get_base_directories())
        for config_path in base_directory.glob(f"*/{CONFIG_FILE}")
        if config_path.with_name(WEIGHTS_FILE).is_file()
    }
    return dict(sorted(directories.items()))


def find_training_stages(run: Run) -> tuple[list[Run], bool]:
    """Return the `init_from` ancestors of `run` and `run` itself, and whether all were found.

    The earliest stage comes first. A sibling directory takes precedence over `find_run`.
    """
    stages = [run]
    while parent_name := (stages[0].config.recipe or {}).get("init_from"):
        sibling = stages[0].directory.parent / parent_name
        try:
            parent = find_run(sibling if sibling.is_dir() else parent_name)
        except RunError:
            return stages, False
        if any(parent.directory.samefile(stage.directory) for stage in stages):
            return stages, False  # a later stage has overwritten it
        stages.insert(0, parent)
    return stages, True


def _get_base_directories() -> list[Path]:
    """Return the directories that hold runs, in order of precedence."""
    return [Path("runs"), get_packaged_path("runs"), get_packaged_path("runs/walkers")]
