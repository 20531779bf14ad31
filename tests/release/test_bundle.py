import errno
import gzip
import io
import json
import shutil
import socket
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from wavesearch.errors import InputError
from wavesearch.evaluation.statistics import SuccessRate
from wavesearch.files import compute_file_digest, get_packaged_path
from wavesearch.maps.mazes import generate_maze
from wavesearch.release import archive
from wavesearch.release.archive import extract_archive, read_archive, write_archive
from wavesearch.release.bundle import write_bundle
from wavesearch.runs.run import Run

IGNORE_RESULTS = shutil.ignore_patterns("results")


@pytest.fixture(scope="module")
def bundle_path(evaluated_run, tmp_path_factory):
    write_bundle(Run.open(evaluated_run), path := tmp_path_factory.mktemp("bundle") / "b.tar.gz")
    return path


def update_json(files, name, **changes):
    return files | {name: json.dumps(json.loads(files[name]) | changes).encode()}


def list_records(files):
    return [name for name in files if name.startswith("run/results/")]


def test_maze_model_is_evaluated_and_bundled_on_its_default_district(wavesearch):
    shutil.copytree(get_packaged_path("runs/unet-mazes"), "trials/mine", ignore=IGNORE_RESULTS)
    exit_code, _, stderr = wavesearch("bundle trials/mine")
    assert (exit_code, "wavesearch eval trials/mine --save" in stderr) == (2, True)
    assert wavesearch("eval trials/mine --save --n 3 --engine torch")[0] == 0
    assert wavesearch("bundle trials/mine")[0] == 0
    exit_code, stdout, _ = wavesearch("reproduce mine.tar.gz")
    assert (exit_code, "division mazes" in stdout) == (0, True)


def test_bundle_is_deterministic_with_empty_cache(
    wavesearch, evaluated_run, bundle_path, tmp_path, monkeypatch
):
    monkeypatch.setenv("WAVESEARCH_CACHE", str(tmp_path / "empty"))
    shutil.copytree(evaluated_run, "mine", copy_function=shutil.copyfile)
    assert wavesearch("bundle mine")[0] == 0
    assert compute_file_digest(tmp_path / "mine.tar.gz") == compute_file_digest(bundle_path)
    files = read_archive(bundle_path)
    assert b"MIT License" in files["LICENSE"]
    assert "OpenStreetMap" in json.loads(files["bundle.json"])["credits"][0]


@pytest.fixture
def map_path(wavesearch, evaluated_run, tmp_path):
    """A map outside the working directory, on which the run `mine` has a third record."""
    (path := tmp_path / "maps/town.npy").parent.mkdir()
    np.save(path, generate_maze("rooms", 90, 90, corridor=6, wall=3, rng=np.random.default_rng(0)))
    shutil.copytree(evaluated_run, "mine")
    assert wavesearch(f"eval mine --district {path} --window 64 --n 5 --save")[0] == 0
    assert not any(
        str(tmp_path).encode() in data
        for data in map(Path.read_bytes, tmp_path.glob("mine/results/*"))
    )
    return path


@pytest.mark.usefixtures("map_path")
def test_set_without_its_map_is_skipped_and_listed(wavesearch):
    exit_code, stdout, stderr = wavesearch("bundle mine --json")
    summary = json.loads(stdout)
    assert (exit_code, len(summary["sets"]), len(summary["skipped"])) == (0, 2, 1)
    assert ("town.npy" in stderr, "--maps" in stderr, "UTF-8" in stderr) == (True, True, False)
    exit_code, _, stderr = wavesearch("bundle mine --only helsinki --only town --out b.tar.gz")
    assert (exit_code, "town.npy" in stderr, Path("b.tar.gz").exists()) == (2, True, False)


def test_missing_scenario_file_is_reported_as_missing(wavesearch, evaluated_run):
    path = next(shutil.copytree(evaluated_run, Path("mine")).glob("results/*"))
    data = json.loads(path.read_bytes())
    data["set"]["choice"] |= {"district": "gone.map.scen", "pairs": "thirds"}
    path.write_text(json.dumps(data))
    exit_code, _, stderr = wavesearch("bundle mine")
    assert (exit_code, "There is no file gone.map.scen." in stderr) == (0, True)


