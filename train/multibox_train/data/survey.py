"""Reading and checking a whole data set: the one path that `check`, `train` and `eval` all take."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from multibox.errors import DataError
from multibox.outputs import StrPath
from multibox.spec import ModelSpec
from multibox_train.data.dataset import Dataset, Split
from multibox_train.data.discovery import find_labels
from multibox_train.data.image_index import ImageIndex, name_key
from multibox_train.data.problems import IN_BOTH_SPLITS, UNTRAINED_CLASS, UNUSED_SPLIT, Problem
from multibox_train.data.records import Record
from multibox_train.data.separation import hold_out, shared_images
from multibox_train.data.source import Source
from multibox_train.data.spelling import unify_spelling
from multibox_train.data.split_checks import Depth, check_split
from multibox_train.data.split_names import TRAIN_NAMES, UNSPLIT, VAL_NAMES
from multibox_train.data.trained_on import unseen

log = logging.getLogger("multibox")

GIVEN_VAL = "--val"
EVALUATION_ORDER = (*VAL_NAMES, UNSPLIT, *TRAIN_NAMES)
Readers = dict[str, tuple[Callable[[], list[Record]], ImageIndex]]


@dataclass
class Survey:
    """`splits` are as labelled, and `dataset` is what training gets. `refusals` say why it must not, if so."""

    format: str
    problems: list[Problem]
    splits: dict[str, Split] = field(default_factory=dict)
    dataset: Dataset = field(default_factory=lambda: Dataset([], []))
    refusals: list[str] = field(default_factory=list)
    depth: Depth = Depth.HEADERS


def survey_for_training(
    data: StrPath, val: StrPath | None, images: StrPath | None, depth: Depth, every_split: bool = False
) -> Survey:
    """With `every_split`, those that training would not use are read too, but are no reason to refuse."""
    source, readers, survey = _open(data, images)
    survey.depth = depth
    train_name = _training_split(readers)
    if UNSPLIT in readers and train_name != UNSPLIT:
        survey.problems.append(Problem(UNUSED_SPLIT, source.path, "some labels belong to none of its splits"))
    if train_name is None:
        names = " and ".join(readers)
        survey.refusals.append(f"{data} has no training split, only {names}. Name the labels to train on.")
    if val is not None:
        _, given, given_survey = _open(val, images)
        readers[GIVEN_VAL] = given[_first(given, EVALUATION_ORDER) or UNSPLIT]
        survey.problems += given_survey.problems if images is None else []  # else DATA's photos would be strays
    val_name = _first(readers.keys() - {train_name}, (GIVEN_VAL, *VAL_NAMES))
    used = [name for name in (train_name, val_name) if name]
    records = {name: readers[name][0]() for name in used}
    for name in readers if every_split else ():
        try:
            if name not in records and name != "trainval":  # which only repeats two others
                records[name] = readers[name][0]()
        except DataError as error:
            survey.problems.append(Problem(UNUSED_SPLIT, source.path, str(error).rstrip(".")))
    if every_split and not source.images.paths and not any(one.image for split in records.values() for one in split):
        survey.depth = Depth.LABELS  # with no image at all, the labels can still be counted
    survey.problems += unify_spelling(records.values())
    for name in list(records):
        refusal = _check(survey, name, records.pop(name), readers[name][1])
        if refusal and name in used:
            survey.refusals.append(f"{val if name == GIVEN_VAL else _described(data, name)} {refusal}")
    if train_name:
        _separate(survey, data, train_name, val_name)
    survey.problems = list(dict.fromkeys(survey.problems))  # two splits may be the same files
    return survey


def survey_for_evaluation(data: StrPath, images: StrPath | None, model: ModelSpec | None) -> Survey:
    """Only `dataset.val` is filled: with the validation split or, if there is none, with all that is new to `model`."""
    source, readers, survey = _open(data, images)
    name = _first(readers, EVALUATION_ORDER) or UNSPLIT
    read, index = readers[name]
    records, training = read(), []
    if (train_name := _training_split(readers)) and train_name != name:
        with suppress(DataError):  # only its spelling of the classes is wanted, which the model has too
            training = readers[train_name][0]()
    unify_spelling([training])  # first alone, as its problems are not this split's
    survey.problems += unify_spelling([training, records])
    refusal, split = _check(survey, name, records, index), survey.splits[name]
    new = unseen(model, split) if model and name == train_name and not refusal else split
    if refusal:
        survey.refusals.append(f"{_described(data, name)} {refusal}")
    elif model and len(new) < len(split) and _shares_a_class(model, new):
        message = "%s has %s: using the %d of its %d photos that the model has no record of training on."
        log.warning(message, data, _lack(name), len(new), len(split))
        split = new
    elif len(new) < len(split):
        log.warning("The model was trained on the photos of %s, so this AP says nothing about new ones.", data)
    elif name == train_name and source.path.is_dir():
        log.warning("%s has %s: using all %d photos, any that were trained on too.", data, _lack(name), len(split))
    survey.dataset = Dataset([], split)
    return survey


def _shares_a_class(model: ModelSpec, split: Split) -> bool:
    known = set(map(name_key, model.labels))
    return any(name_key(label) in known for sample in split for label in sample.classes)


def _open(data: StrPath, images: StrPath | None) -> tuple[Source, Readers, Survey]:
    source = Source(data, images)
    labels = find_labels(source)
    readers = {name: (read, source.images) for name, read in labels.splits.items()}
    return source, readers, Survey(labels.format, list(labels.problems))


def _first(present: Iterable[str | None], wanted: Iterable[str]) -> str | None:
    return next((name for name in wanted if name in present), None)


def _training_split(readers: Readers) -> str | None:
    """A lone split is all the data there is, whatever it is called."""
    return next(iter(readers)) if len(readers) == 1 else _first(readers, (*TRAIN_NAMES, UNSPLIT))


def _described(data: StrPath, split: str) -> str:
    return str(data) if split == UNSPLIT else f"The {split} split of {data}"


def _lack(lone_split: str) -> str:
    return f"only a {lone_split} split" if lone_split in VAL_NAMES else "no validation split"


def _check(survey: Survey, name: str, records: list[Record], images: ImageIndex) -> str | None:
    checked = check_split(records, images, survey.depth)
    survey.splits[name] = checked.samples
    survey.problems += checked.problems
    return checked.refusal


def _separate(survey: Survey, data: StrPath, train_name: str, val_name: str | None) -> None:
    train = survey.splits[train_name]
    dataset = Dataset(train, survey.splits[val_name]) if val_name else hold_out(train)
    if not val_name and not survey.refusals:
        if any(sample.classes for sample in dataset.val):
            counts = len(dataset.val), len(train)
            log.warning("%s has %s: holding out %d of its %d photos.", data, _lack(train_name), *counts)
        else:
            survey.refusals.append(f"{data} has too few photos of each class to hold any out. Add more, or pass --val.")
    shared = shared_images(dataset, compare_bytes=survey.depth is not Depth.LABELS)
    for image, original in shared.items():
        detail = "it is also a validation image" if image == original else f"it is a copy of {original}"
        survey.problems.append(Problem(IN_BOTH_SPLITS, image, detail, image))
    rest = [sample for sample in dataset.train if sample.image not in shared]
    if any(sample.classes for sample in rest):
        dataset = replace(dataset, train=rest)
    elif shared:
        log.warning("Every training photo is also a validation photo, so the AP says nothing about new ones.")
    survey.dataset = dataset
    if not survey.refusals:
        learnt = set(dataset.labels)
        if not any(sample.classes & learnt for sample in dataset.val):
            survey.refusals.append(f"No class of {data} is in its validation split. Name the classes alike in both.")
        examples = {label: one.image for one in dataset.train + dataset.val for label in one.labels}
        for label in sorted(examples.keys() - learnt):
            detail = f"{label!r} is only in validation photos, or in crowd and difficult boxes"
            survey.problems.append(Problem(UNTRAINED_CLASS, examples[label], detail, examples[label]))
