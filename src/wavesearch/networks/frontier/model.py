"""The frontier network: a small transformer on the active patches only.

The scratchpad holds a cell state, a parent direction and a budget per cell. `layout.py` lists a
cell's inputs and outputs, and `loss.py` what they are trained to be. One pass has these steps:

1. Code picks the active patches, and always the goal's: in SEARCH those with a free, unclosed cell
   within `size.reach` of an open one, in BACK those near the cursor, in DRAW all marked ones.
2. Code encodes each of their cells as features.
3. The network maps the features to outputs. In SEARCH it adds `size.reach` to each budget, and
   opens the empty cells that a budget pays the way to. In BACK the cursor follows two parents.
   Both call `PassModel`. DRAW calls only `PerCellHead`, which erases all but the path.
4. Code writes each cell's most likely state. If that is not empty, it also writes the budget and
   the most likely parent.
5. The state token, an MLP, maps the state and each predicate's maximum over the active cells to
   the next state. It is trained to go from SEARCH to BACK at the goal, or to DRAW if no cell is
   open; from BACK to DRAW at the start, or if there is no cursor; and from DRAW to DONE.

With `size.goal_weight` above 0, the wave is directed: a move towards the goal costs less. Code then
adds to the budgets between passes, in place of step 3's `size.reach`, and an open cell activates no
patch until its budget pays for a few moves.

In the model:

- A token is a patch of 2 × 2 cells. All routes of a batch form one flat list of tokens.
- Attention head h reads only the neighbouring token in direction h, gated by a sigmoid. A block
  thus gathers 8 narrow rows per token, where 3 × 3 softmax attention gathers 9 full ones.
- There is no normalisation, since adding prices and taking minima is piecewise linear.
- Beside the trunk, a linear head reads each cell alone. It is initialised to copy the scratchpad,
  and predicts the predicates that the state token reads. DRAW uses this head only.

Attribute names are the tensor names of stored weights.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from wavesearch.networks.frontier.layout import (
    CELL_STATE,
    CELL_STATE_COUNT,
    CELLS,
    CURSOR,
    DIRECTIONS,
    EMPTY,
    FEATURES,
    GOAL,
    KEEP_PARENT,
    OUTPUTS,
    PARENT_LOGITS,
    PREDICATE_COUNT,
    FrontierSize,
)
from wavesearch.networks.layers import NeighbourBlock, compute_head_rows, run_trunk
from wavesearch.networks.state_token import StateToken
from wavesearch.runs.custom_code import CustomCode

HEAD_COUNT = 8  # one attention head per direction


class Block(NeighbourBlock):
    """Gated attention to the eight neighbouring tokens, then a ReLU MLP."""

    def __init__(self, size: FrontierSize) -> None:
        super().__init__()
        self.query = nn.Linear(size.width, HEAD_COUNT * size.key)
        self.key = nn.Linear(size.width, HEAD_COUNT * size.key)
        self.value = nn.Linear(size.width, HEAD_COUNT * size.value)
        self.mix = nn.Linear(HEAD_COUNT * size.value, size.width, bias=False)
        self.up = nn.Linear(size.width, size.hidden)
        self.down = nn.Linear(size.hidden, size.width, bias=False)
        # A product with these matrices is faster than a sum or broadcast over a short axis.
        identity = torch.eye(HEAD_COUNT)
        self.sum_heads = nn.Buffer(identity.repeat_interleave(size.key, 0), persistent=False)
        self.expand_heads = nn.Buffer(identity.repeat_interleave(size.value, 1), persistent=False)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.query(x), self.key(x), self.value(x)

    def update(self, x: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        attended = (((query * key) @ self.sum_heads).sigmoid() @ self.expand_heads) * value
        x = self._add_output(x, self.mix, attended)
        return self._add_output(x, self.down, self.up(x).relu())

    def _add_output(self, x: Tensor, layer: nn.Linear, inputs: Tensor) -> Tensor:
        if self.training or torch.compiler.is_compiling():
            return x.addmm(inputs, layer.weight.T)  # fuses the sum, but skips the layer's hooks
        return x.add(layer(inputs))


class Transformer(nn.Module):
    """The default trunk. A recipe's `model` names a replacement with the same signatures."""

    def __init__(self, size: FrontierSize) -> None:
        super().__init__()
        self.embed = nn.Linear(CELLS * FEATURES, size.width)
        self.blocks = nn.ModuleList(Block(size) for _ in range(size.depth))
        self.read = nn.Linear(size.width, CELLS * OUTPUTS)
        nn.init.normal_(self.embed.weight, std=0.25)

    def forward(self, tokens: Tensor, neighbours: Tensor) -> Tensor:
        """Map [tokens, CELLS × FEATURES] and [tokens, 8] indices to [tokens, CELLS × OUTPUTS]."""
        head_rows = compute_head_rows(neighbours)
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, head_rows)
        return self.read(x)  # type: ignore[no-any-return]


