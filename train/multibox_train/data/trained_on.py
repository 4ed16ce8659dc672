"""A model's record of the photos that it learnt from, so that data with no split never judges it by them."""

import base64
import hashlib
import logging
from pathlib import Path

from multibox.errors import ImageError
from multibox.images import JPEG_START, PNG_START, last_bytes
from multibox.spec import FINGERPRINT_LENGTH, ModelSpec
from multibox_train.data.dataset import Dataset, Split
from multibox_train.data.separation import hold_out

log = logging.getLogger("multibox")

MAX_RECORDED = 500_000  # photos, which fill a quarter of what a spec may hold


def with_record(spec: ModelSpec, dataset: Dataset, parent: ModelSpec | None) -> ModelSpec:
    """For a model about to learn from `dataset`. Data with a split of its own needs no record, and starts none."""
    trained, held = (_listed(parent.trained_on), _listed(parent.held_out)) if parent else (set(), set())
    if dataset.held_out or trained:
        train, val = ({fingerprint(sample.image) for sample in split} for split in (dataset.train, dataset.val))
        held |= val if trained.isdisjoint(val) else set()  # or a resumed run would validate on only part of it
        trained |= train - val
        held -= trained
    if len(trained) + len(held) > MAX_RECORDED:
        trained, held = set(), set()
    return spec.changed(trained_on="".join(sorted(trained)), held_out="".join(sorted(held)))


def unseen(spec: ModelSpec, split: Split) -> Split:
    """The photos that the model has no record of training on."""
    trained = _listed(spec.trained_on)
    return [sample for sample in split if fingerprint(sample.image) not in trained] if trained else split


def fair_to(spec: ModelSpec, dataset: Dataset) -> Dataset:
    """Which fifth is held out changes when photos come or go. Here, only photos new to the model are drawn from."""
    if not (dataset.held_out and spec.trained_on):
        return dataset
    trained, held = _listed(spec.trained_on), _listed(spec.held_out)
    photos = dataset.train + dataset.val
    keys = {sample.image: fingerprint(sample.image) for sample in photos}
    new = [sample for sample in photos if keys[sample.image] not in trained and keys[sample.image] not in held]
    if len(new) == len(photos) or {keys[sample.image] for sample in dataset.val} == held.intersection(keys.values()):
        return dataset
    held |= {keys[sample.image] for sample in hold_out(new).val}
    fair = Dataset([], [], held_out=True)
    for sample in photos:
        (fair.val if keys[sample.image] in held else fair.train).append(sample)
    if not any(sample.classes for sample in fair.train):  # these are all photos that the model held out
        return dataset
    if not any(sample.classes for sample in fair.val):
        log.warning("The model was trained on these photos, so its AP on them says nothing about new ones. Pass --val.")
        return dataset
    message = "Photos that the model knows keep their side, so %d are for training and %d for validation."
    log.warning(message, len(fair.train), len(fair.val))
    return fair


def fingerprint(path: Path) -> str:
    """It survives moving and renaming. Stored models hold these, so the recipe must never change."""
    try:
        with path.open("rb") as file:
            content = file.read(len(JPEG_START))
            if content in (JPEG_START, PNG_START):  # compressed, so any change shows in its size, middle or end
                ending, size = last_bytes(file), file.tell()
                file.seek(size // 2)
                content = b"%d:%b%b" % (size, file.read(4096), ending)
            else:
                content += file.read()
    except OSError as error:
        raise ImageError(f"Cannot read {path}: {error.strerror}.") from error
    return base64.b64encode(hashlib.sha256(content).digest()).decode()[:FINGERPRINT_LENGTH]


def _listed(record: str) -> set[str]:
    return {record[start : start + FINGERPRINT_LENGTH] for start in range(0, len(record), FINGERPRINT_LENGTH)}
