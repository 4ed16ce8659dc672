import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from multibox import Detector, DeviceError, MissingExtraError, ModelError, ModelSpec, OptionError, OutputError, draw
from multibox.outputs import replacing
from multibox_export.probe_images import generated_images
from support.cases import assert_same_detections, noise, random_outputs
from support.models import ScriptedBackend, make_spec
from support.tampering import tampered_onnx, with_spec


def test_single_batched_and_threaded_calls_agree(fast):
    frames = list(generated_images()) * 5
    with Detector(fast.onnx, device="cpu", threads=1, score=0.2) as detector, ThreadPoolExecutor(8) as pool:
        expected = [detector(frame) for frame in frames]
        for found in (detector.batch(frames), pool.map(detector, frames)):
            for one, other in zip(found, expected, strict=True):
                assert_same_detections(one, other, score=1e-5)
        assert detector.batch([]) == []
        assert (detector.backend.name, detector.backend.device, detector.backend.threads) == ("onnxruntime", "cpu", 1)
    assert expected[0].labels == [detector.spec.labels[index] for index in expected[0].class_id] != []


def test_a_frame_with_nothing_in_it_gives_empty_arrays():
    found = Detector(ScriptedBackend(make_spec()))(noise(9, 9, 3))
    assert (found.xyxy.shape, found.confidence.shape, found.class_id.dtype, found.labels) == (
        (0, 4),
        (0,),
        np.int64,
        [],
    )


def test_closing_closes_the_backend():
    with Detector(backend := ScriptedBackend(make_spec())) as detector:
        pass
    assert backend.closed
    with pytest.raises(OptionError, match="closed"):
        detector(noise(9, 9, 3))


@pytest.mark.parametrize(
    "option",
    [{"score": 25}, {"iou": float("nan")}, {"color": "yuv"}, {"device": "gpu"}, {"backend": "torch"}, {"threads": 0}],
)
def test_bad_options_are_refused(fast, option):
    with pytest.raises(OptionError, match=next(iter(option))):
        Detector(fast.onnx, **option)


@pytest.mark.parametrize("option", [{"device": "cuda"}, {"backend": "tensorrt"}, {"device": "CUDA:1"}])
def test_a_named_gpu_is_never_replaced_by_the_cpu(no_gpu, fast, option):
    with pytest.raises(DeviceError, match="NVIDIA driver"):
        Detector(fast.onnx, **option)


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("listed", [False, True])
def test_onnx_runtime_may_not_drop_to_the_cpu(no_gpu, standin, fast, monkeypatch, listed):
    import onnxruntime

    providers = ["CUDAExecutionProvider"] * listed + ["CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    with pytest.raises(DeviceError, match="CUDA provider"):
        Detector(fast.onnx, backend="onnxruntime", device="cuda")


def test_a_missing_extra_is_named(fast, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[cpu\]"'):
        Detector(fast.onnx, device="cpu")


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda model: model.ClearField("metadata_props"), "no multibox spec"),
        (with_spec(lambda spec: spec.update(format_version=99, novelty=1)), "version 99.*Upgrade"),
        (with_spec(lambda spec: spec.update(width="wide")), "damaged"),
        (with_spec(lambda spec: spec.update(top_k=10**6)), "damaged"),
        (with_spec(lambda spec: spec["labels"].pop()), "its spec describes"),
        (lambda model: model.graph.initializer[0].external_data.add(key="location", value="x"), "another file"),
        (lambda model: setattr(model.graph.output[1].type.tensor_type, "elem_type", 10), "give float32"),
        (lambda model: setattr(model.graph.node[3], "op_type", "Unknown"), "Unknown"),
    ],
)
def test_a_wrong_onnx_file_is_refused(fast, tmp_path, tamper, message):
    with pytest.raises(ModelError, match=message):
        Detector(tampered_onnx(fast.onnx, tmp_path / "wrong.onnx", tamper), device="cpu")


def test_a_checkpoint_is_pointed_to_export(fast):
    with pytest.raises(ModelError, match="export-ssd"):
        Detector(fast.checkpoint)


def test_a_spec_survives_its_metadata(tmp_path):
    spec = make_spec(labels=('say "hi", =1', "猫"))
    assert ModelSpec.from_metadata(spec.to_metadata(), tmp_path) == spec
    assert json.loads(spec.to_metadata()["multibox.spec"])["format_version"] == 1


def test_the_runtime_imports_no_torch_and_turns_telemetry_off(fast, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    program = f"""
import os, sys, multibox
multibox.Detector({str(fast.onnx)!r}, device="cpu")
print("torch" in sys.modules, os.environ["ORT_DISABLE_TELEMETRY"])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False 1\n"


def test_drawing_marks_a_copy():
    frame = np.zeros((300, 400, 3), np.uint8)
    found = Detector(ScriptedBackend(*random_outputs("sparse", 0)))(frame)
    picture = draw(frame, found)
    _, _, right, bottom = found.xyxy[0].round().astype(int)
    assert picture[bottom - 1 : bottom + 1, right - 1 : right + 1].any()
    assert not frame.any()
    frame[..., 0] = 200
    np.testing.assert_array_equal(draw(Image.fromarray(frame[..., ::-1]), found), draw(frame, found))


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    def fill_the_disk():
        with replacing(path) as draft:
            draft.write_text("half")
            raise OSError(28, "No space left on device")

    (path := tmp_path / "file").write_text("earlier")
    with pytest.raises(OutputError, match="No space left"):
        fill_the_disk()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
