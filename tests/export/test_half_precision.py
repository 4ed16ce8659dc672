import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from multibox import Detector, ImageError, ModelError, OptionError
from multibox.backends.onnx_runtime import OnnxRuntimeBackend
from multibox.backends.tensorrt.engine_file import facts_path, read_engine
from multibox.frames import as_host_frame
from multibox.model_files import parse_onnx
from multibox.preprocess import preprocess
from multibox_export.engines import build_engine_file
from multibox_export.half_precision import lower_nodes, to_half
from multibox_export.parity import compare
from multibox_export.probe_images import generated_shapes
from support.tampering import tampered_onnx, with_scaled_weight
from support.true_half import TrueHalfBackend

PHOTO = next(generated_shapes(1))


def prepared(path):
    return preprocess(as_host_frame(PHOTO), parse_onnx(path.read_bytes(), path)[1]).image


def naive_half(model):
    model = onnx.shape_inference.infer_shapes(model)
    with np.errstate(over="ignore"):
        lower_nodes(model.graph, keep=set())
    return model


def convolutions(model):
    return [node for node in model.graph.node if node.op_type == "Conv"]


def amplified(path, index, gain):
    """The same function, with one convolution's outputs `gain` times as large and the next one undoing it."""
    model = onnx.load(path)
    loud, following = convolutions(model)[index : index + 2]
    factors = dict.fromkeys(loud.input[1:], gain) | {following.input[1]: 1 / gain}
    for name, factor in factors.items():
        weight = next(tensor for tensor in model.graph.initializer if tensor.name == name)
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(factor), name))
    return model


def score_errors(path, *models):
    """In true half arithmetic, against the FP32 file."""
    images = prepared(path)[None]
    expected = OnnxRuntimeBackend(path).infer(images)[1]
    return [np.abs(TrueHalfBackend(model).infer(images)[1] - expected).max() for model in models]


def test_every_architecture_halves_and_builds(every_model, rtx, tmp_path):
    half = tmp_path / "half.onnx"
    onnx.save(to_half(onnx.load(every_model.onnx), [prepared(every_model.onnx)]), half)
    assert half.stat().st_size < 0.52 * every_model.onnx.stat().st_size
    assert build_engine_file(half, tmp_path / "half.engine", arch="sm86").spec.precision == "fp16"
    report = compare(OnnxRuntimeBackend(every_model.onnx), OnnxRuntimeBackend(half), [PHOTO])
    assert (report.first_difference, report.precision) == (None, "fp16")


def test_the_body_is_half_and_decoding_is_not(fast):
    source = onnx.load(fast.onnx)
    half = onnx.shape_inference.infer_shapes(to_half(source), check_type=True, strict_mode=True)
    assert source == onnx.load(fast.onnx)
    types = {value.name: value.type.tensor_type.elem_type for value in (*half.graph.value_info, *half.graph.output)}
    assert {types[node.output[0]] for node in convolutions(half)} == {onnx.TensorProto.FLOAT16}
    decoding = [node for node in half.graph.node if node.op_type in ("Softmax", "Log", "Sigmoid")]
    assert {types[node.output[0]] for node in decoding} == {onnx.TensorProto.FLOAT}
    assert compare(OnnxRuntimeBackend(fast.onnx), TrueHalfBackend(half)).first_difference is None


def test_vggs_normalisation_survives_large_activations(ssd300):
    loud = amplified(ssd300.onnx, 9, 64)  # conv4_3: its outputs fit in FP16, and the sum of their squares does not
    ours = to_half(loud, [prepared(ssd300.onnx)])
    naive_error, our_error = score_errors(ssd300.onnx, naive_half(loud), ours)
    assert naive_error > 0.1
    assert our_error < 0.02
    assert all(node.output[0].endswith(".fp16") for node in convolutions(ours))  # so the rule saved it


def test_a_convolution_that_overflows_stays_in_fp32(fast):
    loud = amplified(fast.onnx, 1, 2**15)
    ours = to_half(loud)
    naive_error, our_error = score_errors(fast.onnx, naive_half(loud), ours)
    assert not naive_error < 0.1
    assert our_error < 0.02
    assert [index for index, node in enumerate(convolutions(ours)) if not node.output[0].endswith(".fp16")] == [1, 2]


def test_only_fp32_converts(fast, tmp_path):
    model, spec = parse_onnx(fast.onnx.read_bytes(), fast.onnx)
    with pytest.raises(ImageError, match="no images"):
        to_half(model, [])
    onnx.helper.set_model_props(model, spec.in_precision("bf16").to_metadata())
    with pytest.raises(ModelError, match="is fp16"):
        to_half(to_half(model))
    onnx.helper.set_model_props(model, spec.in_precision("int8-tensorrt").to_metadata())
    with pytest.raises(ModelError, match=r"a\.onnx is int8-tensorrt.*FP32 ONNX file"):
        to_half(model, origin=tmp_path / "a.onnx")
    with pytest.raises(OptionError, match="export-ssd"):
        build_engine_file(fast.onnx, tmp_path / "a.engine", precision="int8")


def test_a_half_engine_belongs_to_the_fp32_file_it_came_from(cli, standin, fast, tmp_path):
    source, engine = shutil.copy(fast.onnx, tmp_path / "a.onnx"), tmp_path / "a.engine"
    assert "in fp16" in cli("build", source, "-o", engine, "--precision", "fp16").stdout
    with Detector(engine) as detector:
        assert detector.spec.precision == "fp16"
    tampered_onnx(source, source, with_scaled_weight)
    with pytest.raises(ModelError, match=r"stale.*--precision fp16"):
        Detector(engine)


def test_only_a_half_engine_has_the_newer_format(standin, fast, tmp_path):
    half, engine = tmp_path / "half.onnx", tmp_path / "a.engine"
    onnx.save(to_half(onnx.load(fast.onnx)), half)
    for source, precision, version in ((fast.onnx, None, 1), (half, "fp16", 2)):
        facts = build_engine_file(source, engine, precision=precision)
        stored = json.loads(facts_path(engine).read_text())
        assert (stored["format_version"], stored["spec"].get("precision", "absent")) == (version, precision or "absent")
        assert read_engine(engine).facts == facts
