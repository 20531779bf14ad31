"""The output directory of training, which may also hold the user's own files.

A manifest lists the digest of every file that training wrote there. Only a file that still has
such a digest is ever replaced or deleted.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from itertools import count
from pathlib import Path

import filelock
from PIL import Image
from pydantic import TypeAdapter, ValidationError
from torch import nn

from wavesearch.config import parse_json
from wavesearch.errors import InputError, RunError
from wavesearch.files import compute_file_digest, write_atomically, write_json, write_text
from wavesearch.render.plots import write_training_plot
from wavesearch.runs.card import render_card
from wavesearch.runs.custom_code import CUSTOM_FILES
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
_LOG_START = re.compile(rb'{"step": \d+, "seconds": [\d.]+, "loss": ')
_UNLISTED_PLOT_SIZE = (900, 340)  # of the plots of release 0.1, which wrote no manifest


class OutputDirectory:
    """Writes a run into `path`. `overwrite` permits replacing a finished run there."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.overwrite = path, overwrite
        self.checkpoint_path = path / CHECKPOINT_FILE
        self._digests: dict[str, list[str]] = {}  # the manifest, by file name

    def validate(self, extra_files: Mapping[str, bytes]) -> None:
        """Raise RunError unless a run with `extra_files`, by name, can be written without loss."""
        if self.path.is_file():
            raise RunError(f"{self.path} is a file. Give --out a directory.")
        self._read_manifest()
        if run := self._open_finished_run():
            is_being_replaced = self.checkpoint_path.exists() and self._matches_manifest(
                WEIGHTS_FILE
            )
            if not (self.overwrite or is_being_replaced):
                raise RunError(
                    f"{self.path} already holds a run. Choose another --out, or add --overwrite."
                )
            self._add_run_to_manifest(run, extra_files.keys() - CUSTOM_FILES.values())
        for name in (CONFIG_FILE, WEIGHTS_FILE, *extra_files):
            if self._is_user_file(name) and not self._has_content(name, extra_files.get(name)):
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
        """Rename the file `name` to an unused name, and report that."""
        path = self.path / name
        candidates = (path.with_stem(f"{path.stem}.previous-{index}") for index in count(1))
        target = next(candidate for candidate in candidates if not candidate.exists())
        path.rename(target)
        print(f"Renamed {path} to {target.name}: it is from the previous run.", file=sys.stderr)

    def write_plot(self, state: TrainingState) -> None:
        self._write_optional_file(
            PLOT_FILE, lambda path: write_training_plot(path, state.losses, state.validations)
        )

    def restart_log(self, step: int) -> None:
        """Delete the lines of the log after `step`, from which training continues."""
        is_resumed = step > 0 and self._matches_manifest(LOG_FILE)
        lines = (self.path / LOG_FILE).read_bytes().splitlines(keepends=True) if is_resumed else []
        content = b"".join(line for line in lines if parse_json(line)["step"] <= step)
        self._write_optional_file(LOG_FILE, partial(Path.write_bytes, data=content))

    def append_log(self, entry: Mapping[str, object]) -> None:
        """Append `entry` to the log as a line of JSON, unless that file is the user's."""
        if not self._matches_manifest(LOG_FILE):
            return
        path, line = self.path / LOG_FILE, f"{json.dumps(entry, ensure_ascii=False)}\n".encode()
        content = path.read_bytes()
        self._digests[LOG_FILE] = [sha256(data).hexdigest() for data in (content, content + line)]
        self._write_manifest()
        with path.open("ab") as file:
            file.write(line)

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
            if (self.path / GIF_FILE).exists():  # `push` would publish it as the new run's
                self.rename_to_backup(GIF_FILE)
            self._write_manifest()
            (self.path / CONFIG_FILE).unlink()
        self._delete_own_files(keep={WEIGHTS_FILE, LOG_FILE, *extra_files})
        for name, content in extra_files.items():
            if not self._has_content(name, content):
                self._write_file(name, partial(Path.write_bytes, data=content))
        self._write_file(WEIGHTS_FILE, lambda path: write_weights(model, path))
        curves = {"loss": state.losses, "solved": state.validations}
        self._write_optional_file(CURVES_FILE, lambda path: write_json(path, curves))
        self.write_plot(state)
        self._write_file(CONFIG_FILE, lambda path: write_json(path, config.model_dump(mode="json")))
        run = Run.open(self.path)
        for code in run.custom_code.values():
            code.mark_trusted()
        self._write_card(run)
        self.checkpoint_path.unlink(missing_ok=True)
        return run

    def _write_card(self, run: Run) -> None:
        """Create the model card, or update only the generated tables of a previous run's card."""
        path = self.path / CARD_FILE
        if path.exists() and CARD_FILE not in self._digests:
            print(f"Kept your {path}, and wrote no model card.", file=sys.stderr)
            return
        card = render_card(run)
        self._digests[CARD_FILE] = []  # no digest: the card is updated in place, never deleted
        self._write_manifest()
        if not (path.exists() and path.read_text(encoding="utf-8-sig") == card):
            write_text(path, card)

    def _write_optional_file(self, name: str, write: Callable[[Path], object]) -> None:
        if self._is_user_file(name):
            print(f"Kept {self.path / name}: training did not write it.", file=sys.stderr)
        else:
            self._write_file(name, write)

    def _write_file(self, name: str, write: Callable[[Path], object]) -> None:
        """Record the digest before the file appears, so that a kill leaves no unlisted file."""
        with write_atomically(self.path / name) as partial_path:
            write(partial_path)
            self._add_digest(name, partial_path)
            self._write_manifest()

    def _delete_own_files(self, keep: Collection[str]) -> None:
        for path in list(self.path.iterdir()):
            if path.name not in keep and self._matches_manifest(path.name):
                path.unlink()

    def _add_digest(self, name: str, content_path: Path) -> None:
        """List the content of `content_path` as a version of `name`, beside the present one."""
        present = [compute_file_digest(self.path / name)] if self._matches_manifest(name) else []
        self._digests[name] = sorted({*present, compute_file_digest(content_path)})

    def _matches_manifest(self, name: str) -> bool:
        path, digests = self.path / name, self._digests.get(name, [])
        return bool(digests) and path.is_file() and compute_file_digest(path) in digests

    def _is_user_file(self, name: str) -> bool:
        return (self.path / name).exists() and not self._matches_manifest(name)

    def _has_content(self, name: str, content: bytes | None) -> bool:
        return (path := self.path / name).is_file() and path.read_bytes() == content

    def _read_manifest(self) -> None:
        try:
            content = (self.path / MANIFEST_FILE).read_bytes()
            self._digests = TypeAdapter(dict[str, list[str]]).validate_json(content)
        except (FileNotFoundError, ValidationError):
            self._digests = {}
        # A plot outlives an unfinished run, which has no config to identify it by.
        has_run = self.checkpoint_path.exists() or (self.path / CONFIG_FILE).exists()
        if has_run and PLOT_FILE not in self._digests and _is_training_plot(self.path / PLOT_FILE):
            self._add_digest(PLOT_FILE, self.path / PLOT_FILE)

    def _write_manifest(self) -> None:
        write_json(self.path / MANIFEST_FILE, self._digests)

    def _open_finished_run(self) -> Run | None:
        with suppress(InputError):
            return Run.open(self.path)
        return None

    def _add_run_to_manifest(self, run: Run, task_files: Collection[str]) -> None:
        """List the files that make up `run`, which may be a download or from release 0.1."""
        names = [CONFIG_FILE, WEIGHTS_FILE]
        if WEIGHTS_FILE not in self._digests:
            self._digests[CARD_FILE] = []  # listed, so that its tables are updated
            names += task_files
            with suppress(OSError, ValueError):
                curves = parse_json((self.path / CURVES_FILE).read_bytes())
                if isinstance(curves, dict) and curves.keys() == {"loss", "solved"}:
                    names.append(CURVES_FILE)
            with suppress(OSError):
                if _LOG_START.match((self.path / LOG_FILE).read_bytes()):
                    names.append(LOG_FILE)
            # Training marks a model's file as trusted by its digest, so an edited one is not.
            with suppress(InputError):
                for role, code in run.custom_code.items():
                    if code.file:
                        code.check_trusted(run.name)
                        names.append(CUSTOM_FILES[role])
        for name in names:
            if (self.path / name).is_file():
                self._add_digest(name, self.path / name)


def _is_training_plot(path: Path) -> bool:
    with suppress(OSError), Image.open(path) as image:
        return image.size == _UNLISTED_PLOT_SIZE and "Matplotlib" in image.info.get("Software", "")
    return False
