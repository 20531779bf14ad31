"""The output directory of training, which may also hold the user's own files.

A manifest lists the digest of every file that training wrote there. Only a file that still has
that digest is replaced or deleted. The model card, and the log while it grows, have no digest.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

import filelock
from pydantic import TypeAdapter
from torch import nn

from wavesearch.config import parse_json
from wavesearch.errors import InputError, RunError
from wavesearch.files import compute_file_digest, write_bytes, write_json, write_text
from wavesearch.render.plots import write_training_plot
from wavesearch.runs.card import render_card
from wavesearch.runs.run import (
    CARD_FILE,
    CHECKPOINT_FILE,
    CONFIG_FILE,
    GIF_FILE,
    LOG_FILE,
    WEIGHTS_FILE,
    Run,
    RunConfig,
)
from wavesearch.runs.weights import write_weights
from wavesearch.training.checkpoint import TrainingState

MANIFEST_FILE = ".training-files.json"
CURVES_FILE, PLOT_FILE = "training.json", "training.png"


class OutputDirectory:
    """Writes a run into `path`. `overwrite` permits replacing a finished run there."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.overwrite = path, overwrite
        self.checkpoint_path = path / CHECKPOINT_FILE
        self._digests: dict[str, list[str]] = {}  # the manifest, by file name
        self._unlisted_names: set[str] = set()  # of a run without a manifest; these are backed up
        self._writes_log = False

    def validate(self, extra_files: Mapping[str, bytes]) -> None:
        """Raise RunError unless a run with `extra_files`, by name, can be written without loss."""
        if self.path.is_file():
            raise RunError(f"{self.path} is a file. Give --out a directory.")
        with suppress(FileNotFoundError, ValueError):
            manifest = (self.path / MANIFEST_FILE).read_bytes()
            self._digests = TypeAdapter(dict[str, list[str]]).validate_json(manifest)
        required_files: dict[str, bytes | None] = dict(extra_files)
        if self._has_finished_run():
            self._prepare_replacement(extra_files)
        else:
            required_files |= {CONFIG_FILE: None, WEIGHTS_FILE: None}
        for name, content in required_files.items():
            if self._is_user_file(name) and (self.path / name).read_bytes() != content:
                raise RunError(
                    f"Training would replace {self.path / name}, and has no record of writing "
                    "that content. Move the file away, or choose another --out."
                )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory, and exclude other training processes from it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise RunError(
                f"Another process is training in {self.path}. Choose another --out."
            ) from error
        with lock:
            yield

    def rename_to_backup(self, name: str) -> None:
        """Rename the file `name`, if it exists, to an unused name, and report that."""
        if (path := self.path / name).exists():
            candidates = (path.with_stem(f"{path.stem}.previous-{index}") for index in count(1))
            target = path.rename(next(path for path in candidates if not path.exists()))
            print(f"Renamed {path} to {target.name}: it is from the previous run.", file=sys.stderr)

    def write_plot(self, state: TrainingState) -> None:
        self._write_file(
            PLOT_FILE, lambda path: write_training_plot(path, state.losses, state.validations)
        )

    def restart_log(self, step: int) -> None:
        """Delete the lines of the log after `step`, from which training continues."""
        path, lines = self.path / LOG_FILE, []
        if path.exists() and (self._digests.get(LOG_FILE) == [] or self._is_own_file(LOG_FILE)):
            with suppress(LookupError, TypeError, ValueError):  # then the user has edited it
                all_lines = path.read_bytes().splitlines(keepends=True)
                lines = [line for line in all_lines if parse_json(line)["step"] <= step]
                self._add_to_manifest(LOG_FILE)
        self._writes_log = self._write_file(LOG_FILE, partial(write_bytes, content=b"".join(lines)))
        if self._writes_log:
            self._add_to_manifest(LOG_FILE, has_digest=False)

    def append_log(self, entry: Mapping[str, object]) -> None:
        """Append `entry` to the log as a line of JSON, unless that file is the user's."""
        if self._writes_log:
            with (self.path / LOG_FILE).open("ab") as file:
                file.write(f"{json.dumps(entry, ensure_ascii=False)}\n".encode())

    def write_run(
        self,
        config: RunConfig,
        model: nn.Module,
        state: TrainingState,
        extra_files: Mapping[str, bytes],
    ) -> Run:
        """Write the finished run, delete the checkpoint, and return the run."""
        self.validate(extra_files)  # files may have been added during training
        # The config marks a finished run, so it is deleted first and written last.
        if (self.path / CONFIG_FILE).exists():
            self.rename_to_backup(GIF_FILE)  # `push` would publish it as the new run's
            self._add_to_manifest(WEIGHTS_FILE)
            (self.path / CONFIG_FILE).resolve().unlink()
        retained_names = {WEIGHTS_FILE, LOG_FILE, *extra_files}
        for path in list(self.path.iterdir()):
            if path.name not in retained_names and self._is_own_file(path.name):
                path.resolve().unlink()
        for name, content in extra_files.items():
            self._write_file(name, partial(write_bytes, content=content))
        self._write_file(WEIGHTS_FILE, partial(write_weights, model))
        curves = {"loss": state.losses, "solved": state.validations}
        self._write_file(CURVES_FILE, partial(write_json, value=curves))
        self.write_plot(state)
        if self._writes_log:
            self._add_to_manifest(LOG_FILE)
        self._write_file(CONFIG_FILE, partial(write_json, value=config.model_dump(mode="json")))
        run = Run.open(self.path)
        for code in run.custom_code.values():
            code.mark_trusted()
        self._write_card(run)
        self.checkpoint_path.unlink(missing_ok=True)
        return run

    def _write_card(self, run: Run) -> None:
        """Create the model card, or update only the generated tables of a previous run's card."""
        if (path := self.path / CARD_FILE).exists() and CARD_FILE not in self._digests:
            print(f"Kept your {path}, and wrote no model card.", file=sys.stderr)
            return
        self._add_to_manifest(CARD_FILE, has_digest=False)
        card = render_card(run)
        if not (path.exists() and path.read_text(encoding="utf-8-sig") == card):
            write_text(path, card)

    def _has_finished_run(self) -> bool:
        with suppress(InputError):
            return bool(Run.open(self.path))
        return False

    def _prepare_replacement(self, extra_files: Mapping[str, bytes]) -> None:
        """Take over the finished run in this directory, if that is permitted."""
        is_being_replaced = self.checkpoint_path.exists() and self._is_own_file(WEIGHTS_FILE)
        if not (self.overwrite or is_being_replaced):
            raise RunError(
                f"{self.path} already holds a run. Choose another --out, or add --overwrite."
            )
        if CONFIG_FILE not in self._digests:  # a download, or a run of release 0.1
            self._digests[CARD_FILE] = []
            self._unlisted_names = set(extra_files)
            with suppress(OSError, TypeError, ValueError):
                if set(parse_json((self.path / CURVES_FILE).read_bytes())) == {"loss", "solved"}:
                    self._unlisted_names |= {CURVES_FILE, PLOT_FILE, LOG_FILE}
        self._digests[WEIGHTS_FILE] = [compute_file_digest(self.path / WEIGHTS_FILE)]

    def _write_file(self, name: str, write: Callable[[Path], object]) -> bool:
        """Call the atomic `write(path)` unless the file `name` is the user's; return if it did."""
        if self._is_user_file(name):
            print(f"Kept {self.path / name}: training did not write it.", file=sys.stderr)
            return False
        if not self._is_own_file(name):
            self.rename_to_backup(name)
        write(self.path / name)
        self._add_to_manifest(name)
        return True

    def _add_to_manifest(self, name: str, *, has_digest: bool = True) -> None:
        self._digests[name] = [compute_file_digest(self.path / name)] if has_digest else []
        write_json(self.path / MANIFEST_FILE, self._digests)

    def _is_own_file(self, name: str) -> bool:
        path, digests = self.path / name, self._digests.get(name, [])
        return bool(digests) and path.is_file() and compute_file_digest(path) in digests

    def _is_user_file(self, name: str) -> bool:
        is_replaceable = self._is_own_file(name) or name in self._unlisted_names
        return (self.path / name).exists() and not is_replaceable
