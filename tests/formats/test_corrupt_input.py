"""Corrupt or mistyped input is rejected, and is never read as something else."""

import io
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wavesearch as ws
from wavesearch.comparison.results import Comparison
from wavesearch.errors import InputError
from wavesearch.maps.geotiff import write_geotiff
from wavesearch.maps.movingai import read_mask, read_scenarios
from wavesearch.maps.store import read_map, save_map
from wavesearch.release.archive import read_archive, write_archive
from wavesearch.release.bundle import reproduce_bundle
from wavesearch.routes.district import load_district
from wavesearch.routing.endpoints import parse_endpoint
from wavesearch.routing.pair_table import PairTable
from wavesearch.runs.card import format_results_block
from wavesearch.runs.run import Run
from wavesearch.training.checkpoint import read_checkpoint
from wavesearch.training.recipe import read_recipe

V1 = Path(__file__).parent / "v1"
DEEP_NESTING = "[" * 1_000_000


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def grid_map():
    return read_map(V1 / "town-built/ground.npz").window(20, 20, 16, 16)


def replace_bytes(path, old, new):
    content = Path(path).read_bytes()
    assert old in content
    Path(path).write_bytes(content.replace(old, new, 1))


def iterate_bit_flips(path):
    """For each byte, rewrite the file with one bit of it flipped, and yield."""
    original = path.read_bytes()
    for index in range(len(original)):
        path.write_bytes(
            original[:index] + bytes([original[index] ^ 1 << index % 8]) + original[index + 1 :]
        )
        yield


@pytest.mark.parametrize("name", ["a.png", "a.npz"])
def test_flipped_bit_never_gives_different_map(name):
    blocked, rejected_count = np.eye(9, dtype=bool), 0
    Image.fromarray(~blocked).save("a.png")
    save_map(ws.Map.from_mask(blocked), "a.npz")
    for _ in iterate_bit_flips(Path(name)):
        try:
            assert np.array_equal(ws.load_map(name).blocked, blocked)
        except InputError:
            rejected_count += 1
    assert rejected_count


def test_corrupt_npy_header_is_rejected():
    np.save("a.npy", np.eye(3))
    replace_bytes("a.npy", b"}", b"(")
    with pytest.raises(InputError, match="save it again"):
        ws.load_map("a.npy")


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("price", np.full((16, 16), -1), "prices"),
        ("price", np.full((16, 16), np.nan), "prices"),
        ("covered", np.ones((16, 16)), "true and false"),
        ("classes", {"surface": np.full((16, 16), 4, np.uint8)}, "unknown classes"),
        ("cell_m", -1, "cell_m"),
        ("credit", None, "credit"),
    ],
)
def test_saved_map_with_invalid_values_is_rejected(grid_map, field, value, message):
    save_map(replace(grid_map, **{field: value}), "a.npz")
    with pytest.raises(InputError, match=message):
        ws.load_map("a.npz")


def test_saved_map_outside_utm_zones_is_rejected(grid_map):
    save_map(replace(grid_map, georeference=replace(grid_map.georeference, epsg=32661)), "a.npz")
    with pytest.raises(InputError, match="UTM zone"):
        ws.load_map("a.npz")


