"""Behaviour that depends on the machine: telemetry, console encodings, core counts, TOML paths."""

import importlib.metadata
import os
import subprocess
import sys
from unittest.mock import Mock, mock_open

import pytest

from wavesearch.config import read_toml
from wavesearch.errors import InputError
from wavesearch.hardware import get_core_count

COMMAND = [sys.executable, "-c", "from wavesearch.cli import main; main()"]


def test_route_writes_nothing_to_home_directory(tmp_path):
    (home := tmp_path / "home").mkdir()
    (tmp_path / "a.map").write_text("type octile\nheight 1\nwidth 3\nmap\n...\n")
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
    command = [*COMMAND, "route", "a.map", "--from", "0,0", "--to", "0,2"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_eval_prints_to_cp1252_console():
    arguments = ["eval", "exact", "--district", "division", "--n", "2"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"2/2" in subprocess.check_output([*COMMAND, *arguments], env=environment).replace(
        b" ", b""
    )


def test_version_option(wavesearch):
    expected = f"wavesearch {importlib.metadata.version('wavesearch')}\n"
    assert wavesearch("--version")[:2] == (0, expected)


def test_unexpected_error_has_its_own_exit_code(wavesearch, monkeypatch):
    monkeypatch.setattr("wavesearch.planners.load_planner", lambda *_, **__: 1 / 0)
    exit_code, _, stderr = wavesearch("route a.map --from 0,0 --to 0,2")
    assert (exit_code, "ZeroDivisionError" in stderr) == (3, True)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate",
        "MPS backend out of memory",
        "DefaultCPUAllocator: can't allocate memory",
    ],
)
def test_failed_allocation_is_not_reported_as_bug(wavesearch, monkeypatch, message):
    monkeypatch.setattr("wavesearch.planners.load_planner", Mock(side_effect=RuntimeError(message)))
    exit_code, _, stderr = wavesearch("route a.map --from 0,0 --to 0,2")
    assert (exit_code, "needs more memory" in stderr, message in stderr) == (2, True, True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
def test_core_count_follows_container_quota(monkeypatch):
    get_core_count()  # imports joblib before `open` is replaced
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os.path, "exists", lambda path: path == "/sys/fs/cgroup/cpu.max")
    monkeypatch.setattr("builtins.open", mock_open(read_data="250000 100000"))
    assert get_core_count.__wrapped__() == 3


@pytest.mark.parametrize(
    "value", [r'"C:\Users\me\a.osm"', r'"maps\town.osm"', r'["helsinki", "..\new.toml"]']
)
def test_windows_path_in_toml_names_backslashes(tmp_path, value):
    (path := tmp_path / "a.toml").write_text(f"source = {value}\n")
    with pytest.raises(InputError, match="backslashes"):
        read_toml(path)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (r"'C:\maps\town.osm'", r"C:\maps\town.osm"),
        (r'"C:\\maps\\town.osm"', r"C:\maps\town.osm"),
        (r'"t\u00f6\u00f6l\u00f6.osm"', "töölö.osm"),
        (r'"a.osm"  # was "maps\a.osm"', "a.osm"),
    ],
)
def test_valid_backslashes_in_toml_are_read(tmp_path, value, expected):
    (path := tmp_path / "a.toml").write_text(f"source = {value}\n")
    assert read_toml(path) == {"source": expected}