def test_bundle_reproduces_without_source_map_or_network(wavesearch, map_path, monkeypatch):
    Path("maps/older").mkdir()
    np.save("maps/older/town.npy", np.load(map_path).T)  # has the same name, and is tried first
    Path("maps/helsinki").mkdir()
    assert wavesearch("bundle mine --maps maps --only helsinki")[0] == 0
    assert wavesearch("bundle mine --maps maps --only town")[0] == 0
    shutil.rmtree("maps")
    shutil.rmtree("mine")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))
    exit_code, stdout, _ = wavesearch("reproduce mine.tar.gz --n 3 --json")
    (result,) = json.loads(stdout)["sets"]
    assert (exit_code, result["recorded"]["solved"], result["reproduced"]["solved"]) == (0, 3, 3)


def test_full_disk_names_bundle_and_preserves_existing_file(wavesearch, evaluated_run, monkeypatch):
    Path("b.tar.gz").write_bytes(b"old")
    write_bytes = Path.write_bytes

    def fail_on_archive(path, content):
        if path.suffix == ".gz":
            write_bytes(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_on_archive)
    exit_code, _, stderr = wavesearch(f"bundle {evaluated_run} --out b.tar.gz")
    assert (exit_code, "No space left" in stderr, "b.tar.gz" in stderr) == (2, True, True)
    assert [path.read_bytes() for path in Path().iterdir()] == [b"old"]


def test_reproduce_runs_every_set(wavesearch, bundle_path):
    exit_code, stdout, _ = wavesearch(f"reproduce {bundle_path}")
    assert (exit_code, stdout.count("6 / 6"), "no_route" in stdout) == (0, 4, True)


def test_reproduce_fails_when_weights_are_modified(wavesearch, bundle_path):
    files = read_archive(bundle_path)
    weights = safetensors.numpy.load(files["run/model.safetensors"])
    weights["state_token.mlp.2.bias"][3] = 1e3  # the first pass predicts DONE
    files["run/model.safetensors"] = safetensors.numpy.save(weights)
    write_archive(files, Path("b.tar.gz"))
    assert "made with other weights" in wavesearch("reproduce b.tar.gz")[2]
    (weights_path := Path("weights")).write_bytes(files["run/model.safetensors"])
    for name in list_records(files):
        files = update_json(files, name, weights_digest=compute_file_digest(weights_path))
    write_archive(files, Path("b.tar.gz"))
    exit_code, stdout, _ = wavesearch("reproduce b.tar.gz")
    assert (exit_code, "NOT reproduced" in stdout, "0 / 6" in stdout) == (1, True, True)


def test_reproduce_rejects_total_that_contradicts_outcomes(wavesearch, bundle_path):
    files = read_archive(bundle_path)
    files = update_json(files, list_records(files)[0], solved=SuccessRate(5, 6).to_json())
    write_archive(files, Path("b.tar.gz"))
    assert "the total in 'solved' does not match" in wavesearch("reproduce b.tar.gz")[2]


def test_reproduce_rejects_later_format(wavesearch, bundle_path):
    write_archive(update_json(read_archive(bundle_path), "bundle.json", format=2), Path("b.tar.gz"))
    assert "upgrade wavesearch" in wavesearch("reproduce b.tar.gz")[2]


def test_corrupt_or_truncated_bundle_error_names_member(wavesearch, bundle_path):
    tar_bytes = gzip.decompress(bundle_path.read_bytes())
    with tarfile.open(fileobj=io.BytesIO(tar_bytes)) as tar_file:
        offset = tar_file.getmember("run/model.safetensors").offset_data + 9000
    modified = bytearray(tar_bytes)
    modified[offset] ^= 1
    for content in (gzip.compress(modified, 1), gzip.compress(tar_bytes[:offset], 1)[:-20]):
        Path("b.tar.gz").write_bytes(content)
        exit_code, _, stderr = wavesearch("reproduce b.tar.gz")
        assert (exit_code, "run/model.safetensors fails its checksum" in stderr) == (2, True)


