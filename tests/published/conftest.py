import pytest
import torch


@pytest.fixture(scope="session")
def released_tensors():
    """Return random tensors of the 63 published names and shapes, independently of the model."""
    layers_with_bias = {
        "patch_embed.proj": (384, 4352),
        "ln_enc": (384,),
        "head.proj": (128, 384),
        "token_head": (41, 384),
    }
    shapes = {
        "readout_token": (1, 1, 384),
        "cond_emb.weight": (38, 384),
        "cond_slot_pos.weight": (2, 384),
    }
    for block in (f"encoder.{i}" for i in range(4)):
        shapes[f"{block}.rel_pos_bias.weight"] = (226, 6)
        layers_with_bias |= {
            f"{block}.ln_1": (384,),
            f"{block}.ln_2": (384,),
            f"{block}.attn.c_attn": (1152, 384),
            f"{block}.attn.c_proj": (384, 384),
            f"{block}.mlp.c_fc": (1536, 384),
            f"{block}.mlp.c_proj": (384, 1536),
        }
    for name, shape in layers_with_bias.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(shape, generator=generator)
        * (1 if "ln_" in name or "rel_" in name else 0.05)
        for name, shape in shapes.items()
    }
