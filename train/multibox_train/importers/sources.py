"""Each project's checkpoints: the keys that tell them, where their layers go, and what their code holds constant."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from multibox.spec import MAX_CANDIDATES, ModelSpec
from multibox_train.models import ssd_mobilenet, ssd_vgg, ssdlite

CAFFE_MEAN, UNSCALED = (123.0, 117.0, 104.0), (1.0, 1.0, 1.0)


@dataclass(frozen=True)
class Source:
    """`layers` maps the start of their keys to the start of ours. Within an entry, layers pair up in order.

    `marker` is a key that no other source has. `backbones` are told apart by their shapes. `adjust` turns our
    architecture's spec into theirs. `any_size`: their code trains at other sizes, and the weights do not show which.
    """

    name: str
    marker: str
    architecture: str
    layers: Mapping[str, str]
    adjust: Callable[[ModelSpec], ModelSpec]
    backbones: tuple[str | None, ...] = (None,)
    any_size: bool = False


def _torchvision_ssd300(spec: ModelSpec) -> ModelSpec:
    return spec.changed(mean=(122.99925, 116.9991, 103.9992), std=UNSCALED)  # its shares of 255 have five digits


def _torchvision_ssdlite(spec: ModelSpec) -> ModelSpec:
    return spec.changed(mean=(127.5, 127.5, 127.5), std=(127.5, 127.5, 127.5))


def _pytorch_ssd(spec: ModelSpec) -> ModelSpec:
    """It caps each class's candidates, but not the detections."""
    return spec.changed(clip_priors=True, clip_before_nms=False, top_k=200, max_detections=MAX_CANDIDATES)


def _pytorch_ssd_vgg(spec: ModelSpec) -> ModelSpec:
    return _pytorch_ssd(spec).changed(mean=CAFFE_MEAN, std=UNSCALED)


def _amdegroot(spec: ModelSpec) -> ModelSpec:
    """It takes any model of twenty classes for VOC's, whose priors vgg16-ssd has too."""
    priors = ssd_vgg.make_spec("vgg16-ssd", spec.labels).priors if len(spec.labels) == 20 else spec.priors
    return _pytorch_ssd_vgg(spec).changed(priors=priors)


_TORCHVISION_HEAD = {"head.regression_head.": "localisation.", "head.classification_head.": "confidence."}
_PYTORCH_SSD_HEAD = {"regression_headers.": "localisation.", "classification_headers.": "confidence."}
_MOBILENET = {"base_net.": "stages.", "extras.": "stages.", **_PYTORCH_SSD_HEAD}

SOURCES = (
    Source(
        "torchvision's ssd300_vgg16",
        marker="backbone.scale_weight",
        architecture="ssd300",
        layers={
            "backbone.scale_weight": "conv4_3_norm.",
            "backbone.features.": "conv",
            "backbone.extra.": "conv",
            **_TORCHVISION_HEAD,
        },
        adjust=_torchvision_ssd300,
    ),
    Source(
        "torchvision's ssdlite320_mobilenet_v3_large",
        marker="backbone.features.0.13.0.weight",
        architecture="ssdlite",
        layers={
            "backbone.features.0.": "backbone.fine.",
            "backbone.features.1.": "backbone.coarse.",
            "backbone.extra.": "extras.",
            **_TORCHVISION_HEAD,
        },
        adjust=_torchvision_ssdlite,
        backbones=(ssdlite.BACKBONE, ssdlite.REDUCED_TAIL),
    ),
    Source(
        "pytorch-ssd's mb1-ssd",
        marker="base_net.13.3.weight",
        architecture="mb1-ssd",
        layers=_MOBILENET,
        adjust=_pytorch_ssd,
        any_size=True,
    ),
    Source(
        "pytorch-ssd's mb2-ssd-lite",
        marker="base_net.17.conv.6.weight",
        architecture="mb2-ssd-lite",
        layers=_MOBILENET,
        adjust=_pytorch_ssd,
        backbones=ssd_mobilenet.BACKBONES["mb2-ssd-lite"],
        any_size=True,
    ),
    Source(
        "pytorch-ssd's vgg16-ssd",
        marker="source_layer_add_ons.0.weight",
        architecture="vgg16-ssd",
        layers={"source_layer_add_ons.": "conv4_3_norm.", "base_net.": "conv", "extras.": "conv", **_PYTORCH_SSD_HEAD},
        adjust=_pytorch_ssd_vgg,
    ),
    Source(
        "amdegroot's ssd.pytorch",
        marker="L2Norm.weight",
        architecture="ssd300",
        layers={
            "L2Norm.": "conv4_3_norm.",
            "vgg.": "conv",
            "extras.": "conv",
            "loc.": "localisation.",
            "conf.": "confidence.",
        },
        adjust=_amdegroot,
    ),
)
