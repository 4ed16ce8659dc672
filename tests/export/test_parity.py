import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_static

from multibox import Detector
from multibox.frames import as_host_frame
from multibox.model_files import parse_onnx
from multibox.preprocess import preprocess
from multibox.spec import PriorLevel
from multibox_export.parity import compare
from multibox_export.probe_images import generated_images
from support.cases import noise, random_outputs
from support.models import ScriptedBackend, make_spec
from support.tampering import tampered_onnx, with_scaled_weight, with_spec, with_swapped_channels, with_wider_prior

FRAMES = [noise(480, 640, 3)]


@pytest.mark.parametrize(
    ("tamper", "stage"),
    [
        (lambda model: None, None),
        (with_scaled_weight, "offsets"),
        (with_swapped_channels, "offsets"),
        (with_wider_prior, "priors"),
        (with_spec(lambda spec: spec["labels"].reverse()), "spec"),
    ],
)
def test_verify_names_the_first_stage_that_differs(cli, fast, tmp_path, tamper, stage):
    result = cli(
        "verify", fast.checkpoint, tampered_onnx(fast.onnx, tmp_path / "a.onnx", tamper), "--json", "--device=cpu"
    )
    assert (result.exit_code, json.loads(result.stdout)["first_difference"]) == (int(bool(stage)), stage)


def test_the_threshold_is_lowered_until_there_is_something_to_compare():
    spec, offsets, scores = random_outputs("all pass", 1)
    report = compare(*(ScriptedBackend(spec, offsets, scores / 1000) for _ in range(2)), FRAMES)
    assert report.first_difference is None
    assert report.detections > 0
    assert report.lowest_score < 0.001


def test_nan_is_a_difference_even_on_both_sides():
    spec, offsets, scores = random_outputs("all pass", 1)
    scores[7] = np.nan
    assert (
        compare(*(ScriptedBackend(spec, offsets, scores) for _ in range(2)), FRAMES).first_difference.name == "scores"
    )


def test_nothing_to_compare_is_not_parity():
    assert compare(ScriptedBackend(make_spec()), ScriptedBackend(make_spec()), FRAMES).first_difference


class OwnPostprocessing(ScriptedBackend):
    """Its tensors are right, and `change` spoils its detections."""

    def detect(self, frames, thresholds):
        found = Detector(ScriptedBackend(self.spec, self.offsets, self.scores), score=thresholds.score)(FRAMES[0])
        return [type(found)(*self.change(found.xyxy, found.confidence, found.class_id), found.class_names)]

    time_stages = NotImplemented


@pytest.mark.parametrize(
    "change",
    [
        lambda boxes, scores, classes: (boxes + 0.2, scores, classes),
        lambda boxes, scores, classes: (boxes, scores + 0.001, classes),
        lambda boxes, scores, classes: (boxes, scores, (classes + 1) % 3),
        lambda *arrays: [array[1:] for array in arrays],
        lambda *arrays: [np.concatenate((array[:1], array)) for array in arrays],
    ],
)
def test_wrong_post_processing_is_caught(change):
    spec, rng = make_spec(max_detections=300), np.random.default_rng(0)
    scores = rng.random((spec.prior_count, 3), np.float32) ** 20
    candidate = OwnPostprocessing(spec, None, scores)
    candidate.change = change
    assert compare(ScriptedBackend(spec, None, scores), candidate, FRAMES).first_difference.name == "detections"


@pytest.mark.parametrize(
    ("ignored", "power"), [({"score_threshold": 0.2}, 8), ({"max_detections": 99}, 1), ({"top_k": 99}, 1)]
)
def test_an_ignored_threshold_or_cap_is_caught(ignored, power):
    spec = make_spec(top_k=9 if "top_k" in ignored else 999, max_detections=25 if "max_detections" in ignored else 999)
    scores = np.random.default_rng(0).random((spec.prior_count, 3), np.float32) ** power
    found = Detector(ScriptedBackend(replace(spec, **ignored), None, scores))(FRAMES[0])
    candidate = OwnPostprocessing(spec, None, scores)
    candidate.change = lambda *_: (found.xyxy, found.confidence, found.class_id)
    assert compare(ScriptedBackend(spec, None, scores), candidate, FRAMES).first_difference.name == "detections"


