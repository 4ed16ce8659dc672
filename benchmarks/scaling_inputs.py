"""Generated inputs for scaling.py, each written into the current folder when first asked for."""

import inspect
import os
from functools import wraps
from pathlib import Path

import cv2
import numpy as np

from multibox import ModelSpec
from multibox.spec import PriorLevel

HEADS = """
<ir_version: 8, opset_import: ["": 18]>
heads (uint8[batch, 320, 320, 3] images) => (float[batch, 1600, 4] offsets, float[batch, 1600, %d] scores) {
    cast = Cast<to = 1>(images)
    planes = Transpose<perm = [0, 3, 1, 2]>(cast)
    features = Conv<strides = [8, 8]>(planes, filters)
    turned = Transpose<perm = [0, 2, 3, 1]>(features)
    shape = Constant<value = int64[3] {-1, 1600, 8}>()
    rows = Reshape(turned, shape)
    offsets = MatMul(rows, to_offsets)
    products = MatMul(rows, to_logits)
    logits = Add(products, bias)
    scores = Sigmoid(logits)
}
"""
DETECTNET = """
<ir_version: 7, opset_import: ["": 13]>
ssd (float[1, 3, 320, 320] input_0) => (float[1, 1600, %d] scores, float[1, 1600, 4] boxes) {
    features = Conv<strides = [8, 8]>(input_0, filters)
    turned = Transpose<perm = [0, 2, 3, 1]>(features)
    shape = Constant<value = int64[3] {1, 1600, 8}>()
    rows = Reshape(turned, shape)
    logits = MatMul(rows, to_logits)
    scores = Softmax<axis = 2>(logits)
    moves = MatMul(rows, to_moves)
    boxes = Add(moves, priors)
}
"""


def stored(suffix=""):
    """Turns a function that writes its first argument into one that gives that path, named by the other arguments."""

    def decorate(write):
        @wraps(write)
        def path_of(*arguments, **options):
            bound = inspect.signature(write).bind(None, *arguments, **options)
            bound.apply_defaults()
            path = Path("-".join(map(str, (write.__name__, *bound.args[1:]))) + suffix)
            if not path.exists():
                write(draft := path.with_name(f"draft-{os.getpid()}-{path.name}"), *bound.args[1:])
                draft.rename(path)
            return path

        return path_of

    return decorate


def labels(classes):
    return tuple(f"class {index:03}" for index in range(classes))


def picture(pixels=640 * 480, seed=0):
    """4:3, with even sides."""
    width, height = (2 * round((pixels * ratio) ** 0.5 / 2) for ratio in (4 / 3, 3 / 4))
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8), (width, height))


@stored()
def photos(folder, count, pixels=320 * 240):
    folder.mkdir()
    for index in range(count):
        cv2.imwrite(str(folder / f"{index}.jpg"), picture(pixels, index))


@stored()
def data(folder, images=16, boxes=5, classes=8):
    """Each split has `images` photos with `boxes` boxes, which lie where the priors of `heads` can match them."""
    rng = np.random.default_rng(0)
    for number, split in enumerate(("train", "val")):
        (folder / split).mkdir(parents=True)
        rows, names = ["filename,width,height,class,xmin,ymin,xmax,ymax"], labels(classes)
        for index in range(images):
            cv2.imwrite(str(folder / split / f"{split}{index}.jpg"), picture(320 * 240, (number, index)))
            for place, (x, y) in enumerate(rng.integers(0, (288, 216), (boxes, 2)), index * boxes):
                rows.append(f"{split}{index}.jpg,320,240,{names[place % classes]},{x},{y},{x + 32},{y + 24}")
        (folder / f"{split}_labels.csv").write_text("\n".join(rows))


@stored(".mp4")
def clip(path, frames, pixels=640 * 480):
    import av

    still = picture(pixels)
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 25, {"preset": "ultrafast"})
        video.height, video.width = still.shape[:2]
        for index in range(frames):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.roll(still, 2 * index, axis=1), "bgr24")))
        container.mux(video.encode())


def _save_graph(path, text, constants, metadata):
    import onnx.parser

    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in constants.items()
    )
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)


@stored(".onnx")
def heads(path, classes=8, detections=300):
    """A network that costs next to nothing, with ssd-fast's caps. As in a young model, most scores are over 0.001."""
    rng = np.random.default_rng(0)
    filters = rng.normal(0, 0.002, (8, 3, 8, 8))
    constants = {
        "filters": filters - filters.mean(axis=(1, 2, 3), keepdims=True),
        "to_offsets": rng.normal(0, 0.5, (8, 4)),
        "to_logits": rng.normal(0, 0.2, (8, classes)),
        "bias": -4.6,
    }
    spec = ModelSpec(
        architecture="heads",
        backbone="none",
        labels=labels(classes),
        width=320,
        height=320,
        mean=(0, 0, 0),
        std=(1, 1, 1),
        priors=(PriorLevel(40, 40, (8, 8), ((32, 32),)),),
        score_threshold=0.4,
        iou_threshold=0.55,
        top_k=1000,
        max_detections=detections,
    )
    _save_graph(path, HEADS % classes, constants, spec.to_metadata())


@stored(".onnx")
def detectnet(path, classes):
    rng = np.random.default_rng(0)
    constants = {
        "filters": rng.normal(0, 0.1, (8, 3, 8, 8)),
        "to_logits": rng.normal(0, 1, (8, classes + 1)),
        "to_moves": rng.normal(0, 0.002, (8, 4)),
        "priors": np.array([[(x, y, x + 4, y + 4) for y in range(40) for x in range(40)]]) / 44,
    }
    _save_graph(path, DETECTNET % (classes + 1), constants, {})


@stored(".txt")
def label_file(path, classes):
    path.write_text("\n".join(labels(classes)))


@stored(".pth")
def torchvision_ssdlite(path, classes):
    import torch
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.save(ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=classes + 1).state_dict(), path)


@stored(".safetensors")
def checkpoint(path, classes=8, side=64):
    """An untrained ssd-fast whose predictions vary with the picture."""
    import torch

    from multibox_train.architectures import ARCHITECTURES
    from multibox_train.checkpoints import save_checkpoint

    torch.manual_seed(0)
    fast = ARCHITECTURES["ssd-fast"]
    network = fast.network(fast.make_spec(labels(classes), (side, side)), False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    network(torch.from_numpy(np.stack([cv2.resize(picture(seed=seed), (side, side)) for seed in range(8)])))
    save_checkpoint(network.eval(), path)


@stored(".onnx")
def exported(path, classes=8, side=64):
    from multibox_export.onnx_export import export_onnx

    export_onnx(checkpoint(classes, side), path)
