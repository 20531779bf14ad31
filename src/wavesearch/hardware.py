"""The processor, the torch device and the memory use of this process."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from wavesearch.errors import InputError

if TYPE_CHECKING:
    import torch

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUP = Path("/proc/self/cgroup")


def get_core_count() -> int:
    """Return the number of cores that this process may use, within a container's CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([core_count, *_read_cpu_quotas()])


def _read_cpu_quotas() -> Iterator[int]:
    """Yield the quota, in cores, of cgroup v1 and of each cgroup v2 that holds this process."""
    match = re.search(r"^0::/(.*)", _read_system_file(_PROCESS_CGROUP), re.MULTILINE)
    group = Path(match[1] if match else "")
    limits = [
        *([_CGROUP_ROOT / ancestor / "cpu.max"] for ancestor in (group, *group.parents)),
        [_CGROUP_ROOT / f"cpu/cpu.cfs_{name}_us" for name in ("quota", "period")],
    ]
    for paths in limits:
        values = " ".join(map(_read_system_file, paths)).split()
        if len(values) == 2 and values[0].isdigit():  # no quota is "max" or -1
            yield math.ceil(int(values[0]) / int(values[1]))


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
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        available = f"cpu or {accelerator.type}" if accelerator else "cpu"
        raise InputError(
            f"Cannot use the device {name!r}. This installation of torch offers {available}: "
            "set --device to that."
        ) from error


def set_torch_threads(thread_count: int | None) -> None:
    """Set torch's thread count. None keeps torch's own, reduced to the CPU quota."""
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
