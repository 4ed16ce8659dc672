"""What a model file says about itself, read without running it."""

from pathlib import Path
from typing import Any

import msgspec

from multibox.backends.tensorrt.engine_file import read_engine
from multibox.model_files import is_pretrained, model_kind, parse_onnx, read_checkpoint_spec, read_model_bytes
from multibox_export.loading import require_training


def inspect_file(path: Path) -> dict[str, Any]:
    """JSON-ready facts: the kind, the spec and the tensors, with an ONNX file's opset or an engine's build."""
    kind, file, details = model_kind(path), path, {}
    if is_pretrained(path):
        require_training()
        from multibox_train.importers.pretrained import pretrained_network, pretrained_weights

        spec, file = pretrained_network(path).spec, pretrained_weights(path)
    elif kind == "checkpoint":
        spec = read_checkpoint_spec(path)
    elif kind == "onnx":
        model, spec = parse_onnx(read_model_bytes(path), path)
        opset = next((entry.version for entry in model.opset_import if not entry.domain), None)
        details = {"opset": opset, "ir_version": model.ir_version}
    else:
        facts = read_engine(path).facts
        spec = facts.spec
        details = msgspec.to_builtins(facts.target) | {"max_batch": facts.max_batch, "onnx_sha256": facts.onnx_sha256}
    return {
        "file": str(file),
        "kind": kind,
        "bytes": file.stat().st_size,
        "spec": msgspec.to_builtins(spec),
        "tensors": {name: ["batch", *shape] for name, shape in spec.tensor_shapes.items()},
        "details": details,
    }
