"""The published vision transformer: (map, scratchpad, state) to (next scratchpad, next state).

The scratchpad is one bit per 2 m cell. A pass adds it to the map's tokens, attends over the whole
window, and predicts every bit again. `teacher.py` says what the bits should show. The map has 15
class planes, and one that marks both endpoints. The first scratchpad is 3 × 3 cells at the start.

- The sequence is a state token, a task token, a readout token, and every patch of the window.
  The readout token predicts the next state. A class that is no state ends the rollout.
- Patches have a fixed sinusoidal position encoding, and each block adds a learned attention bias
  per head and patch offset. Neither depends on the window size, so weights load at any size.
- The patch embedding is linear, so the map's term is computed once per route, by `initialize`,
  and each `step` adds the term of the marked cells.
- The names of parameters and submodules are the tensor names of the author's checkpoints.

Shapes: B routes, W pixels and C cells per side, N patches, T = N + 3 tokens, D the model width.
"""

from __future__ import annotations

from collections import OrderedDict

import torch
from einops import rearrange, reduce
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.networks.layers import create_linear
from wavesearch.networks.looped_module import LoopedModule
from wavesearch.networks.published.config import (
    CONDITION_ROW_COUNT,
    SEARCH_CLASS,
    SEARCH_ROW,
    SEED_PLANE,
    TASK_ROW,
    TOKEN_CLASS_COUNT,
    PublishedConfig,
)
from wavesearch.runs.custom_code import CustomCode
from wavesearch.search.cells import CELL_SIZE

_NEIGHBOUR_OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))


def _get_patch_coordinates(config: PublishedConfig) -> tuple[Tensor, Tensor]:
    """Return the row and the column of each patch, [N] each."""
    indices = torch.arange(config.patches_per_side**2)
    return indices // config.patches_per_side, indices % config.patches_per_side


