import json
import shutil
import sys

import cv2
import numpy as np
import pytest

from multibox import Detector
from multibox.extras import is_installed
from multibox_export.parity import compare
from multibox_tools.timing import take_turns
from support.formats import FOLDER


@pytest.fixture
def photos(scenes, tmp_path):
    for name, source in (("a/x.jpg", "val-000.jpg"), ("b/x.jpg", "val-001.jpg")):
        (tmp_path / "photos" / name).parent.mkdir(parents=True)
        shutil.copy(scenes / "val" / source, tmp_path / "photos" / name)
    return tmp_path / "photos"


def assert_one_error(result, text):
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ")
    assert result.stderr.count("\n") == 1
    assert text in result.stderr


@pytest.mark.parametrize("kind", ["onnx", "checkpoint"])
def test_detect_prints_what_the_api_finds(cli, fast, photos, kind):
    result = cli("detect", getattr(fast, kind), photos, "--score", 0.05, "--iou", 0.3, "--json", "--device", "cpu")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["source"], line["frame"]) for line in lines] == [(str(photos / f"{n}/x.jpg"), 0) for n in "ab"]
    expected = Detector(fast.onnx, score=0.05, iou=0.3, device="cpu")(cv2.imread(lines[0]["source"]))
    assert [found["label"] for found in lines[0]["detections"]] == expected.labels != []
    np.testing.assert_allclose([found["box"] for found in lines[0]["detections"]], expected.xyxy, atol=0.1)


def test_detect_draws_each_image_apart_and_keeps_labels_as_text(cli, fast, photos, tmp_path):
    result = cli("detect", fast.onnx, photos, "--score", 0.02, "--out", tmp_path / "out")
    assert "bird [red]" in result.stdout
    assert "\x1b" not in result.output
    drawn = [cv2.imread(str(tmp_path / "out" / name / "x.jpg")) for name in "ab"]
    assert drawn[0].shape == drawn[1].shape == (120, 160, 3)
    assert np.abs(drawn[0].astype(int) - cv2.imread(str(photos / "a/x.jpg"))).mean() > 5


def test_detect_never_draws_over_an_input(cli, fast, photos):
    before = (photos / "a/x.jpg").read_bytes()
    assert_one_error(cli("detect", fast.onnx, photos, "--out", photos), "would replace an input")
    assert_one_error(cli("detect", fast.onnx, photos, "--out", photos / "one.jpg"), "Name a folder")
    assert_one_error(cli("detect", fast.onnx, photos, "--out", photos / "found.json"), "use --json")
    assert (photos / "a/x.jpg").read_bytes() == before


@pytest.mark.parametrize("option", ["--device=gpu", "--threads=99999999999", "--backend=torch", "--score=2"])
def test_a_bad_option_is_a_usage_error(cli, fast, photos, option):
    assert cli("detect", fast.onnx, photos, option).exit_code == 2


def test_detect_goes_on_after_an_unreadable_image(cli, fast, photos):
    (photos / "a/x.jpg").write_text("not a picture")
    result = cli("detect", fast.onnx, photos, "--json", "--device", "cpu")
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 1)
    assert "x.jpg: it is not an image" in result.stderr


@pytest.mark.parametrize("command", ["detect", "eval", "bench", "inspect", "verify", "export", "build"])
@pytest.mark.parametrize(
    "name", ["gone.onnx", "cut.onnx", "empty.onnx", "cut.safetensors", "junk.engine", "photo.onnx", "weights.pth", "."]
)
def test_a_bad_model_gives_one_line(cli, fast, scenes, tmp_path, command, name):
    photo = scenes / "val" / "val-000.jpg"
    content = {"cut.onnx": fast.onnx.read_bytes()[:99999], "cut.safetensors": fast.checkpoint.read_bytes()[:99999]}
    if name not in ("gone.onnx", "."):
        (tmp_path / name).write_bytes(content.get(name, b"" if "empty" in name else photo.read_bytes()))
    rest = {
        "detect": [photo],
        "eval": [scenes],
        "verify": [fast.onnx, "--device=cpu"],
        "export": ["-o", tmp_path / "out.onnx"],
        "build": ["-o", tmp_path / "out.engine"],
    }
    assert_one_error(cli(command, tmp_path / name, *rest.get(command, [])), str(tmp_path / name))
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize("kind", ["onnx", "checkpoint"])
def test_cuda_with_no_driver_gives_one_line(no_gpu, cli, fast, photos, kind):
    assert_one_error(cli("detect", getattr(fast, kind), photos, "--device", "cuda"), "NVIDIA driver")


def test_train_then_eval(cli, scenes, tmp_path):
    result = cli("train", scenes, "--out", tmp_path, "--size", "96x64", "--epochs", 1, "--no-pretrained")
    assert (result.exit_code, result.stderr.count("AP50")) == (0, 10)
    accuracy = json.loads(cli("eval", tmp_path / "last.safetensors", scenes, "--json").stdout)
    assert f"last.safetensors  AP {accuracy['ap']:.3f}  AP50 {accuracy['ap50']:.3f}" in result.stdout
    assert (accuracy["images"], list(accuracy["per_class"])) == (12, ["circle", "square", "triangle"])
    assert json.loads(cli("inspect", tmp_path / "best.safetensors", "--json").stdout)["spec"]["width"] == 96