@pytest.mark.parametrize("content", [b"", b"not a bundle", gzip.compress(bytes(10240), mtime=0)])
def test_reproduce_rejects_other_file_type(wavesearch, content):
    Path("b.tar.gz").write_bytes(content)
    exit_code, _, stderr = wavesearch("reproduce b.tar.gz")
    assert (exit_code, "b.tar.gz" in stderr) == (2, True)


@pytest.mark.parametrize(
    ("name", "member_type"),
    [
        ("../outside", tarfile.REGTYPE),
        ("run/../../outside", tarfile.REGTYPE),
        ("ROOT/outside", tarfile.REGTYPE),
        ("run\\..\\..\\outside", tarfile.REGTYPE),
        ("link", tarfile.SYMTYPE),
        ("link", tarfile.LNKTYPE),
        ("pipe", tarfile.FIFOTYPE),
    ],
)
def test_unsafe_member_is_rejected_before_any_file_is_written(tmp_path, name, member_type):
    write_archive({"first": b"1"}, tmp_path / "valid.tar.gz")
    with (
        tarfile.open(tmp_path / "valid.tar.gz") as valid,
        tarfile.open(tmp_path / "b.tar.gz", "w:gz") as invalid,
    ):
        for member in valid:
            invalid.addfile(member, valid.extractfile(member))
        member = tarfile.TarInfo(name.replace("ROOT", str(tmp_path)))
        member.type, member.linkname = member_type, "first"
        invalid.addfile(member, io.BytesIO())
    with pytest.raises(InputError, match="not a regular file inside"):
        extract_archive(tmp_path / "b.tar.gz", tmp_path / "extracted")
    assert {path.name for path in tmp_path.iterdir()} == {"valid.tar.gz", "b.tar.gz"}


def test_oversized_member_is_rejected_from_its_header(tmp_path):
    member = tarfile.TarInfo(archive.CHECKSUMS_FILE)
    member.size = archive.MAX_BYTES + 1
    (tmp_path / "b.tar.gz").write_bytes(gzip.compress(member.tobuf()))
    with pytest.raises(InputError, match="limit of 2 GB"):
        read_archive(tmp_path / "b.tar.gz")


def test_reproduce_flags_set_that_overlaps_training_region(wavesearch, evaluated_run):
    shutil.copytree(evaluated_run, "mine", ignore=IGNORE_RESULTS)
    wavesearch("eval mine --district helsinki --split train --window 64 --n 2 --save")
    wavesearch("bundle mine")
    assert "(overlaps the training region)" in wavesearch("reproduce mine.tar.gz")[1]


def test_published_run_reproduces_on_recorded_window(wavesearch):
    shutil.copytree(get_packaged_path("runs/published-small"), "sjö", ignore=IGNORE_RESULTS)
    wavesearch("eval sjö --district helsinki --split val --window 64 --n 2 --mode both --save")
    assert wavesearch("bundle sjö")[0] == 0
    exit_code, stdout, _ = wavesearch("reproduce sjö.tar.gz --json")
    (result,) = json.loads(stdout)["sets"]
    assert (exit_code, result["rule"], result["rules_version"]) == (0, "tidy", 2)


def test_planner_without_run_is_not_suggested_for_itself(wavesearch):
    exit_code, _, stderr = wavesearch("bundle exact")
    assert (exit_code, stderr.count("exact")) == (2, 1)


def test_archive_accepts_non_ascii_name_with_leading_dash(tmp_path):
    write_archive(files := {"run/results/-Malmö-東-32-m.json": b"{}"}, tmp_path / "b.tar.gz")
    assert read_archive(tmp_path / "b.tar.gz") == files


def test_save_pads_rejects_directory_before_any_rollout(wavesearch):
    exit_code, stdout, stderr = wavesearch("eval published-small --window 64 --n 1 --save-pads .")
    assert (exit_code, stdout, "it is a directory" in stderr) == (2, "", True)
