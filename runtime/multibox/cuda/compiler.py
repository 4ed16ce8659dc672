"""Compiling the kernels with NVRTC, once for each GPU architecture."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from multibox.boxes import MAX_LOG_RATIO
from multibox.cache import cache_path
from multibox.errors import DeviceError, MissingExtraError
from multibox.extras import install_command, require
from multibox.outputs import write_atomically
from multibox.preprocess import LETTERBOX_GREY
from multibox.spec import MAX_CANDIDATES

KERNEL_FILES = ("frame.cu", "resize.cu", "select.cu", "postprocess.cu")
OPTIONS = ("--std=c++17", "--fmad=false")  # a fused multiply-add would round differently from NumPy
DIGEST_BYTES = 32


def kernel_source() -> str:
    """The pipeline's kernels as one text, after the constants that they share with the Python reference."""
    constants = (
        f"constexpr int MAX_CANDIDATES = {MAX_CANDIDATES}, LETTERBOX_GREY = {LETTERBOX_GREY};\n"
        f"constexpr float MAX_LOG_RATIO = {MAX_LOG_RATIO}f;\n"
    )
    folder = Path(__file__).with_name("kernels")
    return constants + "".join(f'#line 1 "{name}"\n{(folder / name).read_text()}' for name in KERNEL_FILES)


def nvrtc_version() -> tuple[int, int]:
    nvrtc = require("cuda.bindings.nvrtc", "gpu")
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:  # the bindings look for the library on their first call
        raise MissingExtraError(f"NVRTC's library is missing. Install it: {install_command('gpu')}") from error
    return major, minor


def cached_cubin(source: str, arch: str) -> bytes:
    path = cache_path("cubin", source, OPTIONS, arch, nvrtc_version())
    with suppress(OSError):
        stored = path.read_bytes()
        digest, cubin = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
        if hashlib.sha256(cubin).digest() == digest:  # the driver takes no length, and would read past a cut file
            return cubin
    cubin = compile_cubin(source, arch)
    write_atomically(path, hashlib.sha256(cubin).digest() + cubin)
    return cubin


def compile_cubin(source: str, arch: str) -> bytes:
    """Machine code for `arch`, as in "sm90". Needs no GPU."""
    version = nvrtc_version()
    nvrtc = require("cuda.bindings.nvrtc", "gpu")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"multibox.cu", 0, [], [])

    def fetch(size_of: Any, read: Any) -> bytes:
        buffer = bytearray(size_of(program)[1])
        read(program, buffer)
        return bytes(buffer)

    try:
        options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture=sm_{arch.removeprefix('sm')}")]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace").strip("\0\n")
            raise DeviceError(
                f"NVRTC {version[0]}.{version[1]} cannot compile the kernels for {arch}: {log}. "
                "Install an NVRTC that supports this GPU."
            )
        return fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
