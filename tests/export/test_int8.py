from collections import Counter
from unittest.mock import MagicMock

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import Image

from multibox.frames import as_host_frame
from multibox.model_files import parse_onnx
from multibox.preprocess import preprocess
from multibox_export.calibration import equalise, observe
from multibox_export.edge_softmax import replace_edge_softmax
from multibox_export.engines import build_engine_file
from multibox_export.lowering import Graph, Lowering
from multibox_export.probe_images import generated_shapes
from multibox_export.quantisation import Quantiser
from multibox_train.data import Sample
from support.tiny_onnx import tiny_onnx


def opened(path, count=8):
    model, spec = parse_onnx(path.read_bytes(), path)
    return model, spec, [preprocess(as_host_frame(image), spec).image for image in generated_shapes(count)]


def offsets(model, images):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(["offsets"], {"images": np.stack(images)})[0]


def error(model, exact, images):
    return float(np.abs(offsets(model, images) - offsets(exact, images)).mean())


def convolutions(model):
    return [node for node in model.graph.node if node.op_type == "Conv"]


def weights(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def test_every_architecture_equalises_exactly_and_builds_in_int8(rtx, every_model, tmp_path):
    model, spec, images = opened(every_model.onnx, 1)
    quantiser = Quantiser(model, spec, images)
    before, after = weights(model), weights(quantiser._model)
    assert any(not np.array_equal(before[name], after[name]) for name in before)
    expected = offsets(model, images)
    assert np.abs(offsets(quantiser._model, images) - expected).max() < 1e-3 * np.ptp(expected)
    for_gpus = quantiser.quantise("int8-tensorrt")
    stored = weights(for_gpus)
    points = [stored[node.input[2]] for node in for_gpus.graph.node if node.op_type == "DequantizeLinear"]
    assert len(points) > len(convolutions(model))
    assert all(point.dtype == np.int8 and not point.any() for point in points)
    onnx.save(for_gpus, tmp_path / "a.onnx")
    assert build_engine_file(tmp_path / "a.onnx", tmp_path / "a.engine", arch="sm89").spec.precision == "int8-tensorrt"


@pytest.fixture(scope="module")
def for_cpus(fast):
    return Quantiser(*opened(fast.onnx)).quantise("int8")


@pytest.mark.parametrize("in_float", [0, 2])
def test_onnx_runtime_runs_all_but_the_heads_and_the_float_layers_in_integers(fast, tmp_path, in_float):
    model, spec, images = opened(fast.onnx, 2)
    for_cpus = Quantiser(model, spec, images).quantise("int8", [node.name for node in convolutions(model)[:in_float]])
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(for_cpus.SerializeToString(), options)
    kinds = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (kinds["QLinearConv"] + 4 + in_float, kinds["Conv"] + kinds["FusedConv"]) == (
        len(convolutions(model)),
        4 + in_float,
    )


def test_a_float_layer_whose_input_others_quantise_reads_it_unrounded(fast):
    """Otherwise ONNX Runtime quantises its weights too, with one scale for all."""
    model, spec, images = opened(fast.onnx, 2)
    readers = Counter(node.input[0] for node in convolutions(model))
    shared = next(node for node in convolutions(model) if readers[node.input[0]] > 1)
    lowered = Quantiser(model, spec, images).quantise("int8", [shared.name])
    assert [node.input[:2] for node in convolutions(lowered) if node.name == shared.name] == [shared.input[:2]]
    assert any(node.op_type == "QuantizeLinear" and node.input[0] == shared.input[0] for node in lowered.graph.node)


def test_openvino_runs_every_convolution_in_integers(for_cpus, tmp_path):
    from multibox.backends.open_vino import OpenVinoBackend
    from multibox.extras import is_installed

    if not is_installed("openvino"):
        pytest.skip("needs OpenVINO")
    onnx.save(for_cpus, tmp_path / "a.onnx")
    layers = [
        node.get_rt_info() for node in OpenVinoBackend(tmp_path / "a.onnx")._network.get_runtime_model().get_ops()
    ]
    used = [
        layer["runtimePrecision"].astype(str) for layer in layers if "Convolution" in layer["layerType"].astype(str)
    ]
    assert (len(used), set(used) <= {"u8", "i8"}) == (len(convolutions(for_cpus)), True)


def test_boxes_and_classes_share_no_scale_and_weights_cannot_saturate(for_cpus):
    after_heads = {node.output[0] for node in convolutions(for_cpus) if weights_of(for_cpus, node).shape[0] == 64 + 3}
    assert len(after_heads) == 4
    for node in for_cpus.graph.node:
        if after_heads.intersection(node.input):
            assert node.op_type != "QuantizeLinear"
            after_heads.update(node.output)
    assert {"offsets", "scores"} <= after_heads
    largest = max(np.abs(weights_of(for_cpus, node).astype(int)).max() for node in convolutions(for_cpus))
    assert 2 * 255 * largest < 2**15


def weights_of(model, convolution):
    [source] = [node for node in model.graph.node if node.output[0] == convolution.input[1]]
    return numpy_helper.to_array(next(one for one in model.graph.initializer if one.name == source.input[0]))


def with_a_loud_channel(model, layer, gain):
    """The same function, but one channel between two convolutions dwarfs the rest."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    writer, reader = convolutions(model)[layer : layer + 2]
    for name, axis, factor in ((writer.input[1], 0, gain), (writer.input[2], 0, gain), (reader.input[1], 1, 1 / gain)):
        values = numpy_helper.to_array(tensors[name]).copy()
        np.moveaxis(values, axis, 0)[0] *= factor
        tensors[name].CopyFrom(numpy_helper.from_array(values, name))
    return reader.name


def test_the_sensitive_layer_is_found_and_keeping_it_in_float_helps(fast):
    model, spec, images = opened(fast.onnx, 4)
    reader = with_a_loud_channel(model, 3, 3000)
    quantiser = Quantiser(model, spec, images)
    assert quantiser.layers[quantiser.best_in_float()[0]] == reader
    errors = [error(quantiser.quantise("int8", kept), model, images) for kept in ((), [reader])]
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("step", ["multibox_export.quantisation.equalise", "_correct_biases"])
def test_each_refinement_lowers_the_error(fast, monkeypatch, step):
    model, spec, images = opened(fast.onnx)
    with_a_loud_channel(model, 3, 16 if "equalise" in step else 1)
    with_it = error(Quantiser(model, spec, images).quantise("int8"), model, images)
    monkeypatch.setattr(*[step] if "." in step else (Quantiser, step), lambda *_: None)
    assert with_it < 0.96 * error(Quantiser(model, spec, images).quantise("int8"), model, images)


def test_equalising_keeps_its_own_record_of_the_activations_true(fast):
    model, _, images = opened(fast.onnx, 2)
    names = [node.input[0] for node in convolutions(model)]
    equalise(model, recorded := observe(model, names, images, None))
    for name, measured in observe(model, names, images, None).items():
        np.testing.assert_allclose(recorded[name], measured, atol=1e-3)


@pytest.mark.parametrize("few", [0, 16])
def test_the_faster_softmax_gives_the_same_offsets(fast, for_cpus, monkeypatch, few):
    monkeypatch.setattr("multibox_export.edge_softmax.FEW_CLASSES", few)
    model, spec, images = opened(fast.onnx, 2)
    expected = offsets(model, images)
    replace_edge_softmax(model.graph, len(spec.labels))
    onnx.checker.check_model(model, full_check=True)
    assert not any(node.op_type == "Softmax" for node in (*model.graph.node, *for_cpus.graph.node))
    np.testing.assert_allclose(offsets(model, images), expected, atol=1e-4)


def test_the_faster_softmax_survives_logits_whose_exponentials_do_not_fit_fp32():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        edges (float[1,64] images) => (float[1,4] offsets) <int64[2] split = {4, 16}, int64[2] whole = {1, 64}> {
            logits = Identity(images)
            by_edge = Reshape(logits, split)
            shares = Softmax(by_edge)
            joined = Reshape(shares, whole)
            offsets = MatMul(joined, matrix)
        }""")
    matrix = np.kron(np.eye(4), np.arange(16)[:, None]).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(matrix, "matrix"))
    replace_edge_softmax(model.graph, 1)
    assert "Softmax" not in {node.op_type for node in model.graph.node}
    logits = np.zeros((4, 16), np.float32)
    logits[0, 15], logits[1] = 200, -200
    np.testing.assert_allclose(offsets(model, [logits.ravel()]), [[15, 7.5, 7.5, 7.5]], atol=1e-4)


@pytest.mark.parametrize(("precision", "step", "place"), [("int8", "Quantiser", 2), ("fp16", "to_half", 1)])
def test_calibration_sees_a_photo_as_the_detector_does(tmp_path, monkeypatch, precision, step, place):
    Image.new("RGB", (90, 60), (200, 100, 0)).save(photo := tmp_path / "photo.png")
    model, spec, _ = opened(tiny_onnx(tmp_path / "model.onnx"), 0)
    monkeypatch.setattr(f"multibox_export.lowering.{step}", spy := MagicMock(return_value=MagicMock()))
    Lowering(Graph(model.SerializeToString(), spec), [Sample.of(photo, [])]).lowered(precision)
    np.testing.assert_array_equal(spy.call_args.args[place], [preprocess(as_host_frame(photo), spec).image])
