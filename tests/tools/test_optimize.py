"""Lossy exports and `optimize`, on a model that has really learnt the generated scenes."""

import csv
import json
from dataclasses import replace

import pytest

from multibox import Detector, ParityError
from multibox.model_files import read_checkpoint_spec, read_onnx_spec
from multibox_export import lossy_export
from multibox_export.loading import open_model
from multibox_export.lossy_export import export_lossy
from multibox_export.lowering import runs_bfloat16
from multibox_export.onnx_export import verified_graph
from multibox_tools import optimization_search
from multibox_tools.optimization import optimize
from multibox_train import ap_change
from multibox_train.ap_change import ApChange, Judge
from multibox_train.checkpoints import load_checkpoint
from multibox_train.data import load_dataset
from multibox_train.evaluation import evaluate
from multibox_train.resizing import fine_tuned, resized, smaller_specs
from multibox_train.torch_backend import TorchBackend
from multibox_train.training import train


@pytest.fixture(scope="module")
def dataset(scenes):
    return load_dataset(scenes)


@pytest.fixture(scope="module")
def checkpoint(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learnt")
    assert train(dataset, folder, size=(128, 96), epochs=15, pretrained=False, device="cpu").last.ap > 0.2
    return folder / "last.safetensors"


@pytest.fixture(scope="module", autouse=True)
def _export_once(checkpoint):
    """torch's exporter is most of these tests' time."""
    known = {}

    def remembered(network, origin):
        key = network.spec, float(sum(weight.sum() for weight in network.parameters()))
        if key not in known:
            known[key] = verified_graph(network, origin)
        return known[key]

    with pytest.MonkeyPatch.context() as patches:
        for module in (lossy_export, optimization_search):
            patches.setattr(module, "verified_graph", remembered)
        patches.setattr(optimization_search, "TIMING_SECONDS", 0.2)
        patches.setattr(optimization_search, "MAX_PICTURES", 60)
        yield


def ap(cli, model, scenes):
    return json.loads(cli("eval", model, scenes, "--json", "--device=cpu").stdout)["ap"]


def test_int8_writes_both_forms_and_reports_what_eval_finds(rtx, cli, checkpoint, scenes, tmp_path):
    paths = tmp_path / "a.onnx", tmp_path / "a.tensorrt.onnx"
    result = cli("export", checkpoint, "-o", paths[0], "--precision=INT8", "--data", scenes, "--max-ap-drop", 0.1)
    original = ap(cli, checkpoint, scenes)
    for line, path, precision in zip(result.stdout.splitlines(), paths, ("int8", "int8-tensorrt"), strict=True):
        lowered = ap(cli, path, scenes)
        assert f"In {precision}, AP {lowered:.3f} ({lowered - original:+.3f}; 80% interval: too few photos)" in line
        assert cli("verify", checkpoint, path, scenes / "val", "--device=cpu").exit_code == 0
    assert f"Use {paths[1]}" in cli("build", paths[0], "-o", tmp_path / "a.engine", "--arch=sm89").stderr
    assert cli("build", paths[1], "-o", tmp_path / "a.engine", "--arch=sm89").exit_code == 0


def test_validation_photos_do_not_shape_the_file(checkpoint, dataset, tmp_path):
    def exported(**changes):
        return export_lossy(checkpoint, tmp_path / "a.onnx", "int8", replace(dataset, **changes), 1)[0].graph.content

    assert exported() == exported(val=dataset.val[:3]) != exported(train=dataset.train[:9])


def test_past_the_budget_float_layers_are_tried_and_then_nothing_is_written(checkpoint, dataset, tmp_path, monkeypatch):
    changes = [-0.02, -0.02, 0, 0]
    monkeypatch.setattr(Judge, "__call__", lambda *_: ApChange(0.5, changes.pop(0) if changes else -0.02, 0, 0))
    monkeypatch.setattr("multibox_export.quantisation.SENSITIVITY_IMAGES", 1)
    written = export_lossy(checkpoint, tmp_path / "a.onnx", "int8", dataset)
    assert [one.graph.float_layers for one in written] == [6, 0]
    with pytest.raises(ParityError, match=r"past the budget of 0\.01, so nothing was written"):
        export_lossy(checkpoint, tmp_path / "a.onnx", "fp16", dataset)
    assert (tmp_path / "a.onnx").read_bytes() == written[0].graph.content


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precisions_need_no_data(cli, checkpoint, scenes, tmp_path, precision):
    if precision == "bf16" and not runs_bfloat16():
        pytest.skip("needs OpenVINO, and a CPU with bfloat16")
    assert "agrees with FP32" in cli("export", checkpoint, "-o", tmp_path / "a.onnx", "--precision", precision).stdout
    assert read_onnx_spec(tmp_path / "a.onnx").precision == precision
    assert ap(cli, tmp_path / "a.onnx", scenes) == pytest.approx(ap(cli, checkpoint, scenes), abs=0.03)


@pytest.mark.parametrize(
    ("options", "text"),
    [("--precision=int8", "--data"), ("--data=.", "needs no data"), ("--precision=fp16 --max-ap-drop=1", "--data")],
)
def test_options_that_do_not_go_together(cli, checkpoint, tmp_path, options, text):
    result = cli("export", checkpoint, "-o", tmp_path / "a.onnx", *options.split())
    assert (result.exit_code, text in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_the_judge_tells_the_same_model_from_a_worse_one(checkpoint, dataset):
    network = load_checkpoint(checkpoint)
    judge = Judge(TorchBackend(network), dataset.val, views=3, witnesses=dataset.train[:10])
    assert judge(TorchBackend(network)) == ApChange(
        pytest.approx(evaluate(TorchBackend(network), dataset.val).ap), 0, 0, 0
    )
    worse = judge(TorchBackend(resized(network, smaller_specs(network.spec)[-1])))
    assert max(worse.change, worse.high) < 0
    assert worse.low < worse.high


def test_fine_tuning_recovers_accuracy_at_a_smaller_size(checkpoint, dataset, monkeypatch):
    steps = iter(range(10**6))
    monkeypatch.setattr("multibox_train.resizing.perf_counter", lambda: next(steps))
    network = load_checkpoint(checkpoint)
    small = resized(network, smaller_specs(network.spec)[-1])
    before = evaluate(TorchBackend(small), dataset.val).ap
    assert evaluate(TorchBackend(fine_tuned(small, dataset, 100, "cpu")), dataset.val).ap > before + 0.02
    assert evaluate(TorchBackend(small), dataset.val).ap == before


def test_optimize_writes_an_ordinary_model_with_its_checkpoint_and_report(
    cli, checkpoint, scenes, tmp_path, monkeypatch
):
    monkeypatch.setattr(optimization_search, "smaller_specs", lambda spec: smaller_specs(spec)[-1:])
    for module in (optimization_search, ap_change):
        monkeypatch.setattr(module, "MIN_PHOTOS", 12)
    monkeypatch.setattr(optimization_search, "take_turns", lambda calls, _: [[9.0 - n] for n in range(len(calls))])
    out = tmp_path / "a.onnx"
    found = json.loads(
        cli("optimize", checkpoint, "--data", scenes, "-o", out, "--max-ap-drop", 1, "--device=cpu", "--json").stdout
    )
    assert sorted(found["files"]) == sorted(map(str, tmp_path.iterdir()))
    assert [path.removeprefix(str(tmp_path / "a")) for path in found["files"]] == [
        *(".onnx", ".tensorrt.onnx", ".64x64.safetensors", ".search.csv", ".search.png")
    ]
    assert found["chosen"]["candidate"] == "64x64 int8"
    assert found["chosen"]["accuracy"]["ap"] == pytest.approx(ap(cli, out, scenes), abs=1e-6)
    assert Detector(out).spec.in_precision("fp32") == read_checkpoint_spec(tmp_path / "a.64x64.safetensors")
    assert cli("verify", tmp_path / "a.64x64.safetensors", out, scenes / "val").exit_code == 0
    table = list(csv.DictReader((tmp_path / "a.search.csv").read_text().splitlines()))
    assert [row["candidate"] for row in table if row["chosen"] == "True"] == ["64x64 int8"]


def test_a_candidate_that_may_have_won_by_luck_is_rejected(cli, checkpoint, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(Judge, "__call__", lambda *_: ApChange(0.9, 0.02, -0.03, 0.07))
    monkeypatch.setattr("multibox_export.lowering.FLOAT_LAYERS", ())
    result = cli("optimize", checkpoint, "--data", scenes, "-o", tmp_path / "a.onnx", "--device=cpu")
    assert "rejected" in result.stdout
    assert "Smaller sizes are not tried: that takes 16 validation photos" in result.stderr
    assert "Nothing within the budget is faster than the input" in result.stdout
    assert cli("verify", checkpoint, tmp_path / "a.onnx").stdout.splitlines()[-1].startswith("Parity")


def test_with_no_time_the_input_is_exported(checkpoint, dataset, tmp_path):
    outcome = optimize(checkpoint, dataset, tmp_path / "a.onnx", seconds=0.01, device="cpu")
    assert (outcome.out_of_time, outcome.rows) == (True, [outcome.chosen])
    assert open_model(tmp_path / "a.onnx", device="cpu").spec == read_checkpoint_spec(checkpoint)


def test_with_photos_enough_the_input_is_scored_once(checkpoint, dataset, tmp_path, monkeypatch):
    scored, score = [], Judge._aps
    monkeypatch.setattr(Judge, "_aps", lambda judge, backend: scored.append(backend.spec) or score(judge, backend))
    optimize(checkpoint, replace(dataset, val=dataset.train[:16]), tmp_path / "a.onnx", seconds=0.01, device="cpu")
    assert scored == [read_checkpoint_spec(checkpoint)]


def test_smaller_sizes_keep_the_float_layers_that_passed_and_stop_at_a_second_failure(
    checkpoint, dataset, tmp_path, monkeypatch
):
    def judge(_, backend):
        asked.append(backend.spec.width)
        return ApChange(0.5, 0, 0 if len(asked) == 2 else -1, 0)

    asked = []
    monkeypatch.setattr(Judge, "__call__", judge)
    monkeypatch.setattr(optimization_search, "MIN_PHOTOS", 12)
    monkeypatch.setattr(optimization_search, "smaller_specs", lambda spec: smaller_specs(spec)[-1:] * 2)
    monkeypatch.setattr(optimization_search, "fine_tuned", lambda network, *_: network)
    monkeypatch.setattr("multibox_export.quantisation.SENSITIVITY_IMAGES", 1)
    rows = optimize(checkpoint, dataset, tmp_path / "a.onnx", seconds=1e4, backend="onnxruntime", device="cpu").rows
    kept = "int8 with 2 float layers"
    assert [row.candidate for row in rows[1:]] == [
        *("128x96 int8", f"128x96 {kept}", f"64x64 {kept}", f"64x64 {kept}, tuned")
    ]


def test_what_cannot_be_measured_or_is_left_over_is_said(cli, checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(lossy_export, "runs_bfloat16", lambda: False)
    assert "cannot be checked here" in cli("export", checkpoint, "-o", tmp_path / "a.onnx", "--precision=bf16").stderr
    (tmp_path / "a.tensorrt.onnx").write_bytes(b"another model")
    assert "The earlier" in cli("export", checkpoint, "-o", tmp_path / "a.onnx", "--precision=fp16").stderr
    assert [path.read_bytes() for path in tmp_path.glob("a.tensorrt-*.onnx")] == [b"another model"]


def test_a_size_that_passes_gives_plain_int8_another_try(checkpoint, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(Judge, "__call__", lambda _, backend: ApChange(0.5, 0, -(backend.spec.width > 64), 0))
    monkeypatch.setattr(optimization_search, "MIN_PHOTOS", 12)
    monkeypatch.setattr(optimization_search, "smaller_specs", lambda spec: smaller_specs(spec)[-1:])
    monkeypatch.setattr("multibox_export.lowering.FLOAT_LAYERS", ())
    rows = optimize(checkpoint, dataset, tmp_path / "a.onnx", backend="onnxruntime", device="cpu").rows
    assert [row.candidate for row in rows if row.within_budget] == ["128x96 fp32", "64x64 fp32", "64x64 int8"]
