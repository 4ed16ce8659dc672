"""The kernels under ThreadSanitizer and AddressSanitizer, which must catch planted faults, and compute-sanitizer."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from multibox.cuda.compiler import kernel_source

TESTS = Path(__file__).parents[2]
FLAGS = {"tsan": ["-fsanitize=thread"], "asan": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]}
FAULTS = {
    "tsan": ("suppressed[i] = false;\n    }\n    __syncthreads();", "suppressed[i] = false;\n    }", "data race"),
    "asan": ("min(first + 1, source_size - 1)", "first + 1", "heap-buffer-overflow"),
}


def run_under(sanitizer, source):
    from standins.host_kernels import compile_library

    def installed(name):
        path = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        return path if Path(path).is_absolute() else pytest.skip(f"needs {name}")

    if sys.platform != "linux":
        pytest.skip("preloads Linux libraries")
    environment = os.environ | {
        "LD_PRELOAD": f"{installed(f'lib{sanitizer}.so')} {installed('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:protect_shadow_gap=0",
        "TSAN_OPTIONS": "halt_on_error=1",
        "OPENBLAS_NUM_THREADS": "1",  # other libraries' threads are not instrumented
        "OPENCV_FOR_THREADS_NUM": "1",
    }
    fixed_addresses = ["setarch", platform.machine(), "-R"]  # older sanitizers cannot take newer kernels' layouts
    command = [sys.executable, "-m", "support.under_sanitizer", compile_library(source, *FLAGS[sanitizer])]
    return subprocess.run(
        fixed_addresses + command, cwd=TESTS, env=environment, capture_output=True, text=True, timeout=600, check=False
    )


@pytest.mark.parametrize("sanitizer", FLAGS)
def test_the_kernels_are_clean(standin, sanitizer):
    result = run_under(sanitizer, kernel_source())
    assert (result.returncode, result.stdout) == (0, "all cases ran\n"), result.stderr


@pytest.mark.parametrize("sanitizer", FLAGS)
def test_a_planted_fault_is_caught(standin, sanitizer):
    right, wrong, report = FAULTS[sanitizer]
    assert kernel_source().count(right) == 1
    assert report in run_under(sanitizer, kernel_source().replace(right, wrong)).stderr


def assert_compute_sanitizer_is_clean(options, *arguments):
    program = shutil.which("compute-sanitizer") or pytest.skip("needs compute-sanitizer")
    # cuda-bindings probes the driver for functions that it may lack. A failure of one of our own calls raises.
    command = [program, "--error-exitcode=1", "--report-api-errors=no", *options, sys.executable, *arguments]
    result = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert "SUMMARY: 0 " in result.stdout


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_compute_sanitizer_on_the_pipeline(real_gpu, tool):
    assert_compute_sanitizer_is_clean([f"--tool={tool}"], "-m", "support.under_sanitizer")


def test_compute_sanitizer_on_the_depthwise_kernel(real_gpu, fast):
    program = f"""
import numpy, torch
from multibox_train.checkpoints import load_checkpoint
from multibox_train.torch_executor import open_on_gpu
for precision in ("fp32", "fp16"):
    backend = open_on_gpu(load_checkpoint({str(fast.checkpoint)!r}), torch.device("cuda:0"), precision)
    backend.infer(numpy.zeros((2, 96, 160, 3), "uint8"))
"""
    assert_compute_sanitizer_is_clean(["--kernel-name=kns=depthwise"], "-c", program)
