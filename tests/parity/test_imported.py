"""Imported checkpoints against their own projects' code: torchvision's live, and the others' as recorded."""

import numpy as np
import pytest
import torch
from torchvision.models import MobileNet_V3_Large_Weights, detection, mobilenet_v3_large

from multibox import Detector
from multibox.boxes import decode
from multibox.priors import make_priors
from multibox_export.importing import import_model
from multibox_export.loading import open_model
from multibox_export.onnx_export import export_onnx
from support.recordings import recording, seeded_image


def imported(folder, weights, classes, side, export):
    torch.save(weights, folder / "theirs.pth")
    (folder / "labels.txt").write_text("\n".join(["BACKGROUND", *(f"class {index}" for index in range(classes))]))
    path = folder / "ours.safetensors"
    import_model(folder / "theirs.pth", path, labels=folder / "labels.txt", size=(side, side))
    if export:
        export_onnx(path, path := folder / "ours.onnx")
    return open_model(path, device="cpu")


def assert_same_outputs(backend, image, scores, boxes, priors=slice(None)):
    """Their scores [P,1+C] and boxes [P,4] in 0..1."""
    spec, ((offsets,), (our_scores,)) = backend.spec, backend.infer(image[None])
    our_boxes = decode(offsets, make_priors(spec), spec.variances) / spec.width
    np.testing.assert_allclose(our_scores[priors], scores[:, 1:], rtol=0, atol=1e-4)
    np.testing.assert_allclose(our_boxes[priors], boxes, rtol=0, atol=1e-4)


def assert_paired(found, theirs, side):
    """Their rows of x1, y1, x2, y2, score and class pair one to one with ours."""
    close = np.abs(theirs[:, None, :4].clip(0, side) - found.xyxy).max(axis=2) <= 0.1
    close &= (np.abs(theirs[:, 4:5] - found.confidence) <= 1e-4) & (theirs[:, 5:] == found.class_id)
    assert len(found) == len(theirs) > 100
    assert close.any(axis=0).all()
    assert close.any(axis=1).all()


@pytest.mark.parametrize(
    ("name", "side", "priors", "export"),
    [
        ("mb1-ssd", 300, 3000, False),
        ("mb1-ssd-512", 512, 8190, True),
        ("mb1-ssd-640", 640, 12828, False),
        ("mb2-ssd-lite", 300, 3000, True),
        ("mb2-ssd-lite-half", 300, 3000, False),
        ("vgg16-ssd", 300, 8732, True),
        ("amdegroot-voc", 300, 8732, False),
        ("amdegroot", 300, 8732, False),
    ],
)
def test_recorded_outputs_and_detections(name, side, priors, export, tmp_path):
    (weights, theirs), image = recording(name), seeded_image(side)
    backend = imported(tmp_path, weights, theirs["scores"].shape[1] - 1, side, export)
    assert backend.spec.prior_count == priors
    assert_same_outputs(backend, image, theirs["scores"], theirs["boxes"], theirs["priors"])
    found = Detector(backend, score=theirs["threshold"].item(), color="rgb")(image)
    assert_paired(found, theirs["detections"], side)


def enliven(model, image):
    """Give each layer biases and statistics of its own, and an output near unit size."""

    def rescale(layer, _, output):
        gain = 1 / output.std()
        for weight in layer.parameters():
            weight *= gain
        return output * gain

    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "running_var")) else (-0.2, 0.2)))
        elif tensor.ndim == 4:
            torch.nn.init.kaiming_normal_(tensor)
    hooks = [layer.register_forward_hook(rescale) for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)]
    model([image])
    for hook in hooks:
        hook.remove()


@pytest.mark.parametrize(
    ("builder", "full_tail", "classes", "export"),
    [
        ("ssd300_vgg16", False, 3, False),
        ("ssdlite320_mobilenet_v3_large", False, 90, True),
        ("ssdlite320_mobilenet_v3_large", True, 1, False),
    ],
)
@torch.no_grad()
def test_torchvision(builder, full_tail, classes, export, tmp_path, monkeypatch):
    torch.manual_seed(0)
    # torchvision keeps the full tail only under ImageNet weights, for which random ones stand in.
    imagenet = MobileNet_V3_Large_Weights.DEFAULT if full_tail else None
    monkeypatch.setattr(
        MobileNet_V3_Large_Weights, "get_state_dict", lambda *_, **__: mobilenet_v3_large().state_dict()
    )
    model = getattr(detection, builder)(weights=None, weights_backbone=imagenet, num_classes=classes + 1).eval()
    image = seeded_image(side := model.transform.fixed_size[0])
    enliven(model, pixels := torch.from_numpy(image).permute(2, 0, 1) / 255)
    seen = {}
    for part in (model.head, model.anchor_generator):
        part.register_forward_hook(lambda part, _, output: seen.update({part: output}))
    (theirs,) = model([pixels])
    boxes = model.box_coder.decode_single(seen[model.head]["bbox_regression"][0], seen[model.anchor_generator][0])

    backend = imported(tmp_path, model.state_dict(), classes, side, export)
    assert_same_outputs(backend, image, seen[model.head]["cls_logits"][0].softmax(-1).numpy(), boxes.numpy() / side)
    rows = np.column_stack((theirs["boxes"], theirs["scores"], theirs["labels"] - 1))
    assert_paired(Detector(backend, score=model.score_thresh, color="rgb")(image), rows, side)
