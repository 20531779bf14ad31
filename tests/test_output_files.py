"""Atomic writes through symbolic links, and the scratch directories of killed processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from wavesearch.errors import InputError
from wavesearch.files import (
    create_temporary_directory,
    remove_abandoned_files,
    write_atomically,
    write_text,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and signals")

KILLED_WRITER = """
import os, pathlib, signal
from wavesearch.files import create_temporary_directory
with create_temporary_directory() as directory:
    pathlib.Path(directory, "map.npz").write_text("partial")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("exists", [True, False])
def test_write_follows_symbolic_links(tmp_path, exists):
    target, link = tmp_path / "store/blob", tmp_path / "latest.csv"
    target.parent.mkdir()
    if exists:
        target.write_text("old")
    (tmp_path / "previous.csv").symlink_to("store/blob")
    link.symlink_to("previous.csv")
    with write_atomically(link) as partial_path:
        assert (partial_path.parent, partial_path.suffix) == (target.parent.resolve(), ".csv")
        partial_path.write_text("new")
    assert (link.readlink(), target.read_text()) == (Path("previous.csv"), "new")


@pytest.mark.parametrize(
    ("destination", "message"),
    [("a.csv", "loop"), ("missing/b.csv", "create the directory"), ("pipe", "not a regular file")],
)
def test_link_to_an_invalid_target_is_rejected_and_kept(tmp_path, destination, message):
    os.mkfifo(tmp_path / "pipe")
    (link := tmp_path / "a.csv").symlink_to(destination)
    with pytest.raises(InputError, match=message):
        write_text(link, "new")
    assert link.is_symlink()
    assert (tmp_path / "pipe").is_fifo()


def test_scratch_directory_of_a_killed_process_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESEARCH_CACHE", str(tmp_path))
    with create_temporary_directory() as live_directory:
        subprocess.run([sys.executable, "-c", KILLED_WRITER], check=False)
        assert len(list(tmp_path.glob("scratch/*/map.npz"))) == 1
        remove_abandoned_files.cache_clear()  # as in a new process
        create_temporary_directory().cleanup()
        assert list((tmp_path / "scratch").iterdir()) == [Path(live_directory)]
