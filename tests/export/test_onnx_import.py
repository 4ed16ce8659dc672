import shutil
import subprocess
import sys
import warnings

import cv2
import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from multibox import DataError, Detector, ModelError, OptionError, OutputError, ParityError
from multibox.backends.selection import open_backend
from multibox.model_files import read_onnx_spec
from multibox_export.engines import build_engine_file
from multibox_export.half_precision import to_half
from multibox_export.onnx_import import import_onnx, rewriting
from multibox_export.probe_images import generated_shapes

WIDTH, HEIGHT, BOXES = 48, 32, 2 * (8 * 12 + 4 * 6)
MEAN, STD = (123.0, 117.0, 104.0), (58.0, 64.0, 71.0)
LABELS = ("ant", "bee", "cat")  # with the background, as many columns as a box has


def detectnet(logits, offsets, centres, sizes):
    return logits.softmax(2), torch.cat((centres - sizes / 2, centres + sizes / 2), 2)


class Ssd(nn.Module):
    """Two maps, the finer with the coarser added to it. `finish` makes the outputs."""

    def __init__(self, finish=detectnet):
        super().__init__()
        torch.manual_seed(0)
        self.finish = finish
        self.fine = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), nn.BatchNorm2d(8), nn.ReLU6())
        self.coarse = nn.Conv2d(8, 8, 3, 2, 1)
        self.head = nn.Conv2d(8, 16, 3, padding=1)
        self.fine[1].running_mean.normal_(std=0.3)
        self.fine[1].running_var.uniform_(0.1, 0.5)
        cells = [(row, column, step) for step in (4, 8) for row in range(32 // step) for column in range(48 // step)]
        centres = [((column + 0.5) * step / WIDTH, (row + 0.5) * step / HEIGHT) for row, column, step in cells]
        self.priors = torch.tensor([(*centre, side, side) for centre in centres for side in (0.1, 0.3)])[None]
        self.eval()

    def forward(self, images):
        fine = self.fine(images)
        coarse = self.coarse(fine)
        fine = fine + nn.functional.interpolate(coarse, size=(8, 12))
        rows = [self.head(one).permute(0, 2, 3, 1).reshape(images.size(0), -1, 8) for one in (fine, coarse)]
        rows = torch.cat(rows, 1)
        logits, offsets = rows[..., :4], rows[..., 4:]
        priors = self.priors.expand(images.size(0), -1, -1) if self.finish is expanded else self.priors
        centres = offsets[..., :2] * 0.1 * priors[..., 2:] + priors[..., :2]
        return self.finish(logits, offsets, centres, torch.exp(offsets[..., 2:] * 0.2) * priors[..., 2:])


def expanded(*parts):
    return detectnet(*parts)


def flat_softmax(logits, *parts):
    return logits.reshape(-1, 4).softmax(1).reshape(logits.size(0), -1, 4), detectnet(logits, *parts)[1]


def after(change):
    return lambda *parts: change(*detectnet(*parts))


def exported(path, finish=detectnet, batch=1, **options):
    options = {"dynamo": False, "input_names": ["input_0"], "verbose": False} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Ssd(finish), (torch.zeros(batch, 3, HEIGHT, WIDTH),), path, **options)
    return path


def edited(path, change):
    model = onnx.load(path, load_external_data=False)
    change(model)
    path.write_bytes(model.SerializeToString())
    return path


def with_input(kind, shape):
    return lambda model: model.graph.input[0].CopyFrom(helper.make_tensor_value_info("input_0", kind, shape))


def with_node(*arguments, **named):
    return lambda model: model.graph.node.append(helper.make_node(*arguments, **named))


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    (folder / "labels.txt").write_text("\n".join(("BACKGROUND", *LABELS)))
    exported(folder / "ssd.onnx")
    import_onnx(folder / "ssd.onnx", folder / "ours.onnx", labels=folder / "labels.txt", mean=MEAN, std=STD)
    return folder


@pytest.fixture
def source(stock, tmp_path):
    (tmp_path / "model").mkdir()
    return shutil.copyfile(stock / "ssd.onnx", tmp_path / "model" / "ssd.onnx")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def bring(stock, out):
    return lambda file, **given: import_onnx(
        file, **{"out": out, "labels": stock / "labels.txt", "mean": MEAN, "std": STD} | given
    )


def assert_is_the_network(path, backend="onnxruntime", bgr=False):
    images = np.random.default_rng(0).integers(0, 256, (5, HEIGHT, WIDTH, 3), np.uint8)
    normalised = ((torch.from_numpy(images) - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
    with torch.no_grad():
        scores, boxes = Ssd()(normalised.flip(1) if bgr else normalised)
    corners, foreground = open_backend(path, backend, "cpu", 1).infer(images)
    np.testing.assert_allclose(corners / (WIDTH, HEIGHT, WIDTH, HEIGHT), boxes, atol=1e-5)
    np.testing.assert_allclose(foreground, scores[..., 1:], atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"opset_version": 9, "keep_initializers_as_inputs": True, "do_constant_folding": False},
        {"opset_version": 11, "batch": 2},
        {"opset_version": 13, "batch": 4, "finish": expanded},
        {"opset_version": 20, "finish": flat_softmax},
        {"finish": after(lambda scores, boxes: (boxes, scores)), "output_names": ["scores", "boxes"]},
        {"input_names": ["images"], "output_names": ["offsets", "scores"]},
        {"dynamic_axes": {"input_0": {0: "n"}}, "finish": expanded},
        {"dynamo": True, "batch": 2},
    ],
    ids=["opset 9", "batch 2", "priors for 4", "flat softmax", "swapped", "our names", "open batch", "dynamo"],
)
def test_each_style_of_export_gives_pytorchs_answers_at_any_batch(options, bring, out, tmp_path):
    bring(exported(tmp_path / "ssd.onnx", **options))
    assert_is_the_network(out)
    model = onnx.load(out)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(one.domain, one.version) for one in model.opset_import]) == (8, [("", 18)])
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    assert __file__.encode() not in out.read_bytes()


