"""From one photo's record to its sample: boxes in pixels, in order, and inside the picture."""

from pathlib import Path

import numpy as np

from multibox_train.data.dataset import Sample
from multibox_train.data.problems import (
    BOX_OUTSIDE,
    BOX_OVER_EDGE,
    EMPTY_BOX,
    REPEATED_BOX,
    REVERSED_BOX,
    Kind,
    Problem,
)
from multibox_train.data.records import Box, Corners, Record

EDGE_SLACK = 1.01  # pixels: tools that count from 1, or round fractions, overshoot by this much
LEAST_SIDE = 0.01  # pixels: less is lost in float32


def checked_sample(
    record: Record, image: Path, size: tuple[int, int] | None, scale: tuple[float, float], problems: list[Problem]
) -> Sample:
    """`scale` turns the record's corners into pixels. With no `size`, nothing is known to be outside."""
    width, height = size or (np.inf, np.inf)
    across, down = scale
    kept: dict[tuple[str, Corners, bool, bool], float] = {}

    def report(kind: Kind, box: Box) -> None:
        corners = ", ".join(f"{value * factor:.6g}" for value, factor in zip(box.corners, scale * 2, strict=True))
        within = f" ({width}x{height})" if size and kind in (BOX_OUTSIDE, BOX_OVER_EDGE) else ""
        problems.append(Problem(kind, record.file, f"{box.label} at {corners} in {image.name}{within}", image))

    for box in record.boxes:
        left, top, right, bottom = box.corners
        left, top, right, bottom = left * across, top * down, right * across, bottom * down
        if abs(right - left) < LEAST_SIDE or abs(bottom - top) < LEAST_SIDE:
            report(EMPTY_BOX, box)
            continue
        if backwards := right < left or bottom < top:
            (left, right), (top, bottom) = sorted((left, right)), sorted((top, bottom))
        if left < 0 or top < 0 or right > width or bottom > height:
            overshoot = max(-left, -top, right - width, bottom - height)
            left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
            if right - left < LEAST_SIDE or bottom - top < LEAST_SIDE:
                report(BOX_OUTSIDE, box)
                continue
            if overshoot > EDGE_SLACK:
                report(BOX_OVER_EDGE, box)
        if backwards:
            report(REVERSED_BOX, box)
        if (key := (box.label, (left, top, right, bottom), box.crowd, box.difficult)) in kept:
            report(REPEATED_BOX, box)
        else:
            kept[key] = box.area * across * down if box.area else (right - left) * (bottom - top)
    labels, corners, crowd, difficult = zip(*kept, strict=True) if kept else ((), (), (), ())
    return Sample(
        image,
        np.array(corners, np.float32).reshape(-1, 4),
        labels,
        crowd=np.array(crowd, bool),
        difficult=np.array(difficult, bool),
        areas=np.array(list(kept.values()), np.float32),
        size=size,
    )
