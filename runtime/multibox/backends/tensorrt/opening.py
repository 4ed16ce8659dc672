"""Opening an engine: one that the user names, or the cached one for an ONNX file."""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from filelock import FileLock
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from multibox.backends.tensorrt.building import DEFAULT_MAX_BATCH, build_engine, target_for
from multibox.backends.tensorrt.engine_file import (
    Engine,
    read_engine,
    rebuild_hint,
    sha256,
    source_beside,
    write_engine,
)
from multibox.backends.tensorrt.executor import EngineExecutor
from multibox.backends.tensorrt.library import Library, installed_library, load_library
from multibox.cache import cache_path
from multibox.cuda.pipeline import CudaPipeline
from multibox.devices import Gpu, find_gpu
from multibox.errors import ModelError
from multibox.extras import is_installed
from multibox.model_files import read_model_bytes


def open_engine(path: Path, ordinal: int) -> CudaPipeline:
    """Run a named engine, unless it is older than the ONNX file of its name, or was built for something else."""
    engine = read_engine(path)
    gpu = find_gpu(ordinal)  # before TensorRT is touched: with no driver, it crashes
    source, hint = source_beside(path, engine.facts.spec.precision), rebuild_hint(path, engine.facts.spec.precision)
    if source.is_file() and sha256(read_model_bytes(source)) != engine.facts.onnx_sha256:
        raise ModelError(f"{path} is stale: it was not built from the {source.name} beside it. {hint}")
    built_with = engine.facts.target.library
    try:
        return _start(engine, path, load_library(built_with) if is_installed(built_with) else installed_library(), gpu)
    except ModelError as error:
        raise ModelError(f"{error} {hint}") from error


def open_onnx(path: Path, ordinal: int) -> CudaPipeline:
    """Run an ONNX file's engine, which is built once for its content, the TensorRT version and the GPU."""
    gpu, content = find_gpu(ordinal), read_model_bytes(path)
    library, digest = installed_library(), sha256(content)
    library.check_supports(gpu.arch)
    cached = cache_path("engine", digest, target_for(library, gpu), DEFAULT_MAX_BATCH)

    def start_cached() -> CudaPipeline | None:
        with suppress(ModelError):  # missing, damaged or foreign
            if (engine := read_engine(cached)).facts.onnx_sha256 == digest:
                return _start(engine, cached, library, gpu)
        return None

    if pipeline := start_cached():
        return pipeline
    console = Console(file=sys.stderr, markup=False, highlight=False, soft_wrap=True)
    console.print(f"Building a {library} engine of {path} for {gpu.name}. This happens once, and can take minutes.")
    with FileLock(cached.with_suffix(".lock")):
        if pipeline := start_cached():  # another process built it while we waited
            return pipeline
        columns = SpinnerColumn(), "Building", TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            progress.add_task("")
            engine = build_engine(content, path, library, gpu, DEFAULT_MAX_BATCH)
        write_engine(cached, engine)
    return _start(engine, cached, library, gpu)


def _start(engine: Engine, origin: Path, library: Library, gpu: Gpu) -> CudaPipeline:
    built, here = msgspec.structs.asdict(engine.facts.target), msgspec.structs.asdict(target_for(library, gpu))
    if differences := [f"{key} {built[key]}, not {here[key]}" for key in built if built[key] != here[key]]:
        raise ModelError(f"{origin} was built for {'; '.join(differences)}.")
    executor = partial(EngineExecutor, library, engine, origin)
    return CudaPipeline(engine.facts.spec, gpu, "tensorrt", engine.facts.max_batch, executor)
