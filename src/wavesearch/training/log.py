"""What training reports as it goes: the progress bar, a JSON Lines file, and TensorBoard."""

from __future__ import annotations

import importlib.util
import math
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from wavesearch.errors import RunError
from wavesearch.evaluation.statistics import format_percent
from wavesearch.training.checkpoint import TrainingState
from wavesearch.training.output import OutputDirectory
from wavesearch.training.recipe import Recipe

LOSS_POINT_COUNT = 200  # in the loss curve
TENSORBOARD_DIRECTORY = "tensorboard"


class TrainingLog:
    """Adds losses and validations to `state`, and reports them in `output`."""

    def __init__(self, output: OutputDirectory, state: TrainingState, recipe: Recipe) -> None:
        self._output, self._state, self._recipe = output, state, recipe
        self._pending_losses: list[dict[str, Tensor]] = []
        self._latest: dict[str, str] = {}
        output.restart_log(state.step)
        self._tensorboard: Any = None
        if importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import writer

            directory = str(output.path / TENSORBOARD_DIRECTORY)
            self._tensorboard = writer.SummaryWriter(directory, purge_step=state.step + 1)
        self._bar = tqdm(
            total=recipe.steps, initial=state.step, unit="step", mininterval=1, disable=None
        )

    def add_step(self, loss: Tensor, terms: Mapping[str, Tensor]) -> None:
        """Collect a step's `loss` and its `terms`, and report their means at intervals."""
        self._pending_losses.append(
            {"loss": loss} | {f"loss/{name}": terms[name] for name in terms}
        )
        step, optimizer = self._state.step, self._recipe.optimizer
        self._bar.update()
        if step % max(self._recipe.steps // LOSS_POINT_COUNT, 1):
            return
        means = {
            name: float(torch.stack([losses[name] for losses in self._pending_losses]).mean())
            for name in self._pending_losses[0]
        }
        self._pending_losses.clear()
        if not math.isfinite(mean := means["loss"]):
            raise RunError(
                f"Loss is {mean} at step {step}. Lower optimizer.rate ({optimizer.rate}) or "
                f"optimizer.muon_rate ({optimizer.muon_rate})."
            )
        self._state.losses.append((step, mean))
        self._report(means, {"loss": f"{mean:.4f}"})

    def add_validation(self, success_rates: dict[str, float]) -> None:
        self._state.validations.append((self._state.step, success_rates))
        self._output.write_plot(self._state)
        self._report(
            {f"solved/{name}": rate for name, rate in success_rates.items()},
            {name: f"{format_percent(rate)}%" for name, rate in success_rates.items()},
        )

    def print_progress(self) -> None:
        """Print the latest values, where stderr is not a terminal and so has no progress bar."""
        if self._bar.disable:
            suffix = "".join(f", {name} {value}" for name, value in self._latest.items())
            print(f"Step {self._state.step} of {self._recipe.steps}{suffix}", file=sys.stderr)

    def close(self) -> None:
        self._bar.close()
        if self._tensorboard:
            self._tensorboard.close()

    def _report(self, values: Mapping[str, float], labels: Mapping[str, str]) -> None:
        step, seconds = self._state.step, round(self._state.seconds, 1)
        self._output.append_log({"step": step, "seconds": seconds, **values})
        for name, value in values.items() if self._tensorboard else ():
            self._tensorboard.add_scalar(name, value, step)
        self._latest |= labels
        self._bar.set_postfix(self._latest, refresh=False)
