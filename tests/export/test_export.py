import json

import onnx
import pytest
import torch

from multibox import Detector, DeviceError, ModelError, OutputError, ParityError
from multibox_export import onnx_export
from multibox_export.engines import build_engine_file
from multibox_train.checkpoints import load_checkpoint, save_checkpoint
from support.tampering import tampered_onnx, with_scaled_weight


def test_the_file_stands_alone_and_suits_tensorrt_10_3(each_model):
    model = onnx.load(each_model.onnx, load_external_data=False)
    assert sorted(path.name for path in each_model.onnx.parent.iterdir()) == ["model.onnx", "model.safetensors"]
    assert (model.ir_version, [(entry.domain, entry.version) for entry in model.opset_import]) == (8, [("", 18)])
    assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    for tensor in (*model.graph.input, *model.graph.output):
        assert tensor.type.tensor_type.shape.dim[0].dim_param == "batch"
    assert b"multibox_train" not in each_model.onnx.read_bytes()  # no stack traces, which hold local paths


def test_an_export_that_differs_leaves_the_earlier_file(fast, tmp_path, monkeypatch):
    wrong = onnx.load(fast.onnx)
    with_scaled_weight(wrong)
    monkeypatch.setattr(onnx_export, "to_onnx", lambda network: wrong)
    (tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(ParityError, match="at offsets"):
        onnx_export.export_onnx(fast.checkpoint, tmp_path / "model.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_weights_with_nan_are_not_exported(fast, tmp_path):
    network = load_checkpoint(fast.checkpoint)
    network.heads[0][-1].bias[5] = torch.nan
    save_checkpoint(network, tmp_path / "nan.safetensors")
    with pytest.raises(ModelError, match="NaN"):
        onnx_export.export_onnx(tmp_path / "nan.safetensors", tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_an_output_cannot_replace_its_input(fast):
    with pytest.raises(OutputError):
        onnx_export.export_onnx(fast.checkpoint, fast.checkpoint)
    with pytest.raises(OutputError):
        build_engine_file(fast.onnx, fast.onnx)


def test_tensorrt_rtx_builds_every_model(rtx, each_model, tmp_path, cli):
    engine = tmp_path / "model.engine"
    assert cli("build", each_model.onnx, "-o", engine, "--arch", "sm86", "--max-batch", 4).exit_code == 0
    facts, source = (json.loads(cli("inspect", path, "--json").stdout) for path in (engine, each_model.checkpoint))
    assert facts["spec"] == source["spec"]
    assert [facts["details"][key] for key in ("library", "arch", "max_batch")] == ["tensorrt_rtx", "sm86", 4]
    assert engine.stat().st_size > each_model.onnx.stat().st_size / 2
    assert source["spec"]["architecture"] in cli("inspect", engine).stdout


def test_a_real_engine_with_no_driver_is_an_error(rtx, no_gpu, fast, tmp_path):
    assert build_engine_file(fast.onnx, tmp_path / "model.engine").target.arch == "sm89"
    with pytest.raises(DeviceError, match="No NVIDIA driver"):
        Detector(tmp_path / "model.engine")


def test_a_failure_quotes_tensorrt(rtx, fast, tmp_path):
    broken = tampered_onnx(fast.onnx, tmp_path / "a.onnx", lambda model: setattr(model.graph.node[3], "op_type", "Odd"))
    with pytest.raises(ModelError, match=r"TensorRT-RTX .* cannot read .*Odd"):
        build_engine_file(broken, tmp_path / "a.engine", arch="sm89")
    with pytest.raises(DeviceError, match=r"supports sm75, .*not sm11"):
        build_engine_file(fast.onnx, tmp_path / "a.engine", arch="sm11")
    assert list(tmp_path.iterdir()) == [broken]
