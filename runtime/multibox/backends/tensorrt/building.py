"""From an ONNX file to a plan."""

from contextlib import nullcontext
from pathlib import Path

from multibox.backends.tensorrt.engine_file import MAX_BATCH, Engine, EngineFacts, Target, sha256, this_platform
from multibox.backends.tensorrt.library import Library
from multibox.cuda.context import primary_context
from multibox.devices import Gpu
from multibox.errors import ModelError, OptionError
from multibox.int8_forms import check_runs_on_gpu
from multibox.model_files import parse_onnx
from multibox.spec import INPUT_NAME

DEFAULT_MAX_BATCH = 8


def target_for(library: Library, where: Gpu | str) -> Target:
    """`where` is a GPU of this machine, or an architecture's name."""
    arch, name = (where.arch, where.name) if isinstance(where, Gpu) else (where, None)
    return Target(library.name, library.version, this_platform(), arch, None if library.is_rtx else name)


def build_engine(content: bytes, origin: Path, library: Library, where: Gpu | str, max_batch: int) -> Engine:
    """Build the ONNX model in `content`, tuned for one frame. Its precision is the graph's own, and TF32 is off.

    Only TensorRT-RTX can build for an architecture's name, with no GPU.
    """
    if not 1 <= max_batch <= MAX_BATCH:
        raise OptionError(f"--max-batch is from 1 to {MAX_BATCH}, not {max_batch}.")
    spec = parse_onnx(content, origin)[1]
    check_runs_on_gpu(spec, origin)
    target = target_for(library, where)
    library.check_supports(target.arch)
    library.errors.clear()
    with primary_context(where) if isinstance(where, Gpu) else nullcontext():
        plan = _build_plan(content, origin, library, target.arch, spec.tensor_shapes[INPUT_NAME], max_batch)
    facts = EngineFacts(
        format_version=spec.format_version,
        engine_sha256=sha256(plan),
        onnx_sha256=sha256(content),
        target=target,
        max_batch=max_batch,
        spec=spec,
    )
    return Engine(plan, facts)


def _build_plan(
    content: bytes, origin: Path, library: Library, arch: str, shape: tuple[int, ...], max_batch: int
) -> bytes:
    api = library.api
    builder = library.start(api.Builder)
    network = builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = api.OnnxParser(network, library.logger)
    if not parser.parse(content):
        library.errors.clear()
        library.errors.extend(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise library.failure(ModelError, f"read {origin}")
    config = builder.create_builder_config()
    config.clear_flag(api.BuilderFlag.TF32)
    profile = builder.create_optimization_profile()
    profile.set_shape(INPUT_NAME, (1, *shape), (1, *shape), (max_batch, *shape))
    config.add_optimization_profile(profile)
    if library.is_rtx:
        config.set_flag(api.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or its engines cannot be captured in a graph
        config.num_compute_capabilities = 1
        config.set_compute_capability(library.rtx_targets[arch], 0)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise library.failure(ModelError, f"build {origin}")
    return bytes(plan)