def test_the_spec_holds_what_was_given(bring, source, out):
    spec = bring(source, size=(WIDTH, HEIGHT))
    assert spec == read_onnx_spec(out)
    assert (spec.labels, spec.width, spec.height, spec.mean, spec.std) == (LABELS, WIDTH, HEIGHT, MEAN, STD)
    assert (spec.corner_count, spec.clip_before_nms, spec.format_version) == (BOXES, False, 3)
    assert (spec.score_threshold, spec.iou_threshold, spec.top_k, spec.max_detections) == (0.5, 0.45, 200, 1024)
    spec = bring(source, score=0, iou=0.3, mean=(0, 0, 0), std=(255, 255, 255))
    assert (spec.score_threshold, spec.iou_threshold) == (0, 0.3)
    assert bring(edited(source, with_first_layer_times(0.01)), std=(1, 1, 1)).std == (1, 1, 1)


def with_first_layer_times(factor):
    def change(model):
        name = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
        weight = next(one for one in model.graph.initializer if one.name == name)
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(factor), name))

    return change


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_bgr_graph_gets_each_channel_with_its_own_mean(backend, bring, source, out):
    bring(source, bgr=True)
    assert_is_the_network(out, backend, bgr=True)


def test_missing_options_are_named_together(bring, source, out):
    with pytest.raises(OptionError, match=r"(?s)--labels.*--mean.*127.*--std.*128") as caught:
        import_onnx(source, out)
    assert "--size" not in str(caught.value)
    edited(source, with_input(TensorProto.FLOAT, ["n", 3, "h", "w"]))
    with pytest.raises(OptionError, match=r"give them:\n  --std: .*\n  --size: .*$"):
        bring(source, std=None)
    with pytest.raises(ModelError, match=r"(?s)does not run at 96x64.*--size"):
        bring(source, size=(96, 64))
    with pytest.raises(OptionError, match="1 to 4,096"):
        bring(source, size=(5000, 64))
    assert not out.exists()
    bring(source, size=(WIDTH, HEIGHT))
    assert_is_the_network(out)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"size": (HEIGHT, WIDTH)}, OptionError, "32x48, but .* takes 48x32"),
        ({"mean": (0.5,) * 3, "std": (0.5,) * 3}, OptionError, "--mean 127.5 --std 127.5"),
        ({"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}, OptionError, "--mean 123.675,116.28,103.53"),
        ({"std": (0.5,) * 3}, OptionError, "grey levels"),
        ({"std": (1, 0, 1)}, OptionError, "above 0"),
        ({"mean": (0, float("nan"), 0)}, OptionError, "finite"),
        ({"score": 70}, OptionError, "score is"),
        ({"iou": float("nan")}, OptionError, "iou is"),
        ({"labels": "voc"}, DataError, "names 20 classes and .* has 3"),
    ],
)
def test_wrong_options_are_refused(given, error, message, bring, source, out):
    with pytest.raises(error, match=message):
        bring(source, **given)
    assert not out.exists()


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (lambda logits, *parts: (logits, detectnet(logits, *parts)[1]), "are logits"),
        (lambda logits, *parts: (logits.sigmoid(), detectnet(logits, *parts)[1]), "no background"),
        (after(lambda scores, boxes: (scores[..., 1:], boxes)), "no background"),
        (lambda logits, *parts: detectnet(logits + torch.tensor([0, 0, 0, 5]), *parts), "column 3"),
        (lambda logits, offsets, *_: (logits.softmax(2), offsets), "offsets from priors"),
        (lambda logits, _, *box: (logits.softmax(2), torch.cat(box, 2)), "are centres"),
        (after(lambda scores, boxes: (scores, boxes * 32)), "in pixels"),
        (after(lambda scores, boxes: (scores, boxes * 2 - 1)), "do not cover"),
        (after(lambda scores, boxes: (scores, boxes[..., [1, 0, 3, 2]])), "y before x"),
        (after(lambda scores, boxes: (scores[0], boxes[0])), r"shape \(240, 4\)"),
        (after(lambda scores, boxes: (scores.transpose(1, 2), boxes)), r"\(4, 240\) and \(240, 4\)"),
        (after(lambda scores, boxes: (scores.double(), boxes)), "not float32"),
        (after(lambda scores, boxes: (torch.cat((scores, boxes), 2),)), "it needs two"),
        (after(lambda scores, boxes: (scores[:1], boxes[:1])), "batch size is built in"),
        (after(lambda scores, boxes: (scores, torch.cat((boxes[:, 1:], torch.ones(1, 1, 4)), 1))), "batch size is"),
    ],
)
def test_outputs_with_another_meaning_are_refused(finish, message, bring, out, tmp_path):
    with pytest.raises(ModelError, match=f"(?s){message}.*imports if it is"):
        bring(exported(tmp_path / "ssd.onnx", finish))
    assert not out.exists()


