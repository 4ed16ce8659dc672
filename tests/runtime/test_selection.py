import sys

import numpy as np
import pytest

from multibox import Detector, ModelError, OptionError
from multibox.backends import onnx_runtime, selection
from multibox.extras import is_installed
from multibox_export.engines import build_engine_file
from multibox_export.loading import open_reference
from support.tiny_onnx import tiny_onnx

needs_openvino = pytest.mark.skipif(not is_installed("openvino"), reason="needs OpenVINO")


@pytest.fixture
def both_forms(tmp_path):
    return tiny_onnx(tmp_path / "v1.2.onnx", "int8"), tiny_onnx(tmp_path / "v1.2.tensorrt.onnx", "int8-tensorrt")


@needs_openvino
@pytest.mark.parametrize(("precision", "name"), [("fp32", "onnxruntime"), ("bf16", "openvino"), ("int8", "openvino")])
def test_the_default_backend_follows_the_precision(tmp_path, caplog, precision, name):
    assert Detector(tiny_onnx(tmp_path / "model.onnx", precision), device="cpu").backend.name == name
    assert not caplog.text


@pytest.mark.parametrize(
    ("precision", "backend", "bfloat16", "mentioned"),
    [
        ("int8", None, False, True),
        ("int8", "onnxruntime", False, False),
        ("bf16", None, True, True),
        ("bf16", None, False, False),
        ("fp32", None, True, False),
    ],
)
def test_openvino_is_mentioned_where_it_would_be_faster(
    tmp_path, monkeypatch, caplog, precision, backend, bfloat16, mentioned
):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(selection, "cpu_has_bfloat16", lambda: bfloat16)
    detector = Detector(tiny_onnx(tmp_path / "model.onnx", precision), backend=backend, device="cpu")
    assert (detector.backend.name, "[openvino]" in caplog.text) == ("onnxruntime", mentioned)


def test_int8_for_cpus_stays_there_beside_a_gpu(standin, both_forms):
    assert selection.can_run_engines()
    assert Detector(both_forms[0]).backend.device == "cpu"


@pytest.mark.parametrize("option", [{"device": "cuda"}, {"backend": "tensorrt"}])
def test_int8_for_cpus_on_a_named_gpu_names_the_fix(both_forms, option):
    with pytest.raises(ModelError, match=r"Use .*v1\.2\.tensorrt\.onnx"):
        Detector(both_forms[0], **option)
    both_forms[1].unlink()
    with pytest.raises(ModelError, match="Export it again"):
        Detector(both_forms[0], **option)


def test_int8_for_tensorrt_on_a_cpu_names_the_other_form_unless_it_is_the_reference(both_forms, caplog):
    assert [open_reference(path).name for path in both_forms] == ["onnxruntime"] * 2
    assert not caplog.text
    Detector(both_forms[1], device="cpu")
    assert f"Use {both_forms[0]}" in caplog.text


def test_openvino_is_not_moved_off_a_named_gpu(tmp_path):
    with pytest.raises(OptionError, match="only on the CPU"):
        Detector(tiny_onnx(tmp_path / "model.onnx"), backend="openvino", device="cuda")


@pytest.mark.parametrize("vnni", [False, True])
def test_onnx_runtime_avoids_saturation_only_without_vnni(tmp_path, monkeypatch, vnni):
    monkeypatch.setattr(onnx_runtime, "cpu_has_vnni", lambda: vnni)
    path = tiny_onnx(tmp_path / "model.onnx")
    options = onnx_runtime.open_session(path.read_bytes(), path, None, 1).get_session_options()
    assert options.get_session_config_entry("session.x64quantprecision") == ("0" if vnni else "1")


@needs_openvino
def test_int8_for_tensorrt_is_refused_where_it_would_saturate(both_forms, monkeypatch):
    monkeypatch.setattr(selection, "cpu_has_vnni", lambda: False)
    with pytest.raises(ModelError, match=r"would saturate\. Use .*v1\.2\.onnx"):
        Detector(both_forms[1], backend="openvino")


def test_an_int8_engine_is_checked_against_the_form_that_it_came_from(standin, both_forms, tmp_path):
    build_engine_file(both_forms[1], engine := tmp_path / "v1.2.engine")
    Detector(engine).close()
    tiny_onnx(both_forms[1], "int8-tensorrt", np.int8(0))
    with pytest.raises(ModelError, match=r"stale.*multibox build \S*v1\.2\.tensorrt\.onnx"):
        Detector(engine)