class PerCellHead(nn.Module):
    """The outputs and predicate logits of each cell, from its own features only."""

    def __init__(self, blocked_logit: float) -> None:
        super().__init__()
        self.outputs = nn.Linear(FEATURES, OUTPUTS)
        self.facts = nn.Linear(FEATURES, PREDICATE_COUNT)
        cell_states = slice(CELL_STATE, CELL_STATE + CELL_STATE_COUNT)
        keep_parent = PARENT_LOGITS + KEEP_PARENT
        with torch.no_grad():
            weight = self.outputs.weight.zero_()
            # Copy the cell state, and keep the parent of a non-empty cell.
            weight[:CELL_STATE_COUNT, cell_states] = 3 * torch.eye(CELL_STATE_COUNT)
            weight[keep_parent, cell_states] = 8
            weight[keep_parent, CELL_STATE + EMPTY] = -8
            # Turn the reached goal into a cursor.
            weight[CURSOR, GOAL], weight[CURSOR, CELL_STATE + EMPTY] = 16, -16
            # Penalise parents across blocked moves by more than sharp prices add to their logits.
            blocked_moves = slice(DIRECTIONS, DIRECTIONS + 8)
            weight[PARENT_LOGITS:keep_parent, blocked_moves] = blocked_logit * torch.eye(8)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        cells = features.reshape(-1, FEATURES)
        return self.outputs(cells), self.facts(cells)  # [cells, OUTPUTS], [cells, PREDICATE_COUNT]


class PassModel(nn.Module):
    """A trunk beside the per-cell head: one SEARCH or BACK pass."""

    def __init__(self, trunk: nn.Module, cells: PerCellHead) -> None:
        super().__init__()
        self.trunk, self.cells = trunk, cells

    def forward(self, features: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs and predicate logits per cell.

        `features` is [tokens, CELLS, FEATURES], and `neighbours` is [tokens, 8] token indices.
        """
        cell_outputs, predicate_logits = self.cells(features)
        trunk_outputs = run_trunk(self.trunk, CELLS * OUTPUTS, features.flatten(1), neighbours)
        return cell_outputs + trunk_outputs.reshape(-1, OUTPUTS), predicate_logits


class FrontierModel(PassModel):
    """The whole network. Its `forward` is a SEARCH pass."""

    def __init__(self, size: FrontierSize, custom_code: CustomCode | None = None) -> None:
        trunk_class = custom_code.load_class(nn.Module) if custom_code else Transformer
        super().__init__(trunk_class(size), PerCellHead(size.blocked_logit))
        self.state_token = StateToken(PREDICATE_COUNT, state_count=4)
        self.back_trunk: nn.Module | None = trunk_class(size) if size.back_trunk else None

    def create_back_model(self) -> PassModel:
        """Return the model of a BACK pass, which shares its parameters with this one."""
        return PassModel(self.trunk if self.back_trunk is None else self.back_trunk, self.cells)
