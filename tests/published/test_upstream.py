"""The author's files are not in the repository, so these tests write files in their formats."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import wavesearch as ws
from wavesearch.errors import InputError, RunError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.files import get_packaged_path
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.model import WaveTransformer
from wavesearch.upstream.checkpoints import find_checkpoint, read_checkpoint
from wavesearch.upstream.modes import create_overrides
from wavesearch.upstream.route_stores import load_store_routes

RUN_ID = "c5_r5_wave_nat3_tok01_ownp50_from48k_L4_16k_g128_store100k"
CHECKPOINT = Path("runs/checkpoints/c5_wave_search_256m.pt")
MODEL_CONFIG = {
    "in_chans": 17,
    "img_size": 256,
    "patch_size": 16,
    "grid_out_size": 128,
    "n_embd": 384,
    "n_head": 6,
    "enc_n_layer": 4,
    "rel_pos_max_offset": 7,
    "n_cond_emb": 38,
    "n_token_classes": 41,
}
NARROW = {"n_embd": 8, "n_head": 1, "enc_n_layer": 1}
DE_PIJP = Path("data/amsterdam/de_pijp/crops/v4")
ZUID_CENTRUM = Path("data/amsterdam/zuid_centrum/crops/v4ns")


def write_checkpoint(path, tensors, **config):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"model_state_dict": tensors, "model_config": MODEL_CONFIG | config}, path)
    return path


def write_store(crops, store="c4_256_val", window=256, lengths_m=(125.0, 125.0)):
    """Write routes that lead 90 m east from (x 10, y 20). Their stored 125 m give four fronts.

    The window's origin is (x 40, y 6). A route of infinite length has an empty path.
    """
    (crops / store).mkdir(parents=True)
    surface = np.ones((window + 30, window + 50), np.uint8)
    surface[60:70, 100:140] = surface[:6, 200:] = 3
    labels = {"noise7": surface * 2, "surface": surface, "estab": surface - 1}
    np.savez(crops / "district_labels_1m.npz", **labels)
    if window != 256:
        (crops / store / "store.json").write_text(json.dumps({"crop_px": window}))
    count, has_path = len(lengths_m), np.isfinite(lengths_m)
    markers = np.tile([[10.5, 20.5], [100.5, 20.5]], (count, 1, 1))
    np.savez(crops / store / "c4_routes_val.npz", origin=[[40, 6]] * count, markers=markers)
    dtype = np.uint8 if window == 256 else np.uint16
    distances = np.full((count, window // 2, window // 2), np.iinfo(dtype).max, dtype)
    distances[:, 90, :100] = np.arange(100)  # fronts where the project's teacher has none
    np.savez(
        crops / store / "c5_wave_val.npz",
        dist=distances,
        goal_m=lengths_m,
        path=np.tile([[x, 20] for x in range(100, 9, -1)], (has_path.sum(), 1)),
        offset=91 * np.cumsum([0, *has_path]),
    )


def create_narrow_tensors():
    """Return a network that marks only the top-left cell of each patch, and stays in SEARCH."""
    torch.manual_seed(0)
    tensors = WaveTransformer(PublishedConfig(width=8, heads=1, depth=1)).state_dict()
    tensors["token_head.bias"][37] = tensors["head.proj.bias"][1] = 50
    tensors["head.proj.bias"][2::2] = 50
    return tensors


def read_summaries(wavesearch, line):
    exit_code, stdout, stderr = wavesearch(f"eval {line} --json")
    assert exit_code == 0, stderr
    return json.loads(stdout)


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Change to a directory with a narrow checkpoint and De Pijp's store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("wavesearch.networks.runtime.Runtime.uses_onnx", False)
    write_checkpoint(CHECKPOINT, create_narrow_tensors(), **NARROW)
    write_store(DE_PIJP, "c4_100k", lengths_m=[125.0, np.inf, *[125.0] * 362])


def test_full_checkpoint_loads_at_256_and_512_metres(tmp_path, released_tensors):
    path = write_checkpoint(tmp_path / "full.pt", released_tensors)
    assert read_checkpoint(path).parse_config(PublishedConfig) == PublishedConfig()
    planner = ws.load_planner(path, engine="torch", window=512)
    for name, tensor in planner.module.state_dict().items():
        assert tensor.equal(released_tensors[name])
    step = next(planner.trace(ws.Map.from_mask(np.zeros((600, 40))), (50, 4), (500, 30)))
    assert np.ptp(np.argwhere(step.pad)[:, 0]) == 511
    assert planner.parameter_count == 8_856_409


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda tensors: tensors.pop("ln_enc.bias"), "ln_enc.bias is missing"),
        (lambda tensors: tensors.update(extra=torch.ones(1)), "extra is not part"),
        (lambda tensors: tensors.update(readout_token=torch.ones(8)), "readout_token has shape"),
        (lambda tensors: tensors.update(readout_token=3), "readout_token is not a tensor"),
    ],
)
def test_error_names_invalid_tensor(tmp_path, modify, message):
    modify(tensors := create_narrow_tensors())
    with pytest.raises(RunError, match=message):
        ws.load_planner(write_checkpoint(tmp_path / "invalid.pt", tensors, **NARROW))


def test_files_that_are_not_checkpoints_are_rejected(tmp_path):
    with pytest.raises(RunError, match="more than tensors and plain values"):
        ws.load_planner(write_checkpoint(tmp_path / "object.pt", {}, directory=Path("runs")))
    (tmp_path / "short.pt").write_bytes((tmp_path / "object.pt").read_bytes()[:300])
    with pytest.raises(RunError, match="is truncated"):
        ws.load_planner(tmp_path / "short.pt")
    torch.save([1], tmp_path / "list.pt")
    with pytest.raises(RunError, match="no model_state_dict"):
        ws.load_planner(tmp_path / "list.pt")
    with pytest.raises(RunError, match=r"no checkpoint.*absent\.pt into runs/checkpoints"):
        ws.load_planner("absent.pt")


@pytest.mark.parametrize(
    "names",
    [
        ("c5_wave_search_256m", RUN_ID),
        ("c5_wave_search_512m", "c5_r5_wave_nat3_tok01_ownp50_r1_L4_16k_g256_b64_zc512"),
        ("c5_wave_search_512m_hero", "c5_r5_wave_nat3_tok01_from_ownp50_L4_16k_g256_b64_zc512"),
        ("c5_oneshot_256m_matched", "c5_os_bld_det_L4_64k_g128_store100k"),
    ],
)
def test_file_name_and_run_id_find_checkpoint_under_either_name(tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    CHECKPOINT.parent.mkdir(parents=True)
    for stem in names:
        (path := CHECKPOINT.with_stem(stem)).touch()
        assert [find_checkpoint(name) for name in names] == [path, path]
        path.unlink()


@pytest.mark.parametrize("row_count", [38, 21])
def test_one_pass_checkpoint_reads_task_row_20(tmp_path, row_count):
    def compute_drawing(changed_row):
        torch.manual_seed(0)
        tensors = WaveTransformer(PublishedConfig(width=8, heads=1, depth=1)).state_dict()
        for name in ("readout_token", "token_head.weight", "token_head.bias"):
            del tensors[name]
        tensors["encoder.0.rel_pos_bias.weight"][225] = 20  # attend to the condition tokens only
        tensors["encoder.0.attn.c_proj.weight"] *= 1e4
        tensors["cond_emb.weight"][changed_row] *= -1
        tensors["cond_emb.weight"] = tensors["cond_emb.weight"][:row_count]
        path = write_checkpoint(tmp_path / "one-pass.pt", tensors, **NARROW)
        planner = ws.load_planner(path, engine="torch")
        route = planner.route(ws.Map.from_mask(np.zeros((60, 60))), (5, 5), (50, 50))
        assert (planner.spec.name, planner.window_size, route.passes) == ("one-pass", 256, 1)
        return route.drawing

    unchanged = compute_drawing(changed_row=[])
    assert np.array_equal(compute_drawing(changed_row=31), unchanged)
    assert not np.array_equal(compute_drawing(changed_row=20), unchanged)


@pytest.mark.parametrize("window", [256, 512])
def test_store_keeps_its_checked_teacher_labels(tmp_path, window):
    write_store(tmp_path, window=window)
    example = load_store_routes(tmp_path)[1]
    grid_map, start, goal = example.query
    assert (grid_map.shape, start, goal) == ((window, window), (20, 10), (20, 100))
    assert np.argwhere(grid_map.blocked)[[0, -1]].tolist() == [[54, 60], [63, 99]]
    assert grid_map.classes["noise"][54, 60] == 6
    assert (example.length_m, example.band) == (125, "120–200 m")
    assert example.path.tolist() == [[20, column] for column in range(10, 101)]


@pytest.mark.parametrize(
    ("start_pass", "state", "front_columns", "has_path", "max_passes"),
    [
        (2, "SEARCH", [19], False, 11),
        (5, "BACK", [19, 39, 59, 79], True, 8),
        ("first_back", "BACK", [19, 39, 59, 79], True, 4 + 4),
        (7, "BACK", [19, 39], True, 6),
        (99, "DRAW", [], True, 4),
    ],
)
def test_start_pass_begins_on_teacher_scratchpad(
    tmp_path, start_pass, state, front_columns, has_path, max_passes
):
    write_store(tmp_path)
    example = load_store_routes(tmp_path)[0]
    overrides = create_overrides(example, PublishedConfig(), start_pass, forces_states=False)
    scratchpad = SimpleNamespace(cells=np.zeros((128, 128), dtype=bool))
    assert overrides.initialize_scratchpad(scratchpad) == state
    assert np.flatnonzero(scratchpad.cells[90]).tolist() == front_columns
    assert scratchpad.cells[10].any() == has_path
    assert (overrides.force_state, overrides.max_passes) == (None, max_passes)


def test_routes_of_infinite_length_are_skipped_and_others_keep_their_ids(tmp_path):
    write_store(tmp_path, lengths_m=[np.inf, 125.0, np.inf, 210.0, 125.0])
    routes = load_store_routes(tmp_path, n=4)
    assert (routes.route_ids, [example.length_m for example in routes]) == ([1, 3], [125, 210])
    with pytest.raises(InputError, match="infinite for each of the first 1 "):
        load_store_routes(tmp_path, n=1)


def test_error_names_invalid_store_array(tmp_path):
    write_store(tmp_path)
    with pytest.raises(InputError, match=r"c4_routes_test\.npz"):
        load_store_routes(tmp_path, split="test")
    with pytest.raises(InputError, match="Did you mean 'c4_256_val'"):
        load_store_routes(tmp_path, "c4_512_val")
    (tmp_path / "c4_256_val/store.json").write_text('{"crop_px": 128}')
    with pytest.raises(InputError, match="`dist` does not fit"):
        load_store_routes(tmp_path)
    np.savez(tmp_path / "c4_256_val/c4_routes_val.npz", origin=[[0, 0]])
    with pytest.raises(InputError, match="no array `markers`"):
        load_store_routes(tmp_path)


@pytest.mark.usefixtures("release")
def test_store_is_found_inside_top_directory_of_archive(monkeypatch):
    shutil.move("data", "eval_bundle_v0.2/data")
    assert load_store_routes(n=1).name == "de_pijp c4_100k val, 256 m"
    monkeypatch.chdir("runs")
    assert load_store_routes(".." / DE_PIJP, "c4_100k", n=1).name == "de_pijp c4_100k val, 256 m"


def test_saved_points_are_scored_by_route_id_and_may_use_margin(tmp_path):
    write_store(tmp_path, lengths_m=[125.0, np.inf, 125.0, 125.0, 125.0])
    start, goal = [21, 41], [201, 41]  # at 2 pixels per metre
    answers = {
        4: None,
        3: [start, [111, -16], goal],  # leaves the district, 6 m above the window
        2: [start, [111, -8], goal],  # leaves only the window
        0: [start, goal],
    }
    lines = [json.dumps({"route": route, "points": points}) for route, points in answers.items()]
    (path := tmp_path / "answers.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")
    report = evaluate(ws.load_planner(f"answers:{path}"), load_store_routes(tmp_path))
    failures = [score.failures["polyline"] for score in report.records]
    assert failures == [None, None, "hits_obstacle", "unparseable"]


@pytest.mark.usefixtures("release")
def test_eval_uses_upstream_defaults_and_saves_scratchpads(wavesearch):
    exit_code, stdout, stderr = wavesearch(f"eval {RUN_ID} --n 3 --tag first --save-pads pads.npz")
    assert exit_code == 0, stderr
    assert "CAPPED" in stdout
    assert "SCHEDULED" in stdout
    paths = Path("runs/checkpoints/results/c5_wave_search_256m").glob("*-first-*.json")
    records = [json.loads(path.read_bytes()) for path in paths]
    passes = {record["mode"]: record["records"]["passes"] for record in records}
    assert passes == {"free": [56, 56], "capped": [12, 12], "scheduled": [9, 9]}

    expected_cells = np.zeros((2, 128, 128), dtype=bool)
    expected_cells[:, ::8, ::8] = True
    with np.load("pads.npz") as arrays:
        np.testing.assert_array_equal(arrays["de_pijp c4_100k val, 256 m, free"], expected_cells)
        np.testing.assert_array_equal(np.unpackbits(arrays["pad"], axis=-1), expected_cells)
        assert arrays["route"].tolist() == [0, 2]
        assert arrays["origin"].tolist() == [[40, 6]] * 2
        assert arrays["markers"].tolist() == [[[10.5, 20.5], [100.5, 20.5]]] * 2
        metadata = json.loads(arrays["meta"].item())
        assert (metadata["mode"], metadata["grid"]) == ("capped", 128)


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("first_back", {"free-from-back": 8, "scheduled-from-back": 5}),
        ("3", {"free-from-pass": 10, "scheduled-from-pass": 7}),
    ],
)
def test_eval_start_flag_sets_mode_and_pass_count(wavesearch, start, expected):
    summaries = read_summaries(wavesearch, f"any --checkpoint {CHECKPOINT} --n 1 --start {start}")
    assert {summary["mode"]: summary["mean_passes"] for summary in summaries} == expected


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize(
    ("arguments", "expected_store"),
    [
        ("c5_wave_search_512m", "zuid_centrum c4_512_20k val, 512 m"),
        ("c5_wave_search_512m --img-size 256", "de_pijp c4_100k val, 256 m"),
        ("c5_wave_search_512m --store c4_100k", "de_pijp c4_100k val, 256 m"),
        (
            f"{RUN_ID} --crops {ZUID_CENTRUM} --store c4_512_20k --img-size 512 --grid 256",
            "zuid_centrum c4_512_20k val, 512 m",
        ),
    ],
)
def test_checkpoint_defaults_to_its_own_store(wavesearch, arguments, expected_store):
    path, tensors = CHECKPOINT.with_stem("c5_wave_search_512m"), create_narrow_tensors()
    write_checkpoint(path, tensors, **NARROW, img_size=512, grid_out_size=256)
    write_store(ZUID_CENTRUM, "c4_512_20k", 512)
    (summary,) = read_summaries(wavesearch, f"{arguments} --n 1 --mode scheduled")
    assert summary["set"]["name"] == expected_store


@pytest.mark.usefixtures("release")
def test_gif_shows_map_seed_passes_and_cleanup(wavesearch, monkeypatch):
    monkeypatch.setattr(PublishedConfig, "max_passes", 3)
    exit_code, stdout, _ = wavesearch(f"gif --save-frames {RUN_ID} --cleanup-run {RUN_ID}")
    assert (exit_code, "route 363" in stdout, "4 passes" in stdout) == (1, True, True)
    assert len(list(Path("route-363-frames").glob("*.png"))) == 2 + 1 + 1  # three passes repeat
    with Image.open("route-363.gif") as gif:
        gif.seek(1)
        assert gif.info["duration"] == 700


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("separator", [" ", "="])
def test_gif_saves_frames_to_npz(wavesearch, monkeypatch, separator):
    monkeypatch.setattr(PublishedConfig, "max_passes", 1)
    wavesearch(f"gif --save-frames{separator}frames.npz {RUN_ID} --route 2 --scale 1")
    with np.load("frames.npz") as arrays, Image.open("route-2.gif") as gif:
        assert arrays["frames"].shape == (3, gif.height, gif.width, 3)
        assert arrays["pad"].shape == (3, 128, 128)
        assert arrays["pad"].sum(axis=(1, 2)).tolist() == [0, 9, 16**2]
        assert arrays["titles"].tolist() == ["map", "seed", "pass 1"]
        assert arrays["tokens"].tolist() == ["", "SEARCH", "SEARCH"]
        scalars = [arrays[name].item() for name in ("grid", "crop", "route", "run")]
        assert scalars == [128, 256, 2, "c5_wave_search_256m"]
    assert not Path("route-2-frames").exists()


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"eval {RUN_ID} --crops elsewhere", "bundle is missing: there is no elsewhere/"),
        (f"eval {RUN_ID} --img-size 512", "but the store is"),
        (f"eval {RUN_ID} --grid 64", "--grid 128"),
        (f"eval {RUN_ID} --store c4_100k --district monaco", "only one"),
        (f"eval {RUN_ID} --start 0", "pass number from 1"),
        (f"eval {RUN_ID} --district division --n 2 --save-pads pads.npz", "windows of one size"),
        (f"gif {RUN_ID} --route 1", "has no route 1"),
        (f"gif exact --store c4_100k --cleanup-run {RUN_ID}", "exact is not one"),
        ("eval exact --start first_back", "needs a published network"),
        ("eval exact --mode capped", "needs a published network"),
    ],
)
def test_incompatible_flags_are_rejected(wavesearch, line, message):
    exit_code, stdout, stderr = wavesearch(line)
    assert (exit_code, stdout) == (2, "")
    assert message in stderr


@pytest.mark.usefixtures("release")
def test_script_runs_from_harness_and_names_missing_bundle():
    script = "diagnostics/wave_rollout_eval.py"
    command = [sys.executable, script, CHECKPOINT.resolve(), "--crops", "../absent"]
    result = subprocess.run(
        command, cwd=get_packaged_path("harness"), capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert "no ../absent/district_labels_1m.npz" in result.stderr
