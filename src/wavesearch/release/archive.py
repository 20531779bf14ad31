"""A deterministic .tar.gz of regular files and their checksums."""

from __future__ import annotations

import gzip
import hashlib
import io
import re
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from wavesearch.errors import InputError
from wavesearch.files import write_bytes

CHECKSUMS_FILE = "SHA256SUMS"  # the first member, in the format that `sha256sum --check` reads
MAX_BYTES = 2 * 2**30  # of all members, unpacked
MAX_FILE_COUNT = 10_000
# No path component begins or ends with a dot, and there is no root, drive or backslash.
_PATH_COMPONENT = r"[\w-]([\w.-]{0,200}\w)?"
_SAFE_NAME = re.compile(rf"{_PATH_COMPONENT}(/{_PATH_COMPONENT}){{0,4}}")
_CORRUPTION_HINT = "Download or copy the bundle again."


def write_archive(files: Mapping[str, bytes], target: Path) -> None:
    """Write `files`, by relative POSIX path, to `target`. The same files give the same bytes."""
    checksums = "".join(f"{_compute_checksum(files[name])}  {name}\n" for name in sorted(files))
    members = {CHECKSUMS_FILE: checksums.encode()} | dict(sorted(files.items()))
    _validate_size(sum(map(len, members.values())), len(members), target)
    if unsafe_names := [name for name in members if not _SAFE_NAME.fullmatch(name)]:
        raise InputError(
            f"Cannot bundle {unsafe_names[0]!r}. Rename it with letters, digits and dashes."
        )
    buffer = io.BytesIO()  # tarfile would hide a full disk behind errors of its own
    with (
        gzip.GzipFile("", "wb", fileobj=buffer, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    write_bytes(target, buffer.getvalue())


def extract_archive(path: Path, directory: Path) -> None:
    """Write the files of the archive `path` to `directory`, once all of them are verified."""
    for name, content in read_archive(path).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(directory / name, content)


def read_archive(path: Path) -> dict[str, bytes]:
    """Return the files of the archive `path` by name; raise InputError if a checksum fails."""
    members = _iterate_members(path)
    name, checksums = next(members, ("", b""))
    if name != CHECKSUMS_FILE:
        raise InputError(f"{path} does not begin with {CHECKSUMS_FILE}. Name a wavesearch bundle.")
    expected = {line[66:]: line[:64] for line in checksums.decode(errors="replace").splitlines()}
    files: dict[str, bytes] = {}
    for name, content in members:
        if expected.pop(name, None) != _compute_checksum(content):
            raise InputError(f"In {path}, {name} fails its checksum. {_CORRUPTION_HINT}")
        files[name] = content
    if expected:
        raise InputError(f"In {path}, {min(expected)} is missing. {_CORRUPTION_HINT}")
    return files


def _iterate_members(path: Path) -> Iterator[tuple[str, bytes]]:
    name, total_bytes = None, 0
    with path.open("rb") as file:
        try:
            with tarfile.open(fileobj=file, mode="r:gz") as archive:
                for file_count, member in enumerate(archive, 1):
                    name, total_bytes = member.name, total_bytes + member.size
                    if not (member.isfile() and _SAFE_NAME.fullmatch(name)):
                        raise InputError(
                            f"In {path}, {name!r} is not a regular file inside the bundle. "
                            "Use a bundle as `wavesearch bundle` wrote it."
                        )
                    _validate_size(total_bytes, file_count, path)
                    content = archive.extractfile(member)
                    assert content is not None
                    yield name, content.read()
        except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            problem = f"{name} fails its checksum" if name else "it is not a complete .tar.gz"
            raise InputError(
                f"{path} is truncated or corrupt: {problem}. {_CORRUPTION_HINT}"
            ) from error


def _validate_size(total_bytes: int, file_count: int, path: Path) -> None:
    if total_bytes > MAX_BYTES or file_count > MAX_FILE_COUNT:
        raise InputError(
            f"{path} exceeds a bundle's limit of {MAX_BYTES // 2**30} GB unpacked, or "
            f"{MAX_FILE_COUNT:,} files. Bundle fewer sets, with --only."
        )


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
