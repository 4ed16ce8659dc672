"""Making the models that multibox is timed against.

    python benchmarks/peers.py ssdlite DATA OUT.onnx [--seconds 300]
    python benchmarks/peers.py ncnn SSD300.safetensors OUT.ncnn.param
    python benchmarks/peers.py yolo OUT.onnx

ssdlite trains torchvision's SSDLite320 from ImageNet weights, prints its AP, and also saves its state dict as OUT.pth.
ncnn needs pnnx, and yolo needs ultralytics. Neither is a dependency of multibox.
"""

import argparse
import math
import os
import warnings
from pathlib import Path
from time import perf_counter
from unittest import mock

import timm
import torch
from torchvision import tv_tensors
from torchvision.models import MobileNet_V3_Large_Weights, detection, mobilenet_v3_large
from torchvision.transforms import v2

from multibox import Detections
from multibox_train.checkpoints import load_checkpoint
from multibox_train.data import PhotoReader, load_dataset
from multibox_train.metrics.coco import coco_accuracy
from multibox_train.models.network import copy_leading_weights
from multibox_train.models.ssdlite import BACKBONE

SIDES, BATCH, LEARNING_RATE, WARM_UP = (320, 320), 16, 2e-3, 0.05


def torchvision_ssdlite(classes):
    """On timm's ImageNet weights, with the normalisation and the epsilon that they were trained with."""
    backbone, source = mobilenet_v3_large(), timm.create_model(BACKBONE, pretrained=True)
    copy_leading_weights([backbone.features], [source])
    with mock.patch.object(MobileNet_V3_Large_Weights, "get_state_dict", return_value=backbone.state_dict()):
        return detection.ssdlite320_mobilenet_v3_large(
            num_classes=classes + 1,
            norm_layer=torch.nn.BatchNorm2d,
            image_mean=source.pretrained_cfg["mean"],
            image_std=source.pretrained_cfg["std"],
        )


def tensors(split):
    return [(torch.tensor(pixels).permute(2, 0, 1), sample) for pixels, sample in map(PhotoReader(split).read, split)]


def train_ssdlite(model, dataset, seconds):
    crop = v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()
    augment = v2.Compose([*crop, v2.Resize(SIDES, antialias=False), v2.ToDtype(torch.float32, scale=True)])
    photos, labels = [], dataset.labels
    for image, sample in tensors([sample for sample in dataset.train if sample.labels]):
        boxes = tv_tensors.BoundingBoxes(sample.boxes, format="XYXY", canvas_size=image.shape[1:])
        photos.append(
            (image, {"boxes": boxes, "labels": torch.tensor([1 + labels.index(one) for one in sample.labels])})
        )
    model.to(memory_format=torch.channels_last).train()
    optimiser, start = torch.optim.AdamW(model.parameters()), perf_counter()
    while (progress := (perf_counter() - start) / seconds) < 1:
        share = min(1, 0.02 + progress / WARM_UP) * math.cos(progress * math.pi / 2) ** 2
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * share
        batch = v2.ToPureTensor()([augment(photos[index]) for index in torch.randperm(len(photos))[:BATCH]])
        optimiser.zero_grad()
        sum(model(*map(list, zip(*batch, strict=True))).values()).backward()
        optimiser.step()
    model.eval()


def make_ssdlite(data, out, seconds):
    torch.manual_seed(0)
    dataset = load_dataset(data)
    train_ssdlite(model := torchvision_ssdlite(len(dataset.labels)), dataset, seconds)
    images, truth = zip(*tensors(dataset.val), strict=True)
    with torch.no_grad():
        rows = [model([image / 255])[0] for image in images]
    found = [Detections(r["boxes"].numpy(), r["scores"].numpy(), r["labels"].numpy() - 1, dataset.labels) for r in rows]
    accuracy = coco_accuracy(list(truth), found)
    print(f"SSDLite320 after {seconds:g} s: AP {accuracy.ap:.3f}, AP50 {accuracy.ap50:.3f}")
    torch.save(model.state_dict(), out.with_suffix(".pth"))
    model.score_thresh = 0.5  # which leaves its NMS little to do
    warnings.simplefilter("ignore")  # about tracing
    torch.onnx.export(model, (v2.Resize(SIDES)(images[0])[None] / 255,), out, dynamo=False, opset_version=17)


class Convolutions(torch.nn.Module):
    """ssd300 without its normalisation, L2Norm and softmax, which favours the peer."""

    def __init__(self, network):
        super().__init__()
        self.network, network.conv4_3_norm = network, torch.nn.Identity()

    def forward(self, pixels):
        maps, heads = self.network.feature_maps(pixels), (self.network.localisation, self.network.confidence)
        return tuple(layer(level) for head in heads for layer, level in zip(head, maps, strict=True))


def make_ncnn(checkpoint, out):
    import pnnx

    network, traced = Convolutions(load_checkpoint(checkpoint)).eval(), out.with_name(out.name.split(".")[0] + ".pt")
    pnnx.export(network, str(traced), (torch.rand(1, 3, 300, 300),), fp16=False)


def make_yolo(out):
    """Untrained, with two classes."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    model, network = YOLO("yolo26n.yaml"), DetectionModel("yolo26n.yaml", nc=2, verbose=False)
    network.args, network.task, network.pt_path = model.model.args, "detect", str(out.with_suffix(".pt"))
    model.model = network
    model.export(format="onnx", imgsz=SIDES[0], simplify=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=["ssdlite", "ncnn", "yolo"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=300, help="of SSDLite's training")
    arguments = parser.parse_args()
    if arguments.peer == "ssdlite":
        make_ssdlite(*arguments.paths, arguments.seconds)
    else:
        (make_ncnn if arguments.peer == "ncnn" else make_yolo)(*arguments.paths)


if __name__ == "__main__":
    main()
