"""Each target, fed as its consumer feeds it."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnx.parser
import pytest
import yaml

from multibox import Detector, ModelError, OutputError, ParityError
from multibox.backends.tensorrt.library import load_library
from multibox.postprocess import nms_margin, placed_boxes
from multibox.preprocess import place
from multibox.priors import make_priors
from multibox_export.probe_images import generated_images
from multibox_export.targets import fitting, jetson, tail
from multibox_export.targets.exporting import TARGETS, export_target
from multibox_export.targets.tensorrt_8 import for_tensorrt_8
from support.cases import assert_same_detections, noise
from support.tampering import tampered_onnx
from support.targets import (
    detectnet_labels,
    frigate_labels,
    printed_detections,
    session_of,
    tiny_with,
    triton_config,
    triton_standin,
)

PAGE = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text()
NMS_EXAMPLE, TRITON_EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
LABELS = ('7 up: "a", b=#c', "1e3", "number of $(cars) \\n } 'x'", "猫 🐈")
PHOTO = list(generated_images())[1]
either_resize = pytest.mark.parametrize("resize", ["stretch", "letterbox"])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("photo.jpg", PHOTO)


def tiny(**changes):
    return tiny_with(Path("source.onnx"), **{"labels": LABELS} | changes)


def detector(model, **options):
    return Detector(model, backend="onnxruntime", device="cpu", threads=1, **options)


def out_for(target):
    return Path("out" if target == "triton" else "out/model.onnx")


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@either_resize
def test_the_nms_example(resize):
    export_target(source := tiny(resize=resize), "detector.onnx", "nms")
    onnx.checker.check_model("detector.onnx", full_check=True)
    found = printed_detections(NMS_EXAMPLE, LABELS)
    assert len(found) == 25
    assert_same_detections(found, detector(source)("photo.jpg"), score=1e-6)


def test_nms_from_a_checkpoint_and_its_printed_code(fast, cli):
    import onnxruntime

    printed = cli("export", fast.checkpoint, "-o", "it's.onnx", "--target", "nms", "--score", 0.1).stdout
    exec(printed.split("\n\n")[1], names := {"onnxruntime": onnxruntime, "rgb": PHOTO})
    expected = detector(fast.onnx, score=0.1, color="rgb")(PHOTO)
    assert len(expected)
    np.testing.assert_allclose(names["boxes"], expected.xyxy, atol=0.01)


def test_nms_can_find_nothing():
    export_target(tiny(), "model.onnx", "nms", score=1)
    assert [one.shape for one in session_of(Path("model.onnx")).run(None, {"image": PHOTO})] == [(0, 4), (0,), (0,)]


@either_resize
def test_the_triton_example(resize):
    pytest.importorskip("tritonclient.grpc")
    export_target(source := tiny(resize=resize), "models", "triton")
    with triton_standin(Path("models")) as url:
        found = printed_detections(TRITON_EXAMPLE.replace("localhost:8001", url), LABELS)
    assert len(found) == 25
    assert_same_detections(found, detector(source)("photo.jpg"), score=1e-6)


def test_triton_s_configuration_describes_the_file():
    pytest.importorskip("tritonclient.grpc")
    labels = ("two\nlines", *LABELS[1:])
    usage = export_target(tiny(labels=labels, precision="int8"), "my $models", "triton", name="pets-2").usage
    assert shlex.split(usage.splitlines()[-1]) == ["tritonserver", f"--model-repository={Path.cwd()}/my $models"]
    config, session = triton_config(folder := Path("my $models/pets-2")), session_of(folder / "1/model.onnx")
    assert (config.name, config.backend, config.HasField("dynamic_batching")) == ("pets-2", "onnxruntime", True)
    assert [group.kind for group in config.instance_group] == [config.instance_group[0].KIND_CPU]
    assert tuple(json.loads(config.parameters["labels"].string_value)) == labels
    tensors = session.get_inputs() + session.get_outputs()
    shapes = {one.name: [-1 if isinstance(axis, str) else axis for axis in one.shape] for one in tensors}
    assert shapes == {one.name: [-1, *one.dims] for one in (*config.input, *config.output)}


@pytest.mark.parametrize(
    ("resize", "score", "count"), [("stretch", 0.5, 20), ("letterbox", 0.5, 20), ("stretch", 1, 0)]
)
def test_frigate_gets_the_best_20(resize, score, count):
    deployed = export_target(source := tiny(resize=resize), "a: b #1.onnx", "frigate", score=score)
    config = yaml.safe_load(deployed.usage.split("\n\n")[1])
    model, region = config["model"], PHOTO[:320, :320]
    path, label_path = (Path(Path(model[key]).name) for key in ("path", "labelmap_path"))
    assert [path, label_path] == deployed.paths
    assert frigate_labels(label_path) == dict(enumerate(LABELS))
    assert config["objects"]["track"] == list(LABELS)
    assert '"1e3"' in deployed.usage
    feeding = [model[key] for key in ("model_type", "input_tensor", "input_pixel_format", "input_dtype")]
    assert feeding == ["yolonas", "nhwc", "rgb", "int"]  # as the region is fed and read below
    size = model["width"], model["height"]
    (rows,) = session_of(path).run(None, {"images": cv2.resize(region, size)[None]})
    expected = detector(source, color="rgb", score=score)(region)
    assert rows[:, 6].tolist() == expected.class_id[:20].tolist() + [-1] * (20 - count)
    np.testing.assert_allclose(rows[:count, 5], expected.confidence[:20], atol=1e-6)
    np.testing.assert_allclose(rows[:count, 1:5] / (size * 2) * 320, expected.xyxy[:20], atol=0.01)


@pytest.mark.parametrize(("label", "attributes"), [("face", {}), ("car", None)])
def test_frigate_tracks_faces_as_objects(label, attributes):
    usage = export_target(tiny(labels=(label, *"abc")), "model.onnx", "frigate").usage
    assert yaml.safe_load(usage.split("\n\n")[1])["model"].get("attributes_map") == attributes


def check_jetson(source):
    export_target(source, path := Path("model.onnx"), "jetson")
    model, backend = onnx.load(path), detector(source).backend
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(one.domain, one.version) for one in model.opset_import]) == (7, [("", 13)])
    assert not {"Cast", "Shape"} & {node.op_type for node in model.graph.node}
    spec, size = backend.spec, (backend.spec.width, backend.spec.height)
    image = cv2.resize(PHOTO, size)
    planes = (image.transpose(2, 0, 1)[None] / np.float32(255) - 0.5) / 0.5
    scores, boxes = session_of(path).run(["scores", "boxes"], {"input_0": planes})
    (offsets,), (expected,) = backend.infer(image[None])
    np.testing.assert_allclose(scores[0, :, 1:], expected, atol=1e-4)
    np.testing.assert_allclose(scores[0, :, 0], (1 - expected.sum(axis=1)).clip(0), atol=1e-4)
    corners = placed_boxes(offsets, make_priors(spec), spec, place(*size, spec), nms_margin(spec))
    np.testing.assert_allclose(boxes[0], corners / (size * 2), atol=1e-4)
    assert detectnet_labels(Path("labels.txt")) == ["BACKGROUND", *spec.labels]
    return path


@pytest.mark.parametrize("changes", [{}, {"clip_before_nms": False}, {"priors": (), "corner_count": 1536}])
def test_jetson_gets_scores_boxes_and_labels(changes):
    check_jetson(tiny(**changes))


@pytest.mark.parametrize("every_model", ["ssd-fast", "ssd300", "ssdlite", "grid"], indirect=True)  # ssd512 is as ssd300
def test_tensorrt_builds_every_architecture_for_jetson(rtx, every_model):
    path, library = check_jetson(every_model.onnx), load_library("tensorrt_rtx")
    builder = library.api.Builder(library.logger)
    network, config = builder.create_network(0), builder.create_builder_config()
    parser = library.api.OnnxParser(network, library.logger)
    assert parser.parse(path.read_bytes())
    config.num_compute_capabilities = 1
    config.set_compute_capability(library.rtx_targets["sm86"], 0)
    assert builder.build_serialized_network(network, config) is not None


def test_a_norm_s_sum_of_squares_fits_fp16_on_a_jetson():
    graph = "g (float[1,512] x) => (float[1,1] y) { axes = Constant<value_ints = [1]>() y = ReduceL2(x, axes) }"
    model = for_tensorrt_8(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 18]>' + graph), Path("g"))
    squared = next(node.input[0] for node in model.graph.node if node.op_type == "ReduceL2")
    model.graph.output.add(name=squared)
    for level in 0, 2000:
        norm, scaled = session_of(model).run(None, {"x": np.full((1, 512), level, np.float32)})
        assert norm.item() == pytest.approx(level * 512**0.5)
        assert np.isfinite(np.square(scaled.astype(np.float16)).sum())


def test_a_damaged_source_is_named():
    source = tampered_onnx(tiny(), "odd.onnx", lambda model: setattr(model.graph.node[-1], "op_type", "Odd"))
    with pytest.raises(ModelError, match=r"odd\.onnx is truncated or not"):
        export_target(source, "model.onnx", "jetson")


def test_jetson_refuses_an_operator_that_its_tensorrt_lacks():
    source = tampered_onnx(tiny(), "odd.onnx", lambda model: setattr(model.graph.node[-1], "op_type", "Hardmax"))
    with pytest.raises(ModelError, match=r"Hardmax, which the TensorRT of JetPack 4\.6"):
        export_target(source, "model.onnx", "jetson")


@pytest.mark.parametrize(
    ("target", "changes", "options", "message"),
    [
        ("jetson", {"resize": "letterbox"}, [], "detectNet stretches"),
        ("jetson", {"precision": "fp16"}, [], "is in fp16"),
        ("jetson", {"precision": "int8-tensorrt"}, [], "is in int8-tensorrt"),
        ("triton", {"precision": "int8-tensorrt"}, [], "is in int8-tensorrt"),
        ("jetson", {"labels": ("a\nb", *"xyz")}, [], "one line"),
        ("jetson", {"labels": ("void", *"xyz")}, [], "never reports"),
        ("jetson", {"labels": ("猫" * 171, *"xyz")}, [], "510 bytes"),
        ("jetson", {}, ["-o", "a b.onnx"], "shell"),
        ("frigate", {"labels": ("a\r", *"xyz")}, [], "one line"),
        ("frigate", {"labels": (" a", *"xyz")}, [], "strips"),
        ("triton", {}, ["--name", "../up"], "--name"),
        ("triton", {}, ["-o", "model.onnx"], "is a folder"),
        ("triton", {}, ["-o", "photo.jpg"], "Cannot write"),
        ("nms", {}, ["-o", "source.onnx"], "would replace an input"),
        ("nms", {}, ["-o", "photo.jpg"], "an ONNX file"),
        ("nms", {}, ["--name", "x"], "goes with --target triton"),
        ("nms", {}, ["--precision", "fp16"], "keeps its source's precision"),
    ],
)
def test_what_the_consumer_cannot_use_is_refused(cli, target, changes, options, message):
    source, before = tiny(**changes), files()
    result = cli("export", source, "--target", target, "-o", out_for(target), *options)
    assert result.exit_code
    assert message in result.stderr
    assert files() == before


@pytest.mark.parametrize("target", ["jetson", "frigate", "triton"])
def test_a_model_replaces_itself_but_not_another_s_labels(target):
    first = export_target(tiny(), out_for(target), target)
    assert export_target(tiny(), out_for(target), target, score=0.9).paths == first.paths
    other, before = tiny(labels=tuple("abcd")), files()
    with pytest.raises(OutputError, match="is not what this model needs"):
        export_target(other, out_for(target), target)
    assert files() == before


@pytest.mark.parametrize(("version", "message"), [(1, "did not write"), (2, "would serve")])
def test_other_models_in_a_triton_folder_are_left_alone(version, message):
    (folder := Path(f"models/multibox/{version}")).mkdir(parents=True)
    (folder / "model.onnx").write_text("theirs")
    with pytest.raises(OutputError, match=message):
        export_target(tiny(), "models", "triton")


@pytest.mark.parametrize(
    ("target", "module", "name", "value"),
    [
        ("nms", fitting, "WEIGHT_ONE", 2000),
        ("frigate", tail, "MAX_LOG_RATIO", 0),
        ("triton", tail, "ABSENT", 2),
        ("jetson", jetson, "decoded", lambda offsets, spec: tail.decoded(offsets, spec) + 0.1),
    ],
)
def test_a_graph_that_differs_is_not_written(monkeypatch, target, module, name, value):
    monkeypatch.setattr(module, name, value)
    with pytest.raises(ParityError, match="Nothing was written"):
        export_target(tiny(score_threshold=1), out_for(target), target)
    assert not Path("out").exists()


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_s_file_is_no_model_of_ours(target):
    path = export_target(tiny(), out_for(target), target).paths[0]
    with pytest.raises(ModelError, match=f"written for --target {target}"):
        export_target(path, "again.onnx", "nms")
    with pytest.raises(ModelError, match=f"written for --target {target}"):
        Detector(path)


def test_an_onnx_source_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; from multibox_tools.cli import export; export()"
    subprocess.run([sys.executable, "-c", code, tiny(), "-o", "model.onnx", "--target", "nms"], check=True)
    assert len(session_of(Path("model.onnx")).run(None, {"image": noise(9, 9, 3)})[0])
