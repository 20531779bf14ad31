"""Training in the processes that torchrun starts. With one process, all of it is a no-op."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from wavesearch.errors import RunError
from wavesearch.files import create_temporary_directory
from wavesearch.hardware import get_torch_device
from wavesearch.runs.run import CONFIG_FILE, find_run

_TIMEOUT = timedelta(hours=2)  # the other ranks wait while rank 0 validates


def get_process_count() -> int:
    return int(os.environ["WORLD_SIZE"]) if distributed.is_torchelastic_launched() else 1


def get_rank() -> int:
    """Return this process's index. Rank 0 writes the run."""
    return int(os.environ["RANK"]) if distributed.is_torchelastic_launched() else 0


@contextmanager
def join_process_group(device_name: str) -> Iterator[torch.device]:
    """Connect to the other processes, and yield this one's device: on CUDA, a GPU of its own."""
    is_distributed = get_process_count() > 1
    if is_distributed and device_name.partition(":")[0] == "cuda":
        device_name = f"cuda:{os.environ['LOCAL_RANK']}"
    if device_name.startswith("cuda:"):
        # Before any allocation, which would otherwise create a context on GPU 0.
        with suppress(AssertionError, AttributeError, RuntimeError):  # reported below
            torch.cuda.set_device(torch.device(device_name))
    device = get_torch_device(device_name)
    # Once per process: a second group would read the first one's addresses, and could hang.
    if is_distributed and not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=_TIMEOUT)
    # After an error, NCCL's teardown would wait for the other ranks until the timeout.
    atexit.unregister(distributed.destroy_process_group)
    yield device
    if is_distributed:
        atexit.register(distributed.destroy_process_group)


@contextmanager
def share_run(name: str | None) -> Iterator[str | None]:
    """Yield a name by which this rank finds the run `name`, which only rank 0 needs to have."""
    if name is None or get_process_count() == 1:
        yield name
    elif get_rank() == 0:
        run = find_run(name)
        code_paths = [code.file for code in run.custom_code.values() if code.file]
        paths = [run.directory / CONFIG_FILE, run.weights_path, *code_paths]
        gather_from_ranks({path.name: path.read_bytes() for path in paths})
        yield name
    else:
        with create_temporary_directory() as directory:
            for file_name, content in gather_from_ranks(dict[str, bytes]())[0].items():
                Path(directory, file_name).write_bytes(content)
            yield directory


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
