import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import wavesearch
from wavesearch.errors import InputError
from wavesearch.files import get_cached_file, write_atomically, write_text
from wavesearch.sources import compute_source_digest, list_module_sources, list_network_sources

KERNEL_SOURCE = """
from wavesearch.jit import compile_kernel
from wavesearch.helper import get_offset
from wavesearch.limits import LIMIT

@compile_kernel
def get_limit():
    return LIMIT + get_offset()
"""
HELPER_SOURCE = """
from wavesearch.jit import compile_kernel
from wavesearch.inner import get_inner_offset

@compile_kernel
def get_offset():
    return get_inner_offset()
"""
INNER_SOURCE = """
from wavesearch import offsets
from wavesearch.jit import compile_helper

@compile_helper
def get_inner_offset():
    return offsets.OFFSET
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

    (package / "helper.py").write_text(HELPER_SOURCE)
    (package / "inner.py").write_text(INNER_SOURCE)
    for limit, offset in ((1, 0), (20, 0), (20, 2)):
        (package / "limits.py").write_text(f"LIMIT = {limit}")
        (package / "offsets.py").write_text(f"OFFSET = {offset}")
        assert run_kernel() == limit + offset
    compiled_paths = set(cache_directory.rglob("*.nbc"))
    (package / "limits.py").write_text("LIMIT = 20\nUNUSED = 1")
    assert (run_kernel(), set(cache_directory.rglob("*.nbc"))) == (22, compiled_paths)
    for pattern in ("*.nbc", "*.nbi"):
        paths = list(cache_directory.rglob(pattern))
        assert paths
        for path in paths:
            os.truncate(path, path.stat().st_size // 2)
        assert run_kernel() == 22


def test_source_digest_covers_every_import_that_computes():
    graph = grimp.build_graph("wavesearch", exclude_type_checking_imports=True, cache_dir=None)
    # These report, draw, score or select a device, and compute no cached result.
    for name in ("errors", "hardware", "jit", "panels", "registry", "sources", "streams"):
        graph.remove_module(f"wavesearch.{name}")
    for name in ("evaluation", "render"):
        for module_name in graph.find_descendants(f"wavesearch.{name}"):
            graph.remove_module(module_name)
    graph.remove_module("wavesearch.networks.dataset")  # it finds the networks in the registry
    for package in ("maps", "routes", "networks", "baselines", "walkers"):
        for module_name in graph.find_descendants(f"wavesearch.{package}"):
            own_name = "wavesearch.maps" if package == "maps" else module_name
            sources = set(list_module_sources(own_name))
            for imported_name in graph.find_upstream_modules(module_name):
                path = Path(wavesearch.__file__).parents[1].joinpath(*imported_name.split("."))
                assert path.is_dir() or path.with_suffix(".py") in sources, (module_name, path)


def test_source_digest_leaves_out_higher_layers_and_other_networks():
    def list_directory_names(module_name):
        return {path.parent.name for path in list_module_sources(module_name)}

    assert list_directory_names("wavesearch.maps") == {"wavesearch", "maps", "osm"}
    assert not {"dense", "cli"} & list_directory_names("wavesearch.networks.published.data")


@pytest.mark.parametrize("network", ["frontier", "dense", "latent", "published"])
def test_network_sources_cover_the_imports_of_model_and_planner_but_not_training(network):
    graph = grimp.build_graph("wavesearch", cache_dir=None)
    model, planner = (f"wavesearch.networks.{network}.{name}" for name in ("model", "planner"))
    expected = {model, planner, *graph.find_modules_directly_imported_by(model)}
    for name in graph.find_children("wavesearch") - {"wavesearch.networks"}:
        graph.squash_module(name)
        graph.remove_module(name)
    expected |= graph.find_upstream_modules(model) | graph.find_upstream_modules(planner)
    source_root = Path(wavesearch.__file__).parents[1]
    names = {
        ".".join(path.relative_to(source_root).with_suffix("").parts)
        for path in list_network_sources(model)
    }
    assert expected - {"wavesearch.networks", f"wavesearch.networks.{network}"} <= names
    assert not {f"wavesearch.networks.{network}.task", "wavesearch.maps.load"} & names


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
