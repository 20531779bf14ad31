import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wavesearch
from wavesearch.errors import InputError
from wavesearch.files import (
    compute_source_digest,
    get_cached_file,
    write_atomically,
    write_text,
)

KERNEL_SOURCE = """
from wavesearch.jit import compile_kernel
from wavesearch.limits import (
    LIMIT,
)

@compile_kernel
def get_limit():
    return LIMIT
"""
KILLED_WRITER = """
import os, pathlib
from wavesearch.files import write_atomically
with write_atomically(pathlib.Path("a.txt")) as partial:
    partial.write_text("incomplete")
    os._exit(9)
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESEARCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_kernel_cache_follows_imported_source_and_recovers_from_truncation(
    tmp_path, cache_directory
):
    package = tmp_path / "wavesearch"
    shutil.copytree(Path(wavesearch.__file__).parent, package)
    (package / "kernel.py").write_text(KERNEL_SOURCE)

    def run_kernel():
        program = "from wavesearch.kernel import get_limit; print(get_limit())"
        return int(subprocess.check_output([sys.executable, "-Bc", program], cwd=tmp_path))

    for value in (1, 22):
        (package / "limits.py").write_text(f"LIMIT = {value}")
        assert run_kernel() == value
    for pattern in ("*.nbc", "*.nbi"):
        paths = list(cache_directory.rglob(pattern))
        assert paths
        for path in paths:
            os.truncate(path, path.stat().st_size // 2)
        assert run_kernel() == 22


def test_source_digest_of_missing_module_raises():
    with pytest.raises(ModuleNotFoundError):
        compute_source_digest("wavesearch.renamed")


@pytest.mark.parametrize("content", ["", "comp", "complEte"])
def test_corrupt_cache_entry_is_rebuilt_once(cache_directory, content):
    writes = []

    def get_entry():
        return get_cached_file(
            "test", "a.txt", lambda path: writes.append(path.write_text("complete"))
        )

    get_entry().write_text(content)
    assert [get_entry().read_text(), get_entry().read_text()] == ["complete"] * 2
    assert len(writes) == 2


def test_unwritable_cache_names_environment_variable(cache_directory):
    cache_directory.touch()
    with pytest.raises(InputError, match="WAVESEARCH_CACHE"):
        get_cached_file("test", "a.txt", Path.touch)


def test_full_disk_names_target_and_keeps_old_content(tmp_path):
    write_text(target := tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match=r"No space.*a\.txt"), write_atomically(target):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_replaced_file_keeps_its_permissions(tmp_path):
    (target := tmp_path / "a.txt").touch(mode=0o600)
    write_text(target, "new")
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.name != "posix", reason="elsewhere, partial files are removed by age")
def test_next_writer_removes_only_partial_files_of_killed_writers(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER], cwd=tmp_path)
    assert len(list(tmp_path.glob(".*.partial.txt"))) == 1
    (tmp_path / ".notes.partial.txt").touch()
    other_writer = "from wavesearch.files import *; write_text(Path('c.txt'), '')"
    with write_atomically(tmp_path / "b.txt") as partial:
        partial.touch()
        subprocess.run([sys.executable, "-c", other_writer], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        ".notes.partial.txt",
        "b.txt",
        "c.txt",
    ]
