"""Device names, and what hardware is here. Needs no optional library, so it can explain their absence."""

import ctypes
import os
import platform
import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from multibox.cpu_quota import cpu_quota
from multibox.errors import DeviceError, OptionError

MAX_THREADS = 1024
MAX_DEFAULT_THREADS = 8  # small networks only lose time to more
CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


class Gpu(NamedTuple):
    """`arch` is the compute capability as in "sm90"; `cuda_version` is the driver's, 13000 for 13.0."""

    ordinal: int
    name: str
    arch: str
    cuda_version: int

    def __str__(self) -> str:
        return f"cuda:{self.ordinal} ({self.name})"


def gpu_ordinal(device: str) -> int | None:
    """N for "cuda:N", 0 for "cuda", and None for "cpu"."""
    match = re.fullmatch(r"cpu|(cuda)(?::(\d+))?", str(device).strip().lower())
    if not match:
        raise OptionError(f"The device is 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    return int(match[2] or 0) if match[1] else None


def find_gpu(ordinal: int) -> Gpu:
    gpus = list_gpus()
    if ordinal >= len(gpus):
        raise DeviceError(f"There is no cuda:{ordinal}. This machine has {', '.join(map(str, gpus))}.")
    return gpus[ordinal]


def has_gpu() -> bool:
    try:
        return bool(list_gpus())
    except DeviceError:
        return False


@cache
def list_gpus() -> tuple[Gpu, ...]:
    """Every visible GPU, or a `DeviceError` that says why there is none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise DeviceError(
            "No NVIDIA driver is installed. Install one, or use device 'cpu' with anything but an engine."
        ) from error

    def query(function: str, *arguments: object) -> int:
        answer = ctypes.c_int()
        getattr(driver, function)(ctypes.byref(answer), *arguments)
        return answer.value

    status = driver.cuInit(0)
    if status or not query("cuDeviceGetCount"):
        raise DeviceError(
            f"The NVIDIA driver offers no GPU (CUDA error {status}). Check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "or use device 'cpu' with anything but an engine."
        )
    gpus = []
    for ordinal in range(query("cuDeviceGetCount")):
        handle, name = query("cuDeviceGet", ordinal), ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), handle)
        major, minor = (query("cuDeviceGetAttribute", attribute, handle) for attribute in CAPABILITY_ATTRIBUTES)
        gpus.append(Gpu(ordinal, name.value.decode(), f"sm{major}{minor}", query("cuDriverGetVersion")))
    return tuple(gpus)


def cpu_count() -> int:
    """The cores that this process may use. Part of a core in a quota does not count: a thread on it is throttled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, cpu_quota() or cores)))


def thread_count(threads: int | None) -> int:
    if threads is None:
        return min(cpu_count(), MAX_DEFAULT_THREADS)
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise OptionError(f"threads is a whole number from 1 to {MAX_THREADS}, not {threads!r}.")
    return threads


def cpu_name() -> str:
    return _cpu_info("model name") or platform.processor() or platform.machine()


def cpu_has_bfloat16() -> bool:
    """False where the system does not say."""
    return "avx512_bf16" in _cpu_info("flags").split()


def cpu_has_vnni() -> bool:
    """Whether it is an x86 CPU that sums 8-bit products in 32 bits. False where the system does not say."""
    return not {"avx_vnni", "avx512_vnni"}.isdisjoint(_cpu_info("flags").split())


def _cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(rf"^{field}\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return match[1] if match else ""