def with_second_input(model):
    model.graph.input.append(helper.make_tensor_value_info("sizes", TensorProto.FLOAT, [1, 2]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_node("NonMaxSuppression", [], ["kept"]), "includes NMS"),
        (with_node("EfficientNMS_TRT", [], ["kept"], domain="trt"), "includes NMS"),
        (with_node("PriorBox", [], ["priors"]), "custom operator ::PriorBox"),
        (with_node("Relu", [], ["other"], domain="mine"), "custom operator mine::Relu"),
        (with_node("QuantizeLinear", [], ["small"]), "is quantised"),
        (with_node("Loop", [], ["last"]), "has a loop"),
        (with_node("Add", ["input_0"], ["sum"]), "not an ONNX file"),
        (with_second_input, "2 inputs .*'sizes'"),
        (with_input(TensorProto.UINT8, [1, 3, HEIGHT, WIDTH]), "type is uint8"),
        (with_input(TensorProto.FLOAT, [1, HEIGHT, WIDTH, 3]), "NHWC"),
        (with_input(TensorProto.FLOAT, [1, 1, HEIGHT, WIDTH]), r"shape \(1, 1, 32, 48\)"),
        (with_input(TensorProto.FLOAT, [1, 3, 50_000, 50_000]), "limit is 4,096"),
        (with_input(TensorProto.FLOAT, [10**7, 3, HEIGHT, WIDTH]), "smaller batch"),
        (with_first_layer_times(np.nan), "NaN"),
    ],
)
def test_other_kinds_of_graph_are_refused(change, message, bring, source, out):
    with pytest.raises(ModelError, match=message):
        bring(edited(source, change))
    assert not out.exists()


def test_too_many_classes_are_refused_before_anything_runs(bring, tmp_path, monkeypatch):
    source = exported(tmp_path / "ssd.onnx", after(lambda scores, boxes: (torch.cat([scores] * 2600, 2), boxes)))
    monkeypatch.delattr("onnxruntime.InferenceSession")
    with pytest.raises(ModelError, match=r"10,399 classes.*10,000"):
        bring(source)


