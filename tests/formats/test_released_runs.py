"""Runs, checkpoints, bundles and comparisons of release 0.1 give the outputs that it recorded.

Release 0.1 wrote every file under v1, and they are never regenerated. The tests use only
documented names and the command line.
"""

import json
import lzma
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import wavesearch as ws

V1 = Path(__file__).parent / "v1"
SHIPPED_PLANNERS = ["published-small", "one-pass", "unet", "unet-mazes"]
SAMPLE_PLANNERS = ["frontier", "custom-model", "published", "one-pass", "unet", "unet-mazes", "vlm"]
SHIPPED_WALKERS = ["blind", "local", "local-lstm", "overhead", "spider", "spider-no-look", "tiny"]
SAMPLE_WALKERS = ["blind", "local", "local-lstm", "overhead", "spider", "tiny"]
ENDPOINTS = [((2, 2), (44, 45)), ((45, 3), (3, 40)), ((24, 2), (22, 46))]
# Another processor may round a logit that is close to 0 to the other sign.
MAX_CHANGED_FRACTION = 0.02
# Release 0.1 underestimated a wide line's area on diagonals, and failed these routes' drawings.
NEWLY_FOUND_ROUTES = {"shipped/one-pass": [2], "samples/unet": [2]}
# A polyline is now rasterized around an obstacle's corner, which adds a cell to one route.
ADDED_CELL_COUNTS = {"samples/vlm": 1}


def create_map(index):
    """Return a 48 × 48 map of six rectangles, which `index` shifts."""
    blocked = np.zeros((48, 48), dtype=bool)
    for block in range(6):
        top, left = 6 + (13 * block + 5 * index) % 27, 6 + (17 * block + 7 * index) % 27
        blocked[top : top + 4 + block, left : left + 9 - block] = True
    return ws.Map.from_mask(blocked)


