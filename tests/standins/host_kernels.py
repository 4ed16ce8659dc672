"""The kernels' own source, compiled for the host behind shim.hpp."""

import atexit
import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from multibox.cuda.compiler import kernel_source
from multibox.cuda.program import KERNEL_SIGNATURES


def compile_library(source, *flags, names=tuple(KERNEL_SIGNATURES)):
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    exports = "".join(f"EXPORT({name})\n" for name in names)
    (folder / "kernels.cpp").write_text(Path(__file__).with_name("shim.hpp").read_text() + source + exports)
    options = ["-std=c++20", "-O1", "-g", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC", "-pthread"]
    subprocess.run(["g++", *options, *flags, "kernels.cpp", "-o", "kernels.so"], cwd=folder, check=True)
    return folder / "kernels.so"


@cache
def build_kernels():
    return compile_library(kernel_source())


def launch(library, name, grid, threads, packed):
    entry = getattr(library, f"launch_{name}")
    entry.restype = ctypes.c_bool
    assert entry(*grid, threads, packed, ctypes.c_size_t(len(packed))), f"{name} takes other parameters"
