"""Training in the processes that torchrun starts. With one process, all of it is a no-op."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from wavesearch.errors import RunError

_TIMEOUT = timedelta(hours=2)  # the other ranks wait while rank 0 validates


def get_process_count() -> int:
    return int(os.environ["WORLD_SIZE"]) if distributed.is_torchelastic_launched() else 1


def get_rank() -> int:
    """Return this process's index. Rank 0 writes the run."""
    return int(os.environ["RANK"]) if distributed.is_torchelastic_launched() else 0


def join_process_group(device: torch.device) -> torch.device:
    """Connect to the other processes, and return this one's device: on CUDA, a GPU of its own."""
    if get_process_count() == 1:
        return device
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    # Once per process: a second group would read the first one's addresses, and could hang.
    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=_TIMEOUT)
        atexit.register(distributed.destroy_process_group)
    return device


class _LossModule(nn.Module):
    """Tasks call parts of their model, so DistributedDataParallel wraps the whole loss."""

    def __init__(self, model: nn.Module, compute_loss: Callable[[int], Tensor]) -> None:
        super().__init__()
        self.model, self._compute_loss = model, compute_loss

    def forward(self, step: int) -> Tensor:
        return self._compute_loss(step)


def average_gradients(
    model: nn.Module, compute_loss: Callable[[int], Tensor]
) -> Callable[[int], Tensor]:
    """Return `compute_loss`, such that its backward pass averages the gradients of all ranks."""
    if get_process_count() == 1:
        return compute_loss
    return DistributedDataParallel(_LossModule(model, compute_loss), find_unused_parameters=True)


def sum_over_ranks(*values: float) -> list[float]:
    """Return the sum of each of `values` over all ranks."""
    if get_process_count() == 1:
        return list(values)
    with _wrap_peer_errors():
        distributed.all_reduce(sums := torch.tensor(values, dtype=torch.float64))
    return sums.tolist()


def gather_from_ranks[T](value: T) -> list[T]:
    """Return each rank's `value`, in rank order."""
    if get_process_count() == 1:
        return [value]
    values: list[Any] = [None] * get_process_count()
    with _wrap_peer_errors():
        distributed.all_gather_object(values, value)
    return values


@contextmanager
def _wrap_peer_errors() -> Iterator[None]:
    """Rank 0 alone validates the output and the loss, so its errors close the others' sockets."""
    try:
        yield
    except RuntimeError as error:
        raise RunError(
            f"Rank {get_rank()} lost its connection to another process. See that one's error."
        ) from error
