"""What it means when a label file states another size than its image has."""

import math
from collections import defaultdict

from multibox_train.data.problems import MISSTATED_SIZE, RESIZED_IMAGE, SWAPPED_SIZE, WRONG_SIZE, Kind
from multibox_train.data.records import Record

Size = tuple[int, int]
TOLERANCE = 0.02


def judge_sizes(photos: list[tuple[Record, Size]]) -> dict[tuple[Size, Size], Kind]:
    """The fault, by (stated, real) size, wherever the two differ.

    Either the photo was resized or the statement is wrong, and only boxes that overstep one of the sizes tell which.
    Photos with the same two sizes had the same fate, so they are judged together.
    """
    groups = defaultdict(list)
    for record, size in photos:
        if (stated := record.stated_size) and record.boxes and not record.fractions and not _alike(stated, size):
            groups[stated, size].append(record)
    return {(stated, size): _fault(stated, size, records) for (stated, size), records in groups.items()}


def _fault(stated: Size, size: Size, records: list[Record]) -> Kind:
    if _alike(stated[::-1], size):  # a tool ignored the EXIF orientation when it wrote the size down
        return SWAPPED_SIZE
    beyond_stated, beyond_real = (sum(_oversteps(record, limit) for record in records) for limit in (stated, size))
    # A few stray boxes prove nothing about the photos around them.
    telling = len(records) / 5
    same_shape = math.isclose(stated[0] / stated[1], size[0] / size[1], rel_tol=TOLERANCE)  # else maybe cropped
    if beyond_real >= telling > beyond_stated and same_shape:
        return RESIZED_IMAGE
    return MISSTATED_SIZE if beyond_stated >= telling > beyond_real else WRONG_SIZE


def _alike(first: Size, second: Size) -> bool:
    return first == second or all(math.isclose(a, b, rel_tol=TOLERANCE) for a, b in zip(first, second, strict=True))


def _oversteps(record: Record, size: Size) -> bool:
    width, height = (side * (1 + TOLERANCE) + 1 for side in size)
    return any(max(box.corners[::2]) > width or max(box.corners[1::2]) > height for box in record.boxes)