def test_oversized_saved_map_is_rejected_from_its_header():
    header = {"descr": "|b1", "fortran_order": False, "shape": (20_000, 10_001)}
    with zipfile.ZipFile("a.npz", "w") as archive, archive.open("blocked.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match="size limit"):
        ws.load_map("a.npz")


def test_geotiff_with_decibels_as_classes_is_rejected(grid_map):
    write_geotiff(replace(grid_map, classes={"noise": np.full(grid_map.shape, 65)}), "a.tif")
    with pytest.raises(InputError, match="classes from 0 to 6"):
        ws.load_map("a.tif")


@pytest.mark.parametrize(("tags", "role"), [({"a": "\0"}, ""), ({"\0": "a"}, ""), ({}, "\0")])
def test_nul_in_overpass_response_is_rejected(tags, role):
    members = [{"type": "way", "ref": 1, "role": role}]
    response = {"elements": [{"type": "relation", "id": 1, "members": members, "tags": tags}]}
    Path("a.json").write_text(json.dumps(response))
    with pytest.raises(InputError, match="not plain text"):
        ws.load_map("a.json")


def test_overpass_member_without_type_is_rejected():
    members = [{"type": "", "ref": 1, "role": ""}]
    response = {"elements": [{"type": "relation", "id": 1, "members": members}]}
    Path("a.json").write_text(json.dumps(response))
    with pytest.raises(InputError, match="not Overpass data"):
        ws.load_map("a.json")


@pytest.mark.parametrize("length", ["nan", "inf", "-3"])
def test_scenario_with_invalid_length_is_rejected(length):
    Path("a.scen").write_text(f"version 1\n0 a.map 4 3 0 0 3 0 {length}\n")
    with pytest.raises(InputError, match="Line 2"):
        read_scenarios("a.scen")


def test_movingai_height_with_too_many_digits_is_rejected():
    Path("a.map").write_text(f"type octile height {'9' * 5000} width 1 map\n.")
    with pytest.raises(InputError, match="not a Moving AI map"):
        read_mask("a.map")


@pytest.mark.parametrize("text", ["7.5E, 43.5", "7.5, 43.5N"])
def test_one_compass_letter_identifies_latitude(text):
    assert parse_endpoint(text) == (43.5, 7.5)


@pytest.mark.parametrize(
    "text", ["43N 7N", "43E 7W", "43°73'N 7°42'E", "43°7'345\"N 7E", "9" * 400 + ",1"], ids=len
)
def test_parse_endpoint_rejects_invalid_coordinates(text):
    with pytest.raises(InputError):
        parse_endpoint(text)


def test_unclosed_quote_does_not_span_rows():
    rows = ["from;to;name", '0,0;1,1;"a', *["0,0;1,1;b"] * 300, '0,0;1,1;c"']
    Path("a.csv").write_text("\n".join(rows))
    assert len(PairTable.read(Path("a.csv"), in_cells=True).rows) == 302


def test_model_larger_than_memory_is_reported(wavesearch):
    exit_code, _, stderr = wavesearch(f"train walkers/local --set size.width={2**48}")
    assert (exit_code, "more memory" in stderr) == (2, True)


def test_name_with_leading_tilde_is_file_name():
    np.save("~no-such-user.npy", np.eye(3))
    assert load_district("~no-such-user.npy").ground.shape == (3, 3)
    with pytest.raises(InputError, match="no run"):
        ws.load_planner("~no-such-user")


@pytest.mark.parametrize(
    "override",
    ["steps=true", f"steps={'9' * 5000}", f"steps={DEEP_NESTING}", "validations=1000000000000"],
    ids=len,
)
def test_override_with_invalid_number_is_rejected(override):
    with pytest.raises(InputError, match=override.partition("=")[0]):
        read_recipe("frontier", [override])


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.toml", lambda: load_district("a.toml")),
        ("district.json", lambda: load_district(".")),
        ("config.json", lambda: Run.open(Path())),
        ("a.jsonl", lambda: ws.load_planner("answers:a.jsonl")),
    ],
)
def test_deep_nesting_is_rejected(name, read):
    Path(name).write_text("a = " * name.endswith("toml") + DEEP_NESTING)
    with pytest.raises(InputError, match=name):
        read()


def test_built_district_with_other_map_is_rejected(grid_map):
    shutil.copytree(V1 / "town-built", "built")
    save_map(grid_map, "built/ground.npz")
    with pytest.raises(InputError, match="different maps"):
        load_district("built")


@pytest.mark.parametrize("key", [b'"depth": 1', b'"hidden": 4'])
def test_config_with_oversized_model_is_rejected(key):
    run = shutil.copytree(V1 / "run", Path("run"))
    replace_bytes(run / "config.json", key, key + b"0" * 30)
    with pytest.raises(InputError, match="less than or equal"):
        ws.load_planner(run, engine="torch")


def test_record_with_nan_interval_is_rejected():
    run = Run.open(shutil.copytree(V1 / "run", Path("run")))
    replace_bytes(*run.directory.glob("results/*"), b'"interval":[0.0', b'"interval":[NaN')
    with pytest.raises(InputError, match=r"solved\.interval"):
        format_results_block(run)


@pytest.mark.parametrize(("column", "value"), [(0, 340), (1, -1), (4, 48), (7, -1)])
def test_bundled_route_outside_its_map_is_rejected(column, value):
    files = read_archive(V1 / "bundle.tar.gz")
    (name,) = (name for name in files if name.endswith(".csv"))
    routes = np.loadtxt(io.BytesIO(files[name]), int, delimiter=",", skiprows=1)
    routes[0, column] = value
    np.savetxt(text := io.BytesIO(), routes, "%d", ",", header="routes")
    write_archive(files | {name: text.getvalue()}, Path("b.tar.gz"))
    with pytest.raises(InputError, match="leaves its map"):
        next(reproduce_bundle(Path("b.tar.gz")))


def test_checkpoint_with_changed_bytes_is_rejected():
    path = Path(shutil.copy(V1 / "unfinished/checkpoint.pt", "."))
    with zipfile.ZipFile(path) as archive:
        (weights,) = (
            archive.read(member) for member in archive.infolist() if member.file_size == 14
        )
    replace_bytes(path, weights, bytes(14))
    with pytest.raises(InputError, match="corrupt"):
        read_checkpoint(path)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda entry: entry["report"].pop("hardware"),
        lambda entry: entry["report"].update(mode=7),
        lambda entry: entry["report"]["records"].update(teacher_m=[]),
        lambda entry: entry.update(tiles=dict.fromkeys(entry["tiles"], "AAAA")),
    ],
)
def test_edited_comparison_is_rejected(corrupt):
    record = json.loads((V1 / "comparison/comparison.json").read_bytes())
    corrupt(record["entries"][0])
    Path("comparison.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="is not a record"):
        Comparison.read(Path("comparison.json"))
