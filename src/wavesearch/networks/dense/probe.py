"""The probe loss, which makes a trunk's embedding show which sides of each cell are open."""

from __future__ import annotations

import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.arrays import Float32Array
from wavesearch.jit import compile_kernel
from wavesearch.networks.dense.config import CELLS, FEATURES, PROBE_TARGETS

_SIDES = (5, 6, -4), (6, 10, 1), (9, 10, 4), (5, 9, -1)  # two pixels, and the step outwards
_NO_EMBEDDING_MESSAGE = (
    "The trunk trains without the probe loss, since its first layer gives no vector per patch. "
    "Name a layer that does `embed`."
)
_RIDGE = 1e-3  # relative to the embedding's mean square


class EmbeddingProbe:
    """Records the output of the layer `embed` of `trunk`, or else of its first layer."""

    def __init__(self, trunk: nn.Module) -> None:
        children = dict(trunk.named_children())
        layers = (x for x in trunk.modules() if x is not trunk and [*x.parameters(recurse=False)])
        embed, self._readout = children.get("embed", next(layers, trunk)), children.get("probe")
        self._tokens = self._embedding = torch.empty(0)
        trunk.register_forward_pre_hook(self._record_tokens)
        embed.register_forward_hook(self._record_embedding)

    def compute_loss(self) -> Tensor:
        """Return the squared error of a linear readout, on the trunk's last call.

        The readout is the trunk's layer `probe`, or else the least-squares fit to this batch.
        """
        tokens, x = self._tokens, self._embedding
        features = tokens.reshape(-1, CELLS, FEATURES).cpu().numpy()
        if not isinstance(x, Tensor) or not x.numel() or x.numel() % len(features):
            warnings.warn(_NO_EMBEDDING_MESSAGE, stacklevel=1)
            return tokens.new_zeros(())
        if x.shape[:-1] != tokens.shape[:-1]:
            x = x.movedim(1, -1)  # a convolution's channels
        x = x.reshape(len(features), -1)
        targets = torch.from_numpy(compute_open_sides(features)).to(x.device)
        layer = self._readout
        fits = isinstance(layer, nn.Linear) and layer.weight.shape == (targets.shape[1], x.shape[1])
        readout = layer(x) if layer and fits else _fit_readout(x, targets)
        return functional.mse_loss(readout, targets)

    def _record_tokens(self, _trunk: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._tokens = inputs[0]

    def _record_embedding(self, _embed: nn.Module, _inputs: object, embedding: Tensor) -> None:
        self._embedding = embedding


def _fit_readout(x: Tensor, targets: Tensor) -> Tensor:
    """Return the ridge regression of `targets` on `x`. Its weights get no gradient."""
    x = functional.pad(x, (0, 1), value=1)
    with torch.no_grad():
        gram = x.T @ x
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
        weights: Tensor = torch.linalg.solve(gram, x.T @ targets)
    return x @ weights


@compile_kernel
def compute_open_sides(features: Float32Array) -> Float32Array:
    """Return, per token and cell, whether a step can cross each side, and whether it is split."""
    targets = np.empty((*features.shape[:2], PROBE_TARGETS), np.float32)
    for token in range(len(features)):
        for cell in range(features.shape[1]):
            # The first 16 features are 4 × 4 pixels, of which 5, 6, 9 and 10 are the cell's.
            pixels = features[token, cell]
            for side, (first, second, step) in enumerate(_SIDES):
                targets[token, cell, side] = (
                    max(pixels[first], pixels[first + step]) < 0
                    or max(pixels[second], pixels[second + step]) < 0
                )
            targets[token, cell, 4] = pixels[5] == pixels[10] != pixels[6] == pixels[9]
    return targets.reshape(len(features), -1)
