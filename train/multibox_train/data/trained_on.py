"""A model's record of the photos that it learnt from, so that data with no split never judges it by them."""

import base64
import hashlib
import logging
from pathlib import Path

from multibox.errors import ImageError
from multibox.images import last_bytes
from multibox.spec import FINGERPRINT_LENGTH, ModelSpec
from multibox_train.data.dataset import Dataset, Split
from multibox_train.data.separation import hold_out, shared_images

log = logging.getLogger("multibox")

MAX_RECORDED = 500_000  # photos, which fill a quarter of what a spec may hold


def with_record(spec: ModelSpec, dataset: Dataset, parent: ModelSpec | None) -> ModelSpec:
    """For a model about to learn from `dataset`. Data with a split of its own needs no record, and starts none."""
    known = _recorded(parent) if parent else set()
    if dataset.held_out or known:
        train, val = ({fingerprint(sample.image) for sample in split} for split in (dataset.train, dataset.val))
        known |= train - val  # photos that are merely alike must not change the split when the run resumes
    return spec.changed(trained_on="".join(sorted(known)) if len(known) <= MAX_RECORDED else "")


def unseen(spec: ModelSpec, split: Split) -> Split:
    """The photos that the model has no record of."""
    known = _recorded(spec)
    return [sample for sample in split if fingerprint(sample.image) not in known] if known else split


def fair_to(spec: ModelSpec, dataset: Dataset) -> Dataset:
    """Which fifth is held out changes when photos come or go. This one has none that the model learnt from."""
    if not dataset.held_out or len(unseen(spec, dataset.val)) == len(dataset.val):
        return dataset
    photos = dataset.train + dataset.val
    again = hold_out(photos, eligible=set(unseen(spec, photos)))
    if not any(sample.classes for sample in again.val):
        log.warning("The model was trained on these photos, so its AP on them says nothing about new ones. Pass --val.")
        return dataset
    copies = shared_images(again, compare_bytes=True)
    return Dataset([sample for sample in again.train if sample.image not in copies], again.val, held_out=True)


def fingerprint(path: Path) -> str:
    """Of a file's size, middle and end: it survives moving and renaming, and is quick for the largest photo.

    Stored models hold these, so the recipe must never change.
    """
    try:
        with path.open("rb") as file:
            ending, size = last_bytes(file), file.tell()
            file.seek(size // 2)
            digest = hashlib.sha256(b"%d:%b%b" % (size, file.read(4096), ending)).digest()
    except OSError as error:
        raise ImageError(f"Cannot read {path}: {error.strerror}.") from error
    return base64.b64encode(digest).decode()[:FINGERPRINT_LENGTH]


def _recorded(spec: ModelSpec) -> set[str]:
    text = spec.trained_on
    return {text[start : start + FINGERPRINT_LENGTH] for start in range(0, len(text), FINGERPRINT_LENGTH)}
