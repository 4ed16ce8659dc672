"""Generated scenes of shapes, with exact labels: data for the demo that needs no download."""

import csv
import io
from pathlib import Path

import cv2
import numpy as np

from multibox.arrays import Pixels
from multibox.boxes import iou
from multibox.images import write_image
from multibox.outputs import write_atomically

SHAPES = ("circle", "square", "triangle")
MAX_OBJECTS = 4
RADII = 0.09, 0.22  # of the shorter side
SceneObject = tuple[str, list[int]]


def draw_scene(
    rng: np.random.Generator,
    width: int,
    height: int,
    radii: tuple[float, float] = RADII,
    max_objects: int = MAX_OBJECTS,
) -> tuple[Pixels, list[SceneObject]]:
    """A BGR picture, and each object's label and corners. Colour says nothing about the class."""
    picture = cv2.resize(rng.integers(0, 110, (4, 5, 3), np.uint8), (width, height))
    objects: list[SceneObject] = []
    for _ in range(rng.integers(1, max_objects + 1)):
        radius = int(min(width, height) * rng.uniform(*radii))
        x, y = (int(rng.integers(radius, side - radius - 1)) for side in (width, height))
        left, top, right, bottom = x - radius, y - radius, x + radius, y + radius
        box = [left, top, right + 1, bottom + 1]
        if any(iou(np.array(box), np.array(other)) > 0 for _, other in objects):
            continue
        label, colour = SHAPES[rng.integers(len(SHAPES))], rng.permutation([255, *rng.integers(70, 256, 2)]).tolist()
        if label == "circle":
            cv2.circle(picture, (x, y), radius, colour, cv2.FILLED, cv2.LINE_AA)
        elif label == "square":
            cv2.rectangle(picture, (left, top), (right, bottom), colour, cv2.FILLED)
        else:
            cv2.fillPoly(picture, [np.array([(x, top), (right, bottom), (left, bottom)])], colour, cv2.LINE_AA)
        objects.append((label, box))
    return np.asarray(picture), objects


def write_scenes(
    folder: Path,
    train: int,
    val: int,
    size: tuple[int, int] = (320, 240),
    seed: int = 0,
    radii: tuple[float, float] = RADII,
    max_objects: int = MAX_OBJECTS,
) -> None:
    """A data set: `folder`/train and `folder`/val, each with its CSV file beside it."""
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        table = io.StringIO()
        rows = csv.writer(table, lineterminator="\n")
        rows.writerow(("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"))
        for index in range(count):
            name = f"{split}-{index:03}.jpg"
            picture, objects = draw_scene(rng, *size, radii, max_objects)
            write_image(folder / split / name, picture)
            rows.writerows((name, *size, label, *box) for label, box in objects)
        write_atomically(folder / f"{split}_labels.csv", table.getvalue().encode())
