"""How far a changed model's AP is from its original's, and how sure that is."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from multibox import Backend, OptionError
from multibox.arrays import Pixels
from multibox_train.class_names import spelled_like, used
from multibox_train.data import PhotoReader, Sample, Split
from multibox_train.evaluation import check_labels, detect_labelled
from multibox_train.metrics.bootstrap import resampling_weights, weighted_ap
from multibox_train.metrics.coco import CocoScorer
from multibox_train.metrics.tables import Doubles, Tables

log = logging.getLogger("multibox")

MIN_PHOTOS = 16  # a bootstrap over fewer is far too sure of itself
DEFAULT_MAX_DROP = 0.01
MAX_SHIFT = 0.03  # of a side


@dataclass(frozen=True)
class ApChange:
    """`ap` and `change` are as `multibox eval` gives them. On other photos like these, the change is likely to be
    from `low` to `high`: an 80% interval, by a paired bootstrap over the photos with all their views.
    With too few photos, there is none.
    """

    ap: float
    change: float
    low: float | None = None
    high: float | None = None

    @property
    def interval(self) -> str:
        return "too few photos" if self.low is None else f"{self.low:+.3f} to {self.high:+.3f}"

    def __str__(self) -> str:
        return f"AP {self.ap:.3f} ({self.change:+.3f}; 80% interval: {self.interval})"


def unmeasured_classes(labels: Iterable[str], split: Split) -> list[str]:
    """Those with no box in `split`, which get a notice."""
    present = {label for sample in split for label in sample.classes}
    if missing := sorted(set(spelled_like(used(labels), present)) - present):
        log.warning("No validation photo shows %s, so a loss there would go unseen.", ", ".join(missing))
    return missing


def check_budget(max_ap_drop: float) -> None:
    if not 0 <= max_ap_drop <= 1:
        raise OptionError(f"--max-ap-drop is from 0 to 1, such as 0.01 for one point of AP, not {max_ap_drop}.")


class Judge:
    """Compares models with `original` on `split`. Each photo is seen as it is, and in `views` - 1 shifted copies.

    On a few photos, much of a difference in AP is which boxes happen to cross an IoU threshold. Views average that out.
    `witnesses` are further photos, which count only towards the interval.
    """

    def __init__(self, original: Backend, split: Split, views: int = 1, witnesses: Split | None = None) -> None:
        check_labels(original.spec.labels, split)
        self._split, self._views = split + (witnesses or []), views
        self._weights = resampling_weights(len(self._split)).repeat(views, axis=1)
        self._weights[0] = 0
        self._weights[0, : len(split) * views : views] = 1
        self._original = self._aps(original)
        self.original = ApChange(float(self._original[0]), 0)

    def __call__(self, changed: Backend, percentiles: tuple[float, float] = (10, 90)) -> ApChange:
        aps = self._aps(changed)
        changes = aps - self._original
        interval = np.percentile(changes[1:], percentiles).tolist() if len(self._split) >= MIN_PHOTOS else ()
        return ApChange(float(aps[0]), float(changes[0]), *interval)

    def _aps(self, backend: Backend) -> Doubles:
        rng = np.random.default_rng(0)  # the same views for every model
        photos = map(PhotoReader(self._split).read, self._split)
        views = (_shifted(*photo, rng) if view else photo for photo in photos for view in range(self._views))
        return weighted_ap(CocoScorer(Tables.of(*detect_labelled(backend, views))), self._weights)


def _shifted(pixels: Pixels, sample: Sample, rng: np.random.Generator) -> tuple[Pixels, Sample]:
    """Each edge moves in or out a little, but cuts no object."""
    height, width = pixels.shape[:2]
    sides = np.array((width, height, width, height))
    room = np.abs(sample.boxes - (0, 0, width, height)).min(axis=0, initial=max(sides))
    left, top, right, bottom = np.minimum(rng.uniform(-MAX_SHIFT, MAX_SHIFT, 4) * sides, room).astype(int).tolist()
    cut = pixels[max(top, 0) : height - max(bottom, 0), max(left, 0) : width - max(right, 0)]
    view = cv2.copyMakeBorder(cut, max(-top, 0), max(-bottom, 0), max(-left, 0), max(-right, 0), cv2.BORDER_REPLICATE)
    return np.asarray(view), replace(sample, boxes=sample.boxes - np.array((left, top, left, top), np.float32))