def _create_position_encoding(config: PublishedConfig) -> Tensor:
    """Return the sinusoidal encoding [N, D] of each patch's column and row."""
    frequencies = 10000 ** -(torch.arange(config.width // 4) / (config.width // 4))
    rows, columns = (axis[:, None] * frequencies for axis in _get_patch_coordinates(config))
    return torch.cat([columns.sin(), columns.cos(), rows.sin(), rows.cos()], dim=1)


def _create_bias_indices(config: PublishedConfig, prefix_length: int) -> Tensor:
    """Return the bias table's row [T, T] for each query and key. Prefix tokens use the last row."""
    max_offset, offset_count = config.max_offset, 2 * config.max_offset + 1
    row_offsets, column_offsets = (
        (axis[:, None] - axis).clamp(-max_offset, max_offset) + max_offset
        for axis in _get_patch_coordinates(config)
    )
    indices = offset_count * row_offsets + column_offsets
    return functional.pad(indices, (prefix_length, 0, prefix_length, 0), value=offset_count**2)


class Attention(nn.Module):
    def __init__(self, config: PublishedConfig) -> None:
        super().__init__()
        self.head_count = config.heads
        self.c_attn = create_linear(config.width, 3 * config.width)
        self.c_proj = create_linear(config.width, config.width, std=0.005)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = rearrange(
            self.c_attn(x), "b t (qkv h d) -> qkv b h t d", qkv=3, h=self.head_count
        )
        if x.is_cpu and (bias.requires_grad or q.dtype == torch.bfloat16):
            # The fused CPU kernel has no gradient for the bias, and is slower than this in bf16.
            values = ((q * q.shape[-1] ** -0.5) @ k.mT + bias.to(q.dtype)).softmax(dim=-1) @ v
        else:
            values = functional.scaled_dot_product_attention(q, k, v, attn_mask=bias)
        output: Tensor = self.c_proj(rearrange(values, "b h t d -> b t (h d)"))
        return output


class Block(nn.Module):
    def __init__(self, config: PublishedConfig) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.attn = Attention(config)
        self.mlp = nn.Sequential(
            OrderedDict(
                c_fc=create_linear(config.width, 4 * config.width),
                gelu=nn.GELU(approximate="tanh"),
                c_proj=create_linear(4 * config.width, config.width, std=0.005),
            )
        )
        self.rel_pos_bias = nn.Embedding((2 * config.max_offset + 1) ** 2 + 1, config.heads)
        nn.init.zeros_(self.rel_pos_bias.weight)

    def forward(self, x: Tensor, bias_indices: Tensor) -> Tensor:
        bias = self.rel_pos_bias.weight.T[None, :, bias_indices]  # [1, heads, T, T]
        x = x + self.attn(self.ln_1(x), bias.contiguous())
        output: Tensor = x + self.mlp(self.ln_2(x))
        return output


class Encoder(nn.ModuleList):
    """A recipe's `model` may name a class to replace this one, with the same signatures."""

    def __init__(self, config: PublishedConfig) -> None:
        super().__init__(Block(config) for _ in range(config.depth))

    def forward(self, tokens: Tensor, bias_indices: Tensor) -> Tensor:  # [B, T, D], [T, T]
        for block in self:
            tokens = block(tokens, bias_indices)
        return tokens


class Trunk(nn.Module):
    """The layers that the looped network shares with the one-pass baseline."""

    position_encoding: Tensor
    bias_indices: Tensor
    plane_bits: Tensor

    def __init__(
        self,
        config: PublishedConfig,
        prefix_length: int,
        condition_row_count: int = CONDITION_ROW_COUNT,
        custom_code: CustomCode | None = None,
    ) -> None:
        super().__init__()
        self.config, self.cells_per_patch_side = config, config.patch // CELL_SIZE
        feature_count = (len(config.planes) + 1) * config.patch**2
        self.patch_embed = nn.ModuleDict({"proj": create_linear(feature_count, config.width)})
        self.cond_emb = nn.Embedding(condition_row_count, config.width)
        self.cond_slot_pos = nn.Embedding(2, config.width)
        self.encoder: nn.Module = (custom_code.load_class(nn.Module) if custom_code else Encoder)(
            config
        )
        self.ln_enc = nn.LayerNorm(config.width)
        output_count = 2 * self.cells_per_patch_side**2
        self.head = nn.ModuleDict({"proj": create_linear(config.width, output_count)})
        for name, buffer in {
            "plane_bits": 1 << torch.tensor(config.planes, dtype=torch.int32)[:, None],
            "position_encoding": _create_position_encoding(config),
            "bias_indices": _create_bias_indices(config, prefix_length),
        }.items():
            self.register_buffer(name, buffer, persistent=False)

    def embed_map(self, planes: Tensor) -> Tensor:
        """Return the map tokens [B, N, D] of `planes` [B, W, W], whose bit p is plane p."""
        patch_size, projection = self.config.patch, self.patch_embed["proj"]
        pixels = rearrange(planes, "b (r y) (c x) -> b (r c) 1 (y x)", y=patch_size, x=patch_size)
        features = ((pixels & self.plane_bits) != 0).flatten(2).to(self.position_encoding.dtype)
        map_weight = projection.get_parameter("weight")[:, : -(patch_size**2)]
        tokens = functional.linear(features, map_weight, projection.get_parameter("bias"))
        return tokens + self.position_encoding

    def embed_conditions(self, state_rows: Tensor, task_row: int) -> Tensor:
        """Return the state and task tokens [B, 2, D] for these rows of the condition embedding."""
        rows = torch.stack([state_rows, torch.full_like(state_rows, task_row)], dim=1)
        tokens: Tensor = self.cond_emb(rows) + self.cond_slot_pos.weight
        return tokens

    def predict_cells(self, prefix: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cell's logit [B, C, C], and the encoder's output at the `prefix` tokens."""
        tokens, prefix_length = torch.cat([prefix, patches], dim=1), prefix.shape[1]
        x = self.encoder(tokens, self.bias_indices)  # [B, T, D]
        if x.shape != tokens.shape:
            raise ValueError(f"its output has the shape {(*x.shape,)}, not {(*tokens.shape,)}")
        x = self.ln_enc(x)
        negative_logits, positive_logits = rearrange(
            self.head["proj"](x[:, prefix_length:]),
            "b (r c) (u v label) -> label b (r u) (c v)",
            r=self.config.patches_per_side,
            u=self.cells_per_patch_side,
            v=self.cells_per_patch_side,
        )
        return positive_logits - negative_logits, x[:, :prefix_length]

    def get_block_matrices(self) -> list[nn.Parameter]:
        """Return the weights of the encoder's linear layers."""
        layers = (module for module in self.encoder.modules() if isinstance(module, nn.Linear))
        return [layer.get_parameter("weight") for layer in layers]

    @torch.no_grad()
    def initialize_neighbour_attention_bias(self, sharpness: float) -> None:
        """Bias the first four heads of each block towards one neighbouring patch each.

        The bias falls by `sharpness` per patch of distance from that neighbour.
        """
        max_offset = self.config.max_offset
        offsets = torch.cartesian_prod(*[torch.arange(-max_offset, max_offset + 1.0)] * 2)
        for block in (module for module in self.encoder.modules() if isinstance(module, Block)):
            bias = block.get_parameter("rel_pos_bias.weight")
            for head, neighbour in enumerate(_NEIGHBOUR_OFFSETS[: self.config.heads]):
                bias[:-1, head] = sharpness * (1 - (offsets - torch.tensor(neighbour)).norm(dim=1))


class WaveTransformer(Trunk, LoopedModule):
    """Its `planes` are [B, W, W], whose bit p is plane p.

    A scratchpad is a grid of patches. Its channels are the logits of the patch's cells, and then
    the D numbers of its map token. A pass reads one bit of each logit: whether it is at least 0.
    """

    def __init__(self, config: PublishedConfig, custom_code: CustomCode | None = None) -> None:
        super().__init__(config, prefix_length=3, custom_code=custom_code)  # state, task, readout
        self.readout_token = nn.Parameter(torch.zeros(1, 1, config.width))
        self.token_head = create_linear(config.width, TOKEN_CLASS_COUNT)

    def initialize(self, planes: Tensor, cells: Tensor | None = None) -> Tensor:
        """The marked `cells` [B, C, C] are by default those of SEED_PLANE."""
        if cells is None:
            cells = planes[:, ::CELL_SIZE, ::CELL_SIZE] >= 1 << SEED_PLANE
        return self._create_scratchpad(cells.float() - 0.5, self.embed_map(planes))

    def step(self, planes: Tensor, scratchpad: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The state logits are those of all 41 token classes, starting with SEARCH's."""
        size = self.cells_per_patch_side
        logits, map_tokens = torch.split(scratchpad.flatten(2).mT, [size**2, self.config.width], 2)
        # A cell is repeated over its pixels, so its weight is the sum of theirs.
        weight = self.patch_embed["proj"].get_parameter("weight")[:, -(self.config.patch**2) :]
        weight = reduce(weight, "d (u y v x) -> d (u v)", "sum", u=size, y=CELL_SIZE, x=CELL_SIZE)
        patches = map_tokens + functional.linear((logits >= 0).to(weight.dtype), weight)

        conditions = self.embed_conditions(state + SEARCH_ROW, TASK_ROW)
        readout = self.readout_token.expand(state.shape[0], 1, -1)
        cell_logits, prefix = self.predict_cells(torch.cat([conditions, readout], dim=1), patches)
        state_logits = self.token_head(prefix[:, -1]).roll(-SEARCH_CLASS, dims=1)
        return self._create_scratchpad(cell_logits, map_tokens), state_logits

    def decode(self, scratchpad: Tensor) -> Tensor:
        return self.get_cell_logits(scratchpad) >= 0

    def get_cell_logits(self, scratchpad: Tensor) -> Tensor:
        """Return the logits [B, C, C] that `scratchpad` holds."""
        size = self.cells_per_patch_side
        return rearrange(scratchpad[:, : size**2], "b (u v) r c -> b (r u) (c v)", u=size)

    def _create_scratchpad(self, cell_logits: Tensor, map_tokens: Tensor) -> Tensor:
        size = self.cells_per_patch_side
        logits = rearrange(cell_logits, "b (r u) (c v) -> b (r c) (u v)", u=size, v=size)
        channels = torch.cat([logits.to(map_tokens.dtype), map_tokens], dim=2)
        return torch.unflatten(channels.mT, 2, (self.config.patches_per_side, -1))
