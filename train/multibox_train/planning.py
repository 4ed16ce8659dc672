"""From the data and the options to a new run's network and settings."""

import logging
import math

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from multibox.arrays import Floats
from multibox.errors import OptionError
from multibox.preprocess import place
from multibox.spec import ModelSpec
from multibox_train.architectures import architecture_named
from multibox_train.checkpoints import load_checkpoint
from multibox_train.class_names import HUES, SIDES, told_apart_by
from multibox_train.data import Dataset, Split
from multibox_train.data.trained_on import with_record
from multibox_train.memory import largest_batch
from multibox_train.models import ssd_mobilenet, ssdlite
from multibox_train.models.network import Network
from multibox_train.prior_fitting import fit_priors
from multibox_train.settings import MIN_BATCH, Options, Settings, data_digest
from multibox_train.team import Team
from multibox_train.transfer import initialise_from

log = logging.getLogger("multibox")

DEFAULT_MODEL = "ssd-fast"
INHERITED = ("variances", "clip_priors", "clip_before_nms", "iou_threshold", "top_k", "max_detections")
USUAL_EPOCHS = 200  # more only overfits
DEFAULT_STEPS = 3000, 6000  # the fewest and the most, at the usual batch size
MOSAIC_OBJECTS = 3  # a view may hold this many times a photo's objects
DEFAULT_EPOCHS = 30, 1000  # these bounds come before those


def starting_network(dataset: Dataset, options: Options) -> Network:
    """With random, ImageNet's or `init`'s weights, on the CPU."""
    source = None if (init := options.get("init")) is None else load_checkpoint(init)
    parent = source.spec if source else None
    spec = with_record(_choose_spec(dataset, options, parent), dataset, parent)
    spec = msgspec.convert(msgspec.to_builtins(spec), ModelSpec)  # as a resumed run would read it back
    torch.manual_seed(options.get("seed") or 0)
    imagenet = source is None and options.get("pretrained") is not False
    network = architecture_named(spec.architecture).network(spec, imagenet)
    if source:
        kept = initialise_from(network, source)
        new = ", ".join(label for label in spec.labels if label not in kept) or "none"
        log.warning("%s knows %d of the %d classes. New: %s.", init, len(kept), len(spec.labels), new)
    return network


def choose_settings(dataset: Dataset, options: Options, network: Network, team: Team) -> Settings:
    spec, photos, init = network.spec, len(dataset.train), options.get("init")
    batch = options.get("batch") or _default_batch(dataset.train, network, team)
    epochs = options.get("epochs")
    if epochs is None and options.get("seconds") is None:
        step = architecture_named(spec.architecture).batch_size * team.size
        views = step * np.clip(USUAL_EPOCHS * photos / step, *DEFAULT_STEPS)
        epochs = int(np.clip(math.ceil(views / photos), *DEFAULT_EPOCHS))
    return Settings(
        model=spec.architecture,
        backbone=spec.backbone,
        size=(spec.width, spec.height),
        letterbox=spec.resize == "letterbox",
        init=None if init is None else str(init),
        pretrained=options.get("pretrained") is not False,
        epochs=epochs,
        seconds=options.get("seconds"),
        batch=batch,
        flip=_augments("flip", options.get("flip"), spec.labels, SIDES),
        hue=_augments("hue", options.get("hue"), spec.labels, HUES),
        seed=options.get("seed") or 0,
        processes=team.size,
        labels=spec.labels,
        train_photos=photos,
        val_photos=len(dataset.val),
        data_digest=data_digest(dataset),
    )


def _augments(option: str, asked: bool | None, labels: tuple[str, ...], words: set[str]) -> bool:
    """Unless asked for, not where it would turn one class into another."""
    if asked is None and (pair := told_apart_by(labels, words)):
        log.warning("Training with --no-%s, so that %r cannot pass for %r.", option, *pair)
        return False
    return asked is not False


def _choose_spec(dataset: Dataset, options: Options, source: ModelSpec | None) -> ModelSpec:
    """What the options leave open comes from `source`, the model to fine-tune; its size only to one of its kind."""
    model = options.get("model") or (source.architecture if source else DEFAULT_MODEL)
    size, backbone, letterbox = options.get("size"), options.get("backbone"), options.get("letterbox")
    parent = source if source and source.architecture == model else None
    if source and not parent and source.architecture in ssd_mobilenet.NETWORKS:
        raise OptionError(f"{model} shares no layers with the --init model, {source.architecture}. Leave out --model.")
    if source:
        narrow = not parent and source.backbone == ssdlite.REDUCED_TAIL  # other models have no such last stage
        backbone = backbone or (ssdlite.BACKBONE if narrow else source.backbone)
        letterbox = source.resize == "letterbox" if letterbox is None else letterbox
    if parent:
        size = size or (parent.width, parent.height)
    spec = architecture_named(model).make_spec(dataset.labels, size, backbone)
    spec = replace(spec, resize="letterbox" if letterbox else "stretch")
    if source:
        spec = replace(spec, mean=source.mean, std=source.std)
    if parent:
        spec = spec.changed(**{field: getattr(parent, field) for field in INHERITED})
    if parent and (parent.backbone, parent.width, parent.height) == (spec.backbone, spec.width, spec.height):
        return replace(spec, priors=parent.priors)  # its offsets were learnt against these
    return fit_priors(spec, _object_sizes(dataset.train, spec))


def _object_sizes(split: Split, spec: ModelSpec) -> Floats:
    """[N,2]: each object's width and height in input pixels."""
    sizes = [np.zeros((0, 2))]
    for sample in split:
        if sample.size:
            placement, boxes = place(*sample.size, spec), sample.boxes[~sample.ignored]
            sizes.append((boxes[:, 2:] - boxes[:, :2]) * (placement.width, placement.height) / sample.size)
    return np.concatenate(sizes, dtype=np.float32)


def _default_batch(split: Split, network: Network, team: Team) -> int:
    usual = min(architecture_named(network.spec.architecture).batch_size, len(split))
    fitting = largest_batch(network, MOSAIC_OBJECTS * max(len(sample.labels) for sample in split), team)
    if fitting < usual:
        log.warning("To fit the free memory, batches hold %d photos, not %d.", max(MIN_BATCH, fitting), usual)
    return max(MIN_BATCH, min(usual, fitting))
