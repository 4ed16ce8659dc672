"""Splits that only the photos' folders show."""

from functools import partial

from multibox_train.data.records import Labels, Record
from multibox_train.data.source import Source
from multibox_train.data.split_names import TRAIN_NAMES, UNSPLIT, split_of_folder


def split_by_photos(labels: Labels, source: Source) -> Labels:
    """Where one set of labels covers photos in `train` and others in `val`, those are its splits."""
    images = source.images
    whole = source.path.is_dir() and split_of_folder(source.path.parts[-1:]) == UNSPLIT  # else they are one split
    if not whole or list(labels.splits) != [UNSPLIT] or len(images.splits - {UNSPLIT}) < 2:
        return labels
    groups: dict[str, list[Record]] = {}
    for record in labels.splits[UNSPLIT]():
        found = [record.image] if record.image else images.find(record.name, record.file)
        groups.setdefault(images.split_of(found[0]) if found else UNSPLIT, []).append(record)
    training = next((name for name in TRAIN_NAMES if name in groups), None)
    if training is None or len(groups.keys() - {UNSPLIT}) < 2:
        return labels
    groups[training] += groups.pop(UNSPLIT, [])
    return Labels(labels.format, {name: partial(list, records) for name, records in groups.items()}, labels.problems)
