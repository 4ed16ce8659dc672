"""Keeping training and validation photos apart."""

import hashlib
import random
from collections import Counter
from collections.abc import Callable, Hashable
from pathlib import Path

from multibox.images import last_bytes
from multibox_train.data.dataset import Dataset, Split

HELD_OUT_SHARE = 0.2
MOST_VERSIONS = 50  # of one photo: any more are different photos that were uploaded under one name


def hold_out(samples: Split) -> Dataset:
    """Photos with and without objects each give their share. A class's last photo stays for training."""
    order = _by_original(sorted(samples, key=lambda sample: sample.image.parts))
    random.Random(0).shuffle(order)
    classes = [{label for sample in versions for label in sample.classes} for versions in order]
    kinds = Counter(map(bool, classes))
    wanted = {True: max(1, round(kinds[True] * HELD_OUT_SHARE)), False: round(kinds[False] * HELD_OUT_SHARE)}
    photos_left = Counter(label for labels in classes for label in labels)
    dataset = Dataset([], [], held_out=True)
    for versions, labels in zip(order, classes, strict=True):
        held = wanted[bool(labels)] > 0 and all(photos_left[label] > 1 for label in labels)
        (dataset.val if held else dataset.train).extend(versions)
        if held:
            wanted[bool(labels)] -= 1
            photos_left.subtract(labels)
    return dataset


def _by_original(samples: Split) -> list[Split]:
    """Roboflow calls each augmented version of a photo `NAME.rf.HASH.jpg`. They must stay on one side."""
    originals = [sample.image.name.rpartition(".rf.")[0] for sample in samples]
    counts = Counter(originals)
    groups: dict[str | int, Split] = {}
    for index, (sample, original) in enumerate(zip(samples, originals, strict=True)):
        groups.setdefault(original if original and counts[original] <= MOST_VERSIONS else index, []).append(sample)
    return list(groups.values())


def shared_images(dataset: Dataset, compare_bytes: bool) -> dict[Path, Path]:
    """For each training image that is also a validation image, or a copy of one, that validation image."""
    train, val = [sample.image for sample in dataset.train], {sample.image for sample in dataset.val}
    shared = {image: image for image in train if image in val}
    suspects, originals = [image for image in train if image not in shared and compare_bytes], sorted(val)
    # Each key costs more than the one before, and is read only for the files that are still alike.
    keys: tuple[Callable[[Path], Hashable], ...] = (lambda path: path.stat().st_size, _ending, _digest)
    matches: dict[Path, Path] = {}
    for key in keys if suspects else ():
        original_keys = {image: key(image) for image in originals}
        by_key = {value: image for image, value in original_keys.items()}
        matches = {image: by_key[value] for image in suspects if (value := key(image)) in by_key}
        alike = {original_keys[image] for image in matches.values()}
        suspects, originals = list(matches), [image for image in originals if original_keys[image] in alike]
    return shared | matches


def _ending(path: Path) -> int:
    with path.open("rb") as file:
        return hash(last_bytes(file))


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()
