import math

import numpy as np
import pytest
import torch

from wavesearch.errors import InputError
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.model import WaveTransformer


def run_reference_pass(tensors, planes, condition_id):
    """Return the logits of the published definition, in NumPy and without the model's code."""
    weights = {name: tensor.double().numpy() for name, tensor in tensors.items()}

    def apply_linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalize(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    patches_per_side = planes.shape[1] // 16
    patches = [(r, c) for r in range(patches_per_side) for c in range(patches_per_side)]
    omega = 10000.0 ** (-np.arange(96) / 96)
    tokens = [
        weights["cond_emb.weight"][condition_id + 1] + weights["cond_slot_pos.weight"][0],
        weights["cond_emb.weight"][30 + 1] + weights["cond_slot_pos.weight"][1],
        weights["readout_token"][0, 0],
    ]
    for r, c in patches:
        features = planes[:, 16 * r : 16 * r + 16, 16 * c : 16 * c + 16].reshape(-1)
        encoding = np.r_[np.sin(c * omega), np.cos(c * omega), np.sin(r * omega), np.cos(r * omega)]
        tokens.append(apply_linear(features, "patch_embed.proj") + encoding)
    x = np.array(tokens)

    bias_rows = np.full((len(x), len(x)), 225)
    for i, (rq, cq) in enumerate(patches, 3):
        for j, (rk, ck) in enumerate(patches, 3):
            bias_rows[i, j] = 15 * (max(-7, min(7, rq - rk)) + 7) + max(-7, min(7, cq - ck)) + 7
    for block in (f"encoder.{i}" for i in range(4)):
        qkv, heads = apply_linear(normalize(x, f"{block}.ln_1"), f"{block}.attn.c_attn"), []
        for h in range(6):
            q, k, v = (qkv[:, offset + 64 * h : offset + 64 * h + 64] for offset in (0, 384, 768))
            score = np.exp(q @ k.T / 8 + weights[f"{block}.rel_pos_bias.weight"][bias_rows, h])
            heads.append(score / score.sum(1, keepdims=True) @ v)
        x = x + apply_linear(np.hstack(heads), f"{block}.attn.c_proj")
        y = apply_linear(normalize(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        y = y / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)))
        x = x + apply_linear(y, f"{block}.mlp.c_proj")
    x = normalize(x, "ln_enc")

    cells = np.empty((8 * patches_per_side, 8 * patches_per_side, 2))
    for (r, c), output in zip(patches, apply_linear(x[3:], "head.proj"), strict=True):
        for u, v, label in np.ndindex(8, 8, 2):
            cells[8 * r + u, 8 * c + v, label] = output[2 * (8 * u + v) + label]
    return cells, apply_linear(x[2], "token_head")


def test_default_config_has_released_tensor_shapes(released_tensors):
    tensors = WaveTransformer(PublishedConfig()).state_dict()
    assert {k: v.shape for k, v in tensors.items()} == {
        k: v.shape for k, v in released_tensors.items()
    }
    assert len(tensors) == 63
    assert sum(tensor.numel() for tensor in tensors.values()) == 8_856_409


@pytest.mark.parametrize(
    ("window", "state", "training"), [(256, 0, False), (256, 1, True), (512, 2, False)]
)
def test_forward_pass_equals_reference_implementation(released_tensors, window, state, training):
    rng = np.random.default_rng(state)
    planes = rng.random((16, window, window)) < 0.3
    scratchpad = rng.random((window // 2,) * 2) < 0.3
    packed = sum(plane.astype(np.int32) << bit for bit, plane in enumerate(planes))
    model = WaveTransformer(PublishedConfig(window=window))
    model.load_state_dict(released_tensors)

    with torch.set_grad_enabled(training):
        packed = torch.from_numpy(packed[None])
        inputs = model.initialize(packed, torch.from_numpy(scratchpad[None]))
        written, state_logits = model.step(packed, inputs, torch.tensor([state]))
    cell_logits, token_logits = model.get_cell_logits(written), state_logits.roll(37, 1)

    all_planes = np.concatenate([planes, np.kron(scratchpad, np.ones((2, 2)))[None]])
    cells, token = run_reference_pass(released_tensors, all_planes, 34 + state)
    np.testing.assert_allclose(cell_logits[0].detach(), cells[..., 1] - cells[..., 0], atol=2e-4)
    np.testing.assert_allclose(token_logits[0].detach(), token, atol=2e-4)


def test_initial_weights_follow_published_distributions():
    torch.manual_seed(0)
    for name, tensor in WaveTransformer(PublishedConfig(depth=1)).state_dict().items():
        if name.endswith(("bias", "rel_pos_bias.weight", "readout_token")):
            assert not tensor.any(), name
        elif "ln_" not in name:
            expected_std = 1 if name.startswith("cond") else 0.005 if "c_proj" in name else 0.02
            assert tensor.std() == pytest.approx(expected_std, rel=0.1), name


@pytest.mark.parametrize(
    ("change", "message"), [({"window": 100}, "multiple of patch"), ({"heads": 5}, "of heads")]
)
def test_config_rejects_indivisible_sizes(change, message):
    with pytest.raises(InputError, match=message):
        PublishedConfig.from_dict(change, "recipe")
