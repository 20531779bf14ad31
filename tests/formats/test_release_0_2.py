"""Runs and checkpoints of release 0.2 give the outputs that it recorded.

That release wrote every file under v2, and they are never regenerated.
"""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import wavesearch as ws
from wavesearch.search.rollout import RolloutOverrides
from wavesearch.search.route import State

V2 = Path(__file__).parent / "v2"


@pytest.mark.parametrize("engine", ["torch", "auto"])
@pytest.mark.parametrize("name", ["dense", "frontier", "published-small"])
def test_shipped_run_gives_recorded_routes(name, engine):
    with np.load(V2 / "expected/shipped.npz") as recorded:
        maps = map(ws.Map.from_mask, recorded["obstacles"])
        queries = zip(maps, *recorded["endpoints"].swapaxes(0, 1), strict=True)
        routes = ws.load_planner(name, engine=engine).routes(queries)
        assert [route.passes for route in routes] == recorded[f"{name}/passes"].tolist()
        expected = recorded[f"{name}/drawings"]
    # Another processor may round a logit that is close to 0 to the other sign.
    assert np.count_nonzero([route.drawing for route in routes] != expected) < 0.01 * expected.sum()


@pytest.mark.parametrize("engine", ["torch", "auto"])
@pytest.mark.parametrize("name", ["dense", "dense-pooled", "dense-subclass"])
def test_dense_run_gives_recorded_passes(name, engine):
    blocked = np.zeros((27, 38), bool)
    blocked[:17, 12:25] = blocked[22, 20:] = True
    states = State.SEARCH, State.SEARCH, State.BACK, State.DRAW, State.DONE
    planner = ws.load_planner(V2 / "samples" / name, engine=engine, trust_code=True)
    planner = planner.with_overrides(lambda _: RolloutOverrides(lambda _, __, n: states[n]))
    steps = list(planner.trace(ws.Map.from_mask(blocked), (3, 4), (5, 33), probabilities=True))
    planes = np.array([[step.pad, step.depth, *step.probabilities.values()] for step in steps])
    with np.load(V2 / "expected/traces.npz") as recorded:
        np.testing.assert_allclose(planes[..., ::2, ::2], recorded[f"{name}/planes"], atol=1e-4)
        state_logits = [step.state_logits for step in steps]
        np.testing.assert_allclose(state_logits, recorded[f"{name}/state_logits"], atol=1e-4)


@pytest.mark.parametrize("is_resumed", [True, False])
@pytest.mark.parametrize("network", ["dense", "frontier"])
def test_training_reaches_recorded_weights(wavesearch, network, is_resumed):
    shutil.copytree(V2.with_name("v1") / "town-built", "town-built")
    directory = Path(shutil.copytree(V2 / f"unfinished-{network}", "run"))
    if is_resumed:
        content = lzma.decompress((directory / "checkpoint.pt.xz").read_bytes())
        (directory / "checkpoint.pt").write_bytes(content)
    exit_code, _, stderr = wavesearch("train run/recipe.toml --out run")
    assert exit_code == 0, stderr
    actual = load_file(directory / "model.safetensors")
    expected = load_file(V2 / f"expected/resumed-{network}.safetensors")
    assert actual.keys() == expected.keys()
    # A step moves a weight by about 1e-2. Adam amplifies the rounding of a gradient near 0.
    errors = np.concatenate([np.abs(actual[name] - expected[name]).ravel() for name in expected])
    assert np.quantile(errors, 0.9) < 1e-3
    losses = json.loads((directory / "training.json").read_bytes())["loss"]
    expected_losses = json.loads((V2 / "expected/losses.json").read_bytes())[network]
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-2)
    if is_resumed:
        assert losses[:3] == expected_losses[:3]
