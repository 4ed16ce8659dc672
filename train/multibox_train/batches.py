"""An endless, seeded stream of augmented training batches."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from multibox.devices import thread_count
from multibox.frames import HostFrame
from multibox.preprocess import preprocess
from multibox.spec import ModelSpec
from multibox_train.architectures import architecture_named
from multibox_train.augmentation import Example, ViewRules
from multibox_train.data import PhotoReader, Sample, Split
from multibox_train.losses.targets import CROWD, IGNORED
from multibox_train.settings import MIN_BATCH, Settings

CACHE_SCALE = 1.4  # photos are kept up to this much larger than the input, so that zooming in shows detail


class Batch(NamedTuple):
    """`files` are the photos that show in `views`. A lone photo gives two views."""

    views: list[Example]
    files: list[Path]


class TrainingPhotos:
    """Photos near the input size, stretched or letterboxed as the spec says. Up to `cache_bytes` stay in memory."""

    def __init__(self, split: Split, spec: ModelSpec, cache_bytes: int) -> None:
        self.split, self._spec = split, spec
        self._class_ids = {label: index for index, label in enumerate(spec.labels)}
        self._reader = PhotoReader(split)
        cached = split[: int(cache_bytes / (3 * spec.width * spec.height * CACHE_SCALE**2))]
        with ThreadPoolExecutor(thread_count(None)) as pool:
            self._cache = list(pool.map(self._load, cached))

    def __getitem__(self, index: int) -> Example:
        return self._cache[index] if index < len(self._cache) else self._load(self.split[index])

    def _load(self, sample: Sample) -> Example:
        pixels, sample = self._reader.read(sample)
        height, width = pixels.shape[:2]
        scale = np.clip(max(width / self._spec.width, height / self._spec.height), 1, CACHE_SCALE)
        canvas = replace(self._spec, width=round(self._spec.width * scale), height=round(self._spec.height * scale))
        image, placed = preprocess(HostFrame(pixels, bgr=False), canvas)
        boxes = sample.boxes * ((placed.width / width, placed.height / height) * 2) + (placed.left, placed.top) * 2
        classes = np.array([self._class_ids.get(label, IGNORED) for label in sample.labels], np.int64)
        classes[sample.difficult], classes[sample.crowd] = IGNORED, CROWD
        return Example(image, boxes.astype(np.float32), classes)


def stream_batches(
    photos: TrainingPhotos, settings: Settings, first_step: int = 0, rank: int = 0, workers: int = 0
) -> Generator[Batch, None, None]:
    """One process's batches. They run on across epochs, so each is full, and depend on the seed and the step alone."""
    augment, rules = architecture_named(settings.model).augment, ViewRules(settings.size, settings.flip, settings.hue)

    def make(step: int, indices: list[int]) -> Batch:
        rng, shown = np.random.default_rng((settings.seed, 1, step, rank)), list(indices)

        def another() -> Example:
            shown.append(int(rng.integers(len(photos.split))))
            return photos[shown[-1]]

        views = [augment(photos[index], another, rules, rng) for index in indices * math.ceil(MIN_BATCH / len(indices))]
        return Batch(views, [photos.split[index].image for index in dict.fromkeys(shown)])

    order = _shuffled_epochs(len(photos.split), settings.seed, first_step * settings.views_per_step)
    jobs = (
        (step, list(islice(order, settings.views_per_step))[rank :: settings.processes]) for step in count(first_step)
    )
    if not workers:
        yield from (make(*job) for job in jobs)
    with ThreadPoolExecutor(workers) as pool:  # OpenCV and Pillow release the interpreter lock
        ahead: deque[Future[Batch]] = deque()
        for job in jobs:
            ahead.append(pool.submit(make, *job))
            if len(ahead) > workers:
                yield ahead.popleft().result()


def _shuffled_epochs(length: int, seed: int, skipped: int) -> Iterator[int]:
    for epoch in count(skipped // length):
        yield from (
            np.random.default_rng((seed, 0, epoch)).permutation(length)[max(0, skipped - epoch * length) :].tolist()
        )