def test_a_file_that_is_ours_or_damaged_is_refused(bring, stock, source):
    with pytest.raises(ModelError, match="already a multibox model"):
        bring(stock / "ours.onnx")
    content = source.read_bytes()
    for length in (0, 1, len(content) // 2, len(content) - 4, len(content) - 1):
        source.write_bytes(content[:length])
        with pytest.raises(ModelError, match="truncated"):
            bring(source)
    source.write_bytes(content.replace(b"Softmax", b"Soft\xffax"))
    with pytest.raises(ModelError, match="is not text"):
        bring(source)


def test_a_result_that_differs_is_not_written(bring, source, out, tmp_path, monkeypatch):
    mixing = after(lambda scores, boxes: (scores, boxes + (boxes - boxes.mean(0, keepdim=True))))
    with pytest.raises(ParityError, match="batch of 3"):
        bring(exported(tmp_path / "mixing.onnx", mixing))
    monkeypatch.setattr(
        "multibox_export.onnx_import.importing.wrapped", lambda *given: rewriting.wrapped(*given[:4], True)
    )
    with pytest.raises(ParityError, match="batch of 1"):
        bring(source)
    assert not out.exists()


def with_weights_in(location):
    def change(model):
        for weight in model.graph.initializer:
            for entry in weight.external_data:
                entry.value = location if entry.key == "location" else entry.value

    return change


def test_weights_are_read_only_from_the_models_own_folder(bring, source, out, tmp_path):
    onnx.save(onnx.load(source), source, save_as_external_data=True, location="weights")
    bring(source)
    outside = (source.parent / "weights").rename(tmp_path / "weights")
    assert_is_the_network(out)
    with pytest.raises(ModelError, match="'weights', which cannot be read"):
        bring(source)
    (source.parent / "short").write_bytes(outside.read_bytes()[:-8])
    with pytest.raises(ModelError, match="'short', which cannot be read"):
        bring(edited(source, with_weights_in("short")))
    (source.parent / "link").symlink_to(outside)
    (source.parent / "up").symlink_to(tmp_path)
    for location in ("../weights", str(outside), "link", "up/weights"):
        with pytest.raises(ModelError, match="outside its own folder"):
            bring(edited(source, with_weights_in(location)))


def test_a_sparse_weight_cannot_leave_the_folder_either(bring, source):
    def change(model):
        values = model.graph.sparse_initializer.add().values
        values.data_location = TensorProto.EXTERNAL
        values.external_data.add(key="location", value="../weights")

    with pytest.raises(ModelError, match="outside its own folder"):
        bring(edited(source, change))


def test_the_output_never_replaces_what_is_read(bring, source, tmp_path):
    onnx.save(onnx.load(source), source, save_as_external_data=True, location="weights.onnx")
    (tmp_path / "alias").symlink_to(source.parent)
    before = {path: path.read_bytes() for path in source.parent.iterdir()}
    for out in (source, tmp_path / "alias" / source.name, source.with_name("weights.onnx")):
        with pytest.raises(OutputError, match="would replace an input"):
            bring(source, out=out)
    assert {path: path.read_bytes() for path in source.parent.iterdir()} == before


def test_importing_needs_no_torch(stock, out):
    script = (
        "import sys; sys.modules.update(torch=None, onnxscript=None, onnx_ir=None)\n"
        "from multibox_export.onnx_import import import_onnx\n"
        f"import_onnx(*sys.argv[1:3], labels=sys.argv[3], mean={MEAN}, std={STD})"
    )
    subprocess.run([sys.executable, "-c", script, stock / "ssd.onnx", out, stock / "labels.txt"], check=True)
    assert_is_the_network(out)


def test_half_precision_leaves_the_corners_in_fp32(stock):
    graph = onnx.shape_inference.infer_shapes(to_half(onnx.load(stock / "ours.onnx"))).graph
    kinds = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}

    def made_by(*operators):
        return {kinds[node.output[0]] for node in graph.node if node.op_type in operators}

    assert made_by("Conv") == {TensorProto.FLOAT16}
    assert made_by("Mul", "Exp", "Softmax") == {TensorProto.FLOAT}


def test_its_engine_gives_the_same_detections(cli, standin, stock, tmp_path):
    build_engine_file(stock / "ours.onnx", engine := tmp_path / "a.engine")
    cv2.imwrite(str(photo := tmp_path / "a.png"), next(generated_shapes(1)))
    result = cli("verify", stock / "ours.onnx", engine, photo)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def ultraface(real_data, tmp_path_factory):
    folder, out = real_data("ultraface"), tmp_path_factory.mktemp("ultraface") / "faces.onnx"
    given = {"labels": folder / "labels.txt", "mean": (127,) * 3, "std": (128,) * 3, "score": 0.7, "iou": 0.3}
    import_onnx(folder / "version-RFB-320.onnx", out, **given)
    return out


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_ultraface_finds_its_faces(backend, ultraface, real_data):
    with Detector(ultraface, backend=backend, device="cpu") as detector:
        found = detector.batch(real_data("ultraface") / name for name in ("1.jpg", "2.jpg"))
    assert [len(one) for one in found] == [46, 4]
    assert set(found[0].labels) == {"face"}


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_tensorrt_rtx_builds_it(precision, rtx, stock, tmp_path):
    facts = build_engine_file(stock / "ours.onnx", tmp_path / "a.engine", precision=precision, arch="sm89")
    assert (facts.spec.precision, facts.spec.corner_count) == (precision or "fp32", BOXES)
