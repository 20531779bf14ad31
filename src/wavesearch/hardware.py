"""The processor, the torch device and the memory use of this process."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import platform
import re
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from wavesearch.errors import InputError, is_out_of_memory

if TYPE_CHECKING:
    import torch


@cache
def get_core_count() -> int:
    """Return the number of cores that this process may use, within a container's CPU quota."""
    import joblib  # takes as long as several routes, so a single route does not call this

    return int(joblib.cpu_count())


@cache
def _read_system_file(path: Path) -> str:
    """Return "" where the file does not exist, as outside Linux."""
    return path.read_text() if os.access(path, os.R_OK) else ""


def supports_bf16(device_type: str = "cpu") -> bool:
    """Return whether the device has bf16 instructions; without them it is ten times slower."""
    if device_type != "cpu":  # reading a file would break the graph of a compiled loss
        return device_type == "cuda"
    return "bf16" in _read_system_file(Path("/proc/cpuinfo"))


def get_torch_device(name: str) -> torch.device:
    """Return the torch device `name`, or raise InputError if it cannot hold a tensor."""
    import torch

    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        if is_out_of_memory(error):
            raise
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        available = f"cpu or {accelerator.type}" if accelerator else "cpu"
        if accelerator and name.startswith(f"{accelerator.type}:"):
            available += f", with {torch.accelerator.device_count()} devices (one per process)"
        raise InputError(
            f"Cannot use the device {name!r}. This installation of torch offers {available}: "
            "set --device to that."
        ) from error


def set_torch_threads(thread_count: int | None) -> None:
    """Set torch's thread count. None keeps torch's own, limited to `get_core_count()`."""
    import torch

    torch.set_num_threads(thread_count or min(torch.get_num_threads(), get_core_count()))


def describe_hardware() -> str:
    """Return the GPU in use, the processor, the core count and the system, for records."""
    cpu_info = _read_system_file(Path("/proc/cpuinfo"))
    match = re.search(r"model name\s*: (.+)", cpu_info)
    processor = match[1] if match else platform.processor() or platform.machine()
    # Cloud processors of different generations share one name.
    simd = " (AVX-512)" if "avx512f" in cpu_info else " (AVX2)" if "avx2" in cpu_info else ""
    return f"{_describe_used_gpu()}{processor}{simd}, {get_core_count()} cores, {platform.system()}"


def _describe_used_gpu() -> str:
    torch = sys.modules.get("torch")
    is_used = torch and torch.cuda.is_initialized() and torch.cuda.max_memory_allocated()
    return f"{torch.cuda.get_device_name()}, " if torch and is_used else ""


def get_library_versions(*libraries: str) -> dict[str, str | None]:
    """Return each library's version, or None if it is not installed."""
    return {
        name: importlib.metadata.version(name) if importlib.util.find_spec(name) else None
        for name in libraries
    }


def get_peak_memory_mb() -> int | None:
    """Return the peak resident memory of this process in MiB, or None on Windows."""
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":  # here getrusage would include the parent process
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 2**10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**20
