"""Telling which format a data set is in."""

import logging

from multibox.errors import DataError
from multibox.folders import IMAGE_SUFFIXES
from multibox_train.data.documents import read_json
from multibox_train.data.formats import coco, cvat, label_studio, open_images, tensorflow_csv, voc, yolo
from multibox_train.data.photo_splits import split_by_photos
from multibox_train.data.records import Labels
from multibox_train.data.source import Source
from multibox_train.data.tables import TABLE_SUFFIXES

log = logging.getLogger("multibox")

FORMATS = (voc, tensorflow_csv, coco, yolo, cvat, open_images, label_studio)


def find_labels(source: Source) -> Labels:
    """Of several formats, the first that has splits is read, or else the first.

    Labels that cannot be read stop all, unless others cover at least half of the photos.
    """
    found: list[Labels] = []
    errors = []
    for reader in FORMATS:
        try:
            found += filter(None, [reader.find(source)])
        except DataError as error:
            errors.append(error)
    if not found:
        raise errors[0] if errors else _nothing_found(source)
    chosen = next((labels for labels in found if len(labels.splits) > 1), found[0])
    if errors and 2 * sum(len(read()) for read in chosen.splits.values()) < len(source.nearby(*IMAGE_SUFFIXES)):
        raise DataError(f"{errors[0]} To use the few {chosen.format} labels there instead, name their file or folder.")
    if others := ", ".join(labels.format for labels in found if labels is not chosen):
        log.warning("Reading the %s labels. There are others (%s): name their file or folder.", chosen.format, others)
    for failure in errors:
        log.warning("Reading the %s labels, and not others: %s", chosen.format, failure)
    return split_by_photos(chosen, source)


def _nothing_found(source: Source) -> DataError:
    for table in source.named(*TABLE_SUFFIXES)[:1]:
        tensorflow_csv.read(table)  # says what it lacks
    for document in source.named(".json")[:1]:
        read_json(document, object)  # says why, if it is not JSON
    if archives := [source.path] * (source.path.suffix.lower() == ".zip") or sorted(source.path.glob("*.zip")):
        return DataError(f"{archives[0]} is an archive. Unpack it, and name the folder.")
    return DataError(
        f"{source.path} holds no labels. Expected VOC or CVAT XML, COCO or Label Studio JSON, YOLO text files, or "
        "TensorFlow or Open Images CSV, in UTF-8."
    )
