"""Packaged files, digests, atomic writes and the cache."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import re
import shutil
import tempfile
import time
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Final

import platformdirs

from wavesearch.errors import InputError

FORMAT_VERSION: Final = 1  # of runs, checkpoints, records, bundles, saved maps and districts

# What numpy and zipfile raise on a corrupt .npy, .npz or .zip.
CORRUPT_FILE_ERRORS = (
    EOFError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)

_PACKAGE_DIRECTORY = Path(__file__).parent
_PARTIAL_NAME = re.compile(r"\.(?:(?P<host>\w{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{32}\.partial\b")
_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"
_MAX_PARTIAL_AGE_SECONDS = 24 * 3600


def get_packaged_path(relative_path: str) -> Path:
    """Return a top-level path of the project, such as "runs/frontier", in a wheel or a checkout."""
    in_wheel = _PACKAGE_DIRECTORY / "shipped"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE_DIRECTORY.parents[1]) / relative_path


def expand_user_path(name: str | Path) -> Path:
    """Return `name` with ~ expanded. "~town.png" names no user, so it is returned unchanged."""
    try:
        return Path(name).expanduser()
    except (RuntimeError, ValueError):
        return Path(name)


def strip_absolute_path(name: str) -> str:
    """Return the base name of an absolute path, so that shared files reveal no home directory."""
    path = expand_user_path(name)
    return path.name if path.anchor else name


def check_format_version(version: object, source: object) -> None:
    """Raise InputError unless `version`, as stored in the file `source`, can be read."""
    if version != FORMAT_VERSION:
        raise InputError(
            f"{source} has format {version!r}, and this wavesearch reads format {FORMAT_VERSION}. "
            "Pass a file that wavesearch wrote, or upgrade wavesearch."
        )


def read_text(path: Path) -> str:
    """Return the content of the UTF-8 file at `path`, or raise InputError with the cause."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def compute_digest(*inputs: object) -> str:
    """Return a short hash of JSON-like `inputs`."""
    text = json.dumps(inputs, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _follow_link(path: Path) -> Path:
    return path.resolve() if path.is_symlink() else path


def validate_target(target: Path) -> None:
    """Raise InputError unless a file can be created at `target`, or where it links to."""
    if (target := _follow_link(target)).is_symlink():
        raise InputError(f"Cannot write {target}: it is a loop of symbolic links. Delete it.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: create the directory {target.parent} first.")
    if target.is_dir():
        raise InputError(f"Cannot write {target}: it is a directory. Name a file.")
    if target.exists() and not target.is_file():  # replacing a device or a pipe would destroy it
        raise InputError(f"Cannot write {target}: it is not a regular file. Name another.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {target}: its directory is read-only. Choose another.")


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `target` once it is complete.

    If `target` is a symbolic link, the link stays and the file that it names is replaced.
    """
    validate_target(target)
    # The suffix stays, since libraries select the format by it.
    partial_name, target = _create_partial_name() + target.suffix, _follow_link(target)
    remove_abandoned_files(target.parent.absolute())
    partial = target.with_name(partial_name)
    try:
        yield partial
        with partial.open("rb+") as file:  # or a power failure could keep the name without the data
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, partial)  # a private file stays private
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, partial, str(partial)):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def _create_partial_name() -> str:
    """Return a unique name from which `remove_abandoned_files` can tell the owning process."""
    return f".{_HOST_ID}-{os.getpid()}-{uuid.uuid4().hex}.partial"


@cache
def remove_abandoned_files(directory: Path) -> None:
    """Delete killed writers' temporary files and directories in `directory`, once per process."""
    for path in directory.glob(".*.partial*"):
        if match := _PARTIAL_NAME.match(path.name):
            with suppress(OSError):
                is_stale = time.time() - path.stat().st_mtime > _MAX_PARTIAL_AGE_SECONDS
                if is_stale or (match["host"] == _HOST_ID and _has_exited(int(match["pid"]))):
                    (shutil.rmtree if path.is_dir() else os.unlink)(path)


def _has_exited(pid: int) -> bool:
    if os.name != "posix":  # on Windows, signal 0 would interrupt the process
        return False
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def write_bytes(target: Path, content: bytes) -> None:
    """Write `content` to `target` atomically."""
    with write_atomically(target) as partial:
        partial.write_bytes(content)


def write_text(target: Path, text: str) -> None:
    """Write `text` to `target` atomically, as UTF-8."""
    with write_atomically(target) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(target: Path, value: object) -> None:
    """Write `value` to `target` atomically, as indented JSON."""
    write_text(target, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def get_cache_directory(cache_name: str) -> Path:
    """Return the directory of one cache, created if needed. Its content is safe to delete."""
    root = os.environ.get("WAVESEARCH_CACHE") or platformdirs.user_cache_dir("wavesearch")
    directory = expand_user_path(root) / cache_name
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise InputError(
            f"Cannot write to the cache directory {directory}. "
            "Set WAVESEARCH_CACHE to a writable directory."
        )
    return directory


def create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a temporary directory in the cache, since /tmp is often a small RAM disk.

    If this process is killed, the next one that calls this function deletes the directory.
    """
    parent = get_cache_directory("scratch")
    remove_abandoned_files(parent.absolute())
    return tempfile.TemporaryDirectory(
        prefix=f"{_create_partial_name()}-", dir=parent, ignore_cleanup_errors=True
    )


def get_cached_file(cache_name: str, file_name: str, write: Callable[[Path], object]) -> Path:
    """Return the path of a cache entry. `write(path)` creates it if it is missing or corrupt."""
    target = get_cache_directory(cache_name) / file_name
    checksum_file = target.with_name(f"{file_name}.sha256")
    with suppress(FileNotFoundError):
        if checksum_file.read_bytes() == compute_file_digest(target).encode():
            return target
    with write_atomically(target) as partial:
        write(partial)
    write_text(checksum_file, compute_file_digest(target))
    return target