def test_a_tie_that_rounding_breaks_the_other_way_is_excused_with_what_follows_from_it():
    # Four boxes in a row, each overlapping the next: keeping the first keeps the third, and the second the fourth.
    spec = make_spec(classes=2, iou_threshold=0.3, priors=(PriorLevel(1, 4, (10, 40), ((24, 20),)),))
    first = np.array([[0.9, 0.9], [0.89999, 0], [0.8, 0], [0.7, 0]], np.float32)
    second = first.copy()
    second[1, 0] = 0.90001
    report = compare(ScriptedBackend(spec, None, first), ScriptedBackend(spec, None, second), FRAMES)
    assert report.first_difference is None
    assert "4 at a threshold" in report.stages[-1].detail


@pytest.fixture(scope="module")
def int8(fast, tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "model.onnx"
    spec = parse_onnx(fast.onnx.read_bytes(), fast.onnx)[1]
    feeds = ({"images": preprocess(as_host_frame(image), spec).image[None]} for image in generated_images())
    quantize_static(
        onnx.load(fast.onnx),
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        op_types_to_quantize=["Conv"],
        per_channel=True,
        reduce_range=True,  # as in our own int8 files, or the sums saturate on a CPU without VNNI
        activation_type=QuantType.QUInt8,
        extra_options={"OpTypesToExcludeOutputQuantization": ["Conv"]},
    )
    labelled = spec.in_precision("int8").to_metadata()
    return tampered_onnx(path, path, lambda model: onnx.helper.set_model_props(model, labelled))


def with_wrong_scale(factor):
    def tamper(model):
        weight = [node for node in model.graph.node if node.op_type == "Conv"][20].input[1]
        name = next(node for node in model.graph.node if node.output[0] == weight).input[1]
        scale = next(tensor for tensor in model.graph.initializer if tensor.name == name)
        scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * np.float32(factor), name))

    return tamper


@pytest.mark.parametrize(
    ("tamper", "stage"),
    [
        (lambda model: None, None),
        (with_swapped_channels, "detections"),
        (with_wrong_scale(2), "detections"),
        (with_spec(lambda spec: spec.update(precision="fp16")), "detections"),
        (with_wider_prior, "priors"),
        (with_spec(lambda spec: spec["labels"].reverse()), "spec"),
    ],
)
def test_a_lower_precision_is_judged_by_its_detections(cli, fast, int8, tmp_path, tamper, stage):
    result = cli("verify", fast.onnx, tampered_onnx(int8, tmp_path / "a.onnx", tamper), "--json", "--device=cpu")
    assert (result.exit_code, json.loads(result.stdout)["first_difference"]) == (int(bool(stage)), stage)


def test_agreement_is_not_called_parity_whichever_side_is_lower(cli, fast, int8):
    shown = cli("verify", int8, fast.onnx, "--device=cpu").stdout
    assert "Agrees within INT8's tolerance on 12 generated" in shown
    assert "parity" not in shown.lower()
    assert json.loads(cli("verify", int8, fast.onnx, "--json", "--device=cpu").stdout)["precision"] == "int8"


@pytest.mark.parametrize(("precision", "slack"), [("fp16", 0.1), ("bf16", 0.2), ("int8", 0.5), ("int8-tensorrt", 0.5)])
def test_each_precision_has_a_tolerance_that_low_scores_cannot_hide_in(precision, slack):
    spec = make_spec()
    scores = np.zeros((spec.prior_count, 3), np.float32)
    scores[::29, 0] = 0.001

    def failure(other):
        lower = ScriptedBackend(spec.in_precision(precision), None, other.astype(np.float32))
        stage = compare(ScriptedBackend(spec, None, scores), lower, FRAMES).first_difference
        return stage and stage.name

    assert failure(scores * np.exp(0.9 * slack)) is None
    assert failure(scores * np.exp(1.1 * slack)) == "detections"
    assert failure(np.roll(scores, 1, axis=1)) == "detections"
    assert failure(np.roll(scores, 2, axis=0)) == "detections"
    assert failure(np.where(scores, scores, np.nan)) == "scores"


def test_nothing_to_compare_is_not_agreement():
    report = compare(ScriptedBackend(make_spec()), ScriptedBackend(make_spec().in_precision("int8")), FRAMES)
    assert report.first_difference.name == "detections"


def test_an_overlap_at_the_threshold_is_judged_as_nms_saw_it():
    spec = make_spec(classes=1).changed(priors=(), corner_count=2, clip_before_nms=False)
    scores = np.array([[0.9], [0.8]], np.float32)
    # Whole, their IoU lies on either side of 0.5. Clipped, it is 0.95.
    backends = [
        ScriptedBackend(spec, np.array([[0, 0, 38, 40], [left, 0, 40, 40]], np.float32), scores)
        for left in (-35.999, -36.001)
    ]
    report = compare(*backends, [noise(48, 64, 3)])
    assert report.first_difference is None
    assert "1 at a threshold" in report.stages[-1].detail
