"""An endless, seeded stream of augmented training batches."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count, islice

import cv2
import numpy as np

from multibox.devices import cpu_count
from multibox.images import read_rgb
from multibox.spec import ModelSpec
from multibox_train.augmentation import Augmentation, Example
from multibox_train.data import Sample, Split

CACHE_BYTES = 2 << 30
CACHE_SCALE = 1.4  # photos are kept this much larger than the input, so that zooming in shows detail


class TrainingPhotos:
    """Decoded photos near the input size. As many as fit in 2 GiB stay in memory."""

    def __init__(self, split: Split, spec: ModelSpec) -> None:
        self._split = split
        self._class_ids = {label: index for index, label in enumerate(spec.labels)}
        self._largest = round(spec.width * CACHE_SCALE), round(spec.height * CACHE_SCALE)
        cached = split[: CACHE_BYTES // (3 * self._largest[0] * self._largest[1])]
        with ThreadPoolExecutor(cpu_count()) as pool:
            self._cache = list(pool.map(self._load, cached))

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> Example:
        return self._cache[index] if index < len(self._cache) else self._load(self._split[index])

    def _load(self, sample: Sample) -> Example:
        pixels = read_rgb(sample.image)
        height, width = pixels.shape[:2]
        size = min(width, self._largest[0]), min(height, self._largest[1])
        boxes = sample.within(width, height).boxes * np.array((size[0] / width, size[1] / height) * 2, np.float32)
        classes = np.array([self._class_ids[label] for label in sample.labels], np.int64)
        return Example(np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)), boxes, classes)


def stream_batches(
    photos: TrainingPhotos, augment: Augmentation, size: tuple[int, int], batch_size: int, seed: int, workers: int
) -> Generator[list[Example], None, None]:
    """Batches run on across epochs, so each is full. They depend on the seed alone, not on the workers' timing."""

    def make(number: int, indices: list[int]) -> list[Example]:
        rng = np.random.default_rng((seed, number))
        return [augment(photos[index], photos, size, rng) for index in indices]

    order = _shuffled_epochs(len(photos), seed)
    jobs = ((number, list(islice(order, batch_size))) for number in count(1))
    if not workers:
        yield from (make(*job) for job in jobs)
    with ThreadPoolExecutor(workers) as pool:  # OpenCV and Pillow release the interpreter lock
        ahead: deque[Future[list[Example]]] = deque()
        for job in jobs:
            ahead.append(pool.submit(make, *job))
            if len(ahead) > workers:
                yield ahead.popleft().result()


def _shuffled_epochs(length: int, seed: int) -> Iterator[int]:
    rng = np.random.default_rng((seed, 0))
    while True:
        yield from rng.permutation(length).tolist()