def compute_outputs(run):
    """Return the statuses, pass counts, drawings and mid-rollout scratchpads on three routes."""
    planner = ws.load_planner(run, engine="torch", trust_code=True)
    queries = [(create_map(index), *endpoints) for index, endpoints in enumerate(ENDPOINTS)]
    routes = planner.routes(queries)
    outputs = {
        "statuses": np.array([route.status for route in routes]),
        "passes": np.array([route.passes for route in routes]),
        "drawings": np.array([route.drawing for route in routes]),
    }
    if routes[0].passes > 1:
        steps = list(planner.trace(*queries[0]))
        outputs["scratchpad"] = steps[len(steps) // 2].pad
    return outputs


def find_changed_outputs(outputs, sample):
    """Return the keys of `outputs` that differ from those recorded under the name `sample`."""
    changed_keys = []
    with np.load(V1 / "expected/planners.npz") as recorded:
        for key, actual in outputs.items():
            expected = recorded[f"{sample}/{key}"]
            tolerance = 0
            if key == "statuses":
                expected[NEWLY_FOUND_ROUTES.get(sample, [])] = "found"
            elif expected.ndim > 1:
                tolerance = MAX_CHANGED_FRACTION * np.count_nonzero(expected)
                tolerance += ADDED_CELL_COUNTS.get(sample, 0)
            if np.count_nonzero(actual != expected) > tolerance:
                changed_keys.append(key)
    return changed_keys


def shuffle_weights(run_directory):
    path, rng = Path(run_directory, "model.safetensors"), np.random.default_rng(0)
    tensors = {
        name: rng.permutation(tensor.ravel()).reshape(tensor.shape)
        for name, tensor in load_file(path).items()
    }
    save_file(tensors, path)
    if "policy_bytes" in tensors:
        Path(run_directory, "policy.bin").write_bytes(tensors["policy_bytes"].tobytes())


def score_walkers(wavesearch, runs):
    """Return the rows of `wavesearch walkers` that belong to `runs`."""
    exit_code, stdout, stderr = wavesearch(f"walkers {' '.join(runs)} --n 12 --size 7 --json")
    assert exit_code == 0, stderr
    record = json.loads(stdout)
    return [row for row in record["rows"] if row["walker"] in record["walkers"]]


def read_expected_walker_rows(group):
    return json.loads((V1 / "expected/walkers.json").read_bytes())[group]


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Copy v1 into the working directory. The published run is stored once, in its bundle."""
    shutil.copytree(V1, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with tarfile.open("tidy-bundle.tar.gz") as bundle:
        bundle.extractall("unpacked", filter="data")
    shutil.move("unpacked/run", "samples/published")


@pytest.mark.parametrize("name", SHIPPED_PLANNERS)
def test_shipped_run_gives_recorded_outputs(name):
    assert find_changed_outputs(compute_outputs(name), f"shipped/{name}") == []


@pytest.mark.usefixtures("samples")
@pytest.mark.parametrize("name", SAMPLE_PLANNERS)
def test_sample_run_gives_recorded_outputs_only_with_its_weights(name):
    run = f"samples/{name}"
    assert find_changed_outputs(compute_outputs(run), run) == []
    shuffle_weights(run)
    assert find_changed_outputs(compute_outputs(run), run) != []


@pytest.mark.usefixtures("samples")
@pytest.mark.parametrize("name", ["frontier", "published"])
def test_16_bit_sample_run_finds_routes(name):
    weights = load_file(f"samples/{name}/model.safetensors")
    assert np.dtype(np.float16) in {tensor.dtype for tensor in weights.values()}
    planner = ws.load_planner(f"samples/{name}", engine="torch")
    assert planner.route(create_map(0), *ENDPOINTS[0]).status == "found"


def test_shipped_walkers_give_recorded_results(wavesearch):
    assert score_walkers(wavesearch, SHIPPED_WALKERS) == read_expected_walker_rows("shipped")


@pytest.mark.usefixtures("samples")
def test_sample_walkers_give_recorded_results_only_with_their_weights(wavesearch):
    runs = [f"samples/{name}" for name in SAMPLE_WALKERS]
    expected_rows = read_expected_walker_rows("samples")
    assert score_walkers(wavesearch, runs) == expected_rows
    for run in runs:
        shuffle_weights(run)
    changed_rows = [row for row in score_walkers(wavesearch, runs) if row not in expected_rows]
    assert len({row["walker"] for row in changed_rows}) == len(runs)


@pytest.mark.usefixtures("samples")
@pytest.mark.parametrize("network", ["frontier", "published"])
def test_checkpoint_resumes_to_recorded_weights(wavesearch, network):
    directory = f"unfinished-{network}"
    for archive in Path(directory).glob("*.xz"):
        archive.with_suffix("").write_bytes(lzma.decompress(archive.read_bytes()))
    exit_code, _, stderr = wavesearch(f"train {directory}/recipe.toml --out {directory}")
    assert exit_code == 0, stderr
    actual = load_file(f"{directory}/model.safetensors")
    expected = load_file(f"expected/resumed-{network}.safetensors")
    assert actual.keys() == expected.keys()
    # A step moves a weight by about 1e-2. Adam amplifies the rounding of a gradient near 0.
    errors = np.concatenate([np.abs(actual[name] - expected[name]).ravel() for name in expected])
    assert np.quantile(errors, 0.9) < 1e-4
    # Only the checkpoint holds the first losses, so a restart from step 0 cannot pass.
    losses = json.loads(Path(directory, "training.json").read_bytes())["loss"]
    assert losses[:2] == json.loads(Path("expected/first-losses.json").read_bytes())[network]
    assert not Path(directory, "checkpoint.pt").exists()


def test_saved_map_keeps_every_plane():
    grid_map = ws.load_map(V1 / "map.npz", classes=True)
    assert (grid_map.shape, grid_map.cell_m) == ((350, 442), 1)
    assert grid_map.to_pixel(3.0001, 45.1536) == (316, 28)
    assert np.count_nonzero(grid_map.blocked & grid_map.covered) == 2600
    assert np.count_nonzero(grid_map.classes["noise"] == 2) == 2600
    assert grid_map.price.sum(dtype=np.float64) == pytest.approx(179_461.66)


@pytest.mark.usefixtures("samples")
def test_bundle_reproduces_under_its_own_tidy_rule(wavesearch):
    """The tidy rule of release 0.1 accepted some routes whose status is `failed`."""
    exit_code, stdout, stderr = wavesearch("reproduce tidy-bundle.tar.gz --json")
    assert exit_code == 0, stderr
    counts = {
        result["name"]: (result["recorded"]["solved"], result["reproduced"]["solved"])
        for result in json.loads(stdout)["sets"]
    }
    assert counts == {"division mazes test, 5–127 cells": (4, 4), "town test, 48 m": (3, 3)}


@pytest.mark.usefixtures("samples")
def test_comparison_keeps_its_tidy_results(wavesearch):
    exit_code, stdout, stderr = wavesearch("compare tidy-comparison --out reopened")
    assert exit_code == 0, stderr
    assert "published" in stdout
    recorded, reopened = (
        json.loads(Path(directory, "comparison.json").read_bytes())["entries"][0]["report"]
        for directory in ("tidy-comparison", "reopened")
    )
    assert (reopened["solved"]["solved"], reopened["statuses"]) == (4, {"failed": 3, "found": 1})
    assert reopened["records"]["tidy"] == recorded["records"]["tidy"]
