import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from multibox import Detector, MissingExtraError, ModelError, OptionError
from multibox.backends import open_vino
from multibox.backends.onnx_runtime import OnnxRuntimeBackend
from multibox.backends.open_vino import OpenVinoBackend
from multibox.extras import is_installed
from support.cases import noise
from support.tampering import tampered_onnx
from support.tiny_onnx import tiny_onnx

pytestmark = pytest.mark.skipif(not is_installed("openvino"), reason="needs OpenVINO")


def images_for(backend, count):
    return noise(count, backend.spec.height, backend.spec.width, 3)


def largest_difference(first, second):
    return max(np.abs(one - other).max() for one, other in zip(first, second, strict=True))


def test_an_fp32_model_runs_in_fp32(fast):
    images = images_for(backend := OpenVinoBackend(fast.onnx), 3)
    assert largest_difference(backend.infer(images), OnnxRuntimeBackend(fast.onnx).infer(images)) < 1e-3


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "bf16"])
@pytest.mark.parametrize("native", [False, True])
def test_only_a_bf16_model_on_a_cpu_with_bfloat16_runs_in_it(tmp_path, monkeypatch, precision, native):
    if native and not open_vino.has_bfloat16():
        pytest.skip("needs a CPU with bfloat16")
    monkeypatch.setattr(open_vino, "has_bfloat16", lambda: native)
    backend = OpenVinoBackend(tiny_onnx(tmp_path / "model.onnx", precision))
    used = backend._network.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    assert used == ("bf16" if native and precision == "bf16" else "f32")


@pytest.mark.parametrize("divided", [False, True])
def test_any_thread_and_any_batch_give_the_same_answers_which_the_caller_keeps(fast, divided):
    whole = OpenVinoBackend(fast.onnx, threads=2)
    backend, images = whole.single_threaded() if divided else whole, images_for(whole, 24)
    expected = OpenVinoBackend(fast.onnx, threads=1).infer(images)
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(backend.infer, np.split(images, [1, 1, 2, 5, 6, 7, 12, 13])))
    assert largest_difference(map(np.concatenate, zip(*answers, strict=True)), expected) < 1e-4
    assert backend.threads == (1 if divided else 2)
    whole.close()
    with pytest.raises(OptionError, match="closed"):
        backend.infer(images)


@pytest.mark.parametrize("zero_point", [np.uint8(0), np.uint8(114), np.uint8(255), np.int8(0)], ids=repr)
def test_moving_the_transpose_changes_no_value(tmp_path, monkeypatch, zero_point):
    def layers(backend):
        return [node.get_rt_info()["layerType"].astype(str) for node in backend._network.get_runtime_model().get_ops()]

    moved = OpenVinoBackend(path := tiny_onnx(tmp_path / "model.onnx", "int8", zero_point))
    monkeypatch.setattr(open_vino, "quantise_before_transposing", lambda *_: None)
    plain, images = OpenVinoBackend(path), images_for(moved, 2)
    assert largest_difference(moved.infer(images), plain.infer(images)) == 0
    assert (sorted(layers(moved)) != sorted(layers(plain))) == (zero_point.dtype == np.uint8)


@pytest.mark.parametrize("images", [noise(1, 1, 1, 3), np.zeros((1, 48, 64, 3), np.float32)])
def test_wrong_images_are_not_broadcast_or_cast(tmp_path, images):
    with pytest.raises(OptionError, match="uint8 images"):
        OpenVinoBackend(tiny_onnx(tmp_path / "model.onnx")).infer(images)


def test_a_graph_that_it_cannot_read_is_named(fast, tmp_path):
    path = tampered_onnx(fast.onnx, tmp_path / "odd.onnx", lambda model: setattr(model.graph.node[3], "op_type", "Odd"))
    with pytest.raises(ModelError, match=r"odd\.onnx.*Odd"):
        Detector(path, backend="openvino")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    open_vino.core.cache_clear()
    with pytest.raises(MissingExtraError, match=r"\[openvino\]"):
        Detector(tiny_onnx(tmp_path / "model.onnx"), backend="openvino")


def test_it_needs_no_onnx_library_and_loads_no_telemetry(tmp_path):
    program = f"""
import sys
sys.modules["onnxruntime"] = sys.modules["onnx"] = None
import multibox, numpy
detector = multibox.Detector({str(tiny_onnx(tmp_path / "model.onnx"))!r}, device="cpu")
detector(numpy.zeros((9, 9, 3), numpy.uint8))
from openvino import convert_model
print(detector.backend.name, [name for name in sys.modules if "telemetry" in name or ".ovc" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "openvino []\n"
