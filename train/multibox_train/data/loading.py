"""From a folder or a label file to photos that are safe to train on."""

import logging
import shlex

from multibox.errors import DataError
from multibox.outputs import StrPath
from multibox.spec import ModelSpec
from multibox_train.data.dataset import Dataset, Split
from multibox_train.data.problems import by_kind
from multibox_train.data.split_checks import Depth
from multibox_train.data.survey import Survey, survey_for_evaluation, survey_for_training

log = logging.getLogger("multibox")


def load_dataset(data: StrPath, val: StrPath | None = None, images: StrPath | None = None) -> Dataset:
    """Training and validation photos. With no validation split, a fixed fifth of the photos is held out."""
    return _accepted(survey_for_training(data, val, images, Depth.HEADERS), data, val, images)


def load_evaluation_split(data: StrPath, images: StrPath | None = None, model: ModelSpec | None = None) -> Split:
    """The validation split where the data has one, and otherwise all of it but the photos that `model` learnt from."""
    return _accepted(survey_for_evaluation(data, images, model), data, None, images).val


def _accepted(survey: Survey, data: StrPath, val: StrPath | None, images: StrPath | None) -> Dataset:
    options = [word for flag, path in (("--val", val), ("--images", images)) if path for word in (flag, str(path))]
    pointer = f"`{shlex.join(['multibox', 'check', str(data), *options])}` lists each problem."
    if survey.refusals:
        raise DataError(f"{survey.refusals[0]} {pointer}" if survey.problems else survey.refusals[0])
    for kind, found in by_kind(survey.problems).items():
        log.warning("%s (%d, such as in %s): %s.", kind.title, len(found), found[0].file.name, kind.repair)
    if survey.problems:
        log.warning("%s", pointer)
    return survey.dataset