def test_verify_leaves_out_a_folders_damaged_photo_but_not_a_named_one(cli, fast, photos):
    whole = json.loads(cli("verify", fast.onnx, fast.onnx, photos, "--json", "--device=cpu").stdout)
    (cut := photos / "cut.jpg").write_bytes((photos / "a/x.jpg").read_bytes()[:-500])
    result = cli("verify", fast.onnx, fast.onnx, photos, "--json", "--device=cpu")
    assert (result.exit_code, json.loads(result.stdout), whole["images"]) == (0, whole, 2)
    assert f"Left out: Cannot read {cut}" in result.stderr
    assert_one_error(cli("verify", fast.onnx, fast.onnx, photos, cut, "--device=cpu"), str(cut))


def test_verify_gives_a_photo_the_colours_that_detect_does(cli, fast, photos):
    with Detector(fast.onnx, device="cpu") as detector:
        expected = compare(detector.backend, detector.backend, [photos / "a/x.jpg"])
    found = json.loads(cli("verify", fast.onnx, fast.onnx, photos / "a", "--json", "--device=cpu").stdout)
    assert (found["lowest_score"], found["detections"]) == (expected.lowest_score, expected.detections)


@pytest.mark.parametrize(("version", "shown"), [("v1", True), ("v3", False)])
def test_inspect_shows_box_coding_only_for_a_model_with_priors(cli, version, shown):
    rows = [line.split()[0] for line in cli("inspect", FOLDER / version / "tiny.onnx").stdout.splitlines()]
    assert ("variances" in rows, "clip_priors" in rows, "priors" in rows) == (shown, shown, True)


def test_eval_refuses_data_of_other_classes(cli, fast, scenes):
    assert_one_error(cli("eval", fast.onnx, scenes, "--device", "cpu"), "share no name")


def test_a_checkpoint_without_torch_names_the_extra(cli, fast, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert_one_error(cli("detect", fast.checkpoint, photos), ".[train]")


def test_bench_reports_each_model(cli, fast, photos):
    options = "--backend", "all", "--device", "cpu", "--threads", 1, "--batch", 3, "--source", photos, "--time", 0.1
    lines = [
        json.loads(line) for line in cli("bench", fast.onnx, fast.checkpoint, *options, "--json").stdout.splitlines()
    ]
    backends = filter(is_installed, ("onnxruntime", "openvino", "torch"))
    assert [(line["backend"], line["threads"]) for line in lines] == [(name, 1) for name in backends]
    for line in lines:
        assert 0 < line["p50_ms"] <= line["p90_ms"] <= line["p99_ms"]
        assert list(line["stages"]) == ["preprocess", "network", "postprocess"]
        assert min(line["fps"], line["cold_start_ms"]) > 0
    assert 0 < lines[0]["peak_memory_mb"] < lines[-1]["peak_memory_mb"]  # only the last imports torch


def test_timed_calls_take_turns():
    order = []
    times = take_turns([lambda: order.append("a"), lambda: order.append("b")], seconds=0)
    assert ("".join(order), list(map(len, times))) == ("aabb" * 10, [10, 10])


def findings(cli):
    return {item["part"]: item for item in json.loads(cli("doctor", "--json").stdout)["findings"]}


def test_doctor_with_no_gpu(no_gpu, cli):
    found = findings(cli)
    assert (found["ONNX Runtime, CPU"]["works"], found["NVIDIA driver"]["works"]) == (True, False)
    assert "C++ compiler" in found["pycuda"]["detail"]


def test_doctor_says_whether_video_works(cli, monkeypatch):
    assert "writes H.264" in findings(cli)["Video"]["detail"]
    monkeypatch.setitem(sys.modules, "av", None)
    assert ".[video]" in findings(cli)["Video"]["detail"]


def test_doctor_says_whether_openvino_works(cli, monkeypatch):
    assert findings(cli)["OpenVINO"]["works"] == is_installed("openvino")
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert ".[openvino]" in findings(cli)["OpenVINO"]["detail"]


def test_doctor_with_a_gpu(gpu, cli):
    found = findings(cli)
    assert all(found[part]["works"] for part in ("NVIDIA driver", "CUDA libraries", "pycuda", "GPU pipeline"))


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_doctor_does_not_trust_a_listed_provider(no_gpu, standin, cli, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert "could not load its CUDA provider" in findings(cli)["ONNX Runtime, CUDA"]["detail"]


def test_doctor_with_an_old_driver(standin, cli):
    standin.cuda_version = 11080
    assert "too old" in findings(cli)["CUDA libraries"]["detail"]


def test_the_demo_runs_the_chain_and_replaces_nothing(cli, tmp_path):
    (tmp_path / "model.onnx").write_text("precious")
    result = cli("demo", "--out", tmp_path, "--time", 25)
    assert result.exit_code == 0
    commands = [line.split()[1:3] for line in result.stdout.splitlines() if line.startswith("$ ")]
    steps = [name if program == "multibox" else program for program, name in commands if name != "build"]
    assert steps == ["train", "export-ssd", "verify", "eval", "detect", "bench"]
    assert len(list((tmp_path / "2" / "detections").iterdir())) == 4
    assert (tmp_path / "model.onnx").read_text() == "precious"
