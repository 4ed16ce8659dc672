"""Time and peak memory of `multibox check` on a generated data set of COCO's size, in three formats.

Usage: python benchmarks/check_scale.py [--formats coco yolo voc] [--images 118000] [--boxes 860000] [--decode]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np

WIDTH, HEIGHT, CLASSES = 640, 480, 80
POLYGON_POINTS = 30  # as in COCO, polygons are most of the file
LINKS_A_FILE = 1000
VAL_SHARE = 0.04
LOAD = "import sys; from multibox_train.data import load_dataset; load_dataset(sys.argv[1])"


def draw_boxes(images, boxes):
    """For each image, rows of class, left, top, width, height."""
    rng = np.random.default_rng(0)
    sides = rng.uniform(6, 300, (boxes, 2))
    corners = rng.uniform(0, 1, (boxes, 2)) * ((WIDTH, HEIGHT) - sides)
    rows = np.column_stack((rng.integers(CLASSES, size=boxes), corners, sides)).round(2)
    return np.split(rows, np.sort(rng.integers(boxes, size=images - 1)))


def write_images(folder, numbers):
    """Hard links to a few detailed JPEGs. So they are read from memory, not from the disk."""
    folder.mkdir(parents=True)
    for index, number in enumerate(numbers):
        if index % LINKS_A_FILE == 0:
            original = folder / f"{number:012}.jpg"
            noise = np.random.default_rng(number).integers(0, 256, (HEIGHT // 3, WIDTH // 3, 3), np.uint8)
            cv2.imwrite(str(original), cv2.resize(noise, (WIDTH, HEIGHT)), (cv2.IMWRITE_JPEG_QUALITY, 88))
        else:
            os.link(original, folder / f"{number:012}.jpg")


def write_coco(folder, split, photos):
    polygons = [
        json.dumps(row.tolist()) for row in np.random.default_rng(0).uniform(0, 480, (99, POLYGON_POINTS * 2)).round(2)
    ]
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": WIDTH, "height": HEIGHT} for n in photos]
    categories = [{"id": number, "name": f"class {number}"} for number in range(CLASSES)]
    annotations = (
        f'{{"segmentation":[{polygons[number % 99].replace(" ", "")}],"area":{box[2] * box[3] / 2},"iscrowd":0,'
        f'"image_id":{number},"bbox":{box},"category_id":{label:.0f},"id":{number * 1000 + index}}}'
        for number, rows in photos.items()
        for index, (label, *box) in enumerate(rows.tolist())
    )
    (folder / f"instances_{split}.json").write_text(
        f'{{"images":{json.dumps(images)},"annotations":[{",".join(annotations)}],'
        f'"categories":{json.dumps(categories)}}}'
    )


def write_yolo(folder, split, photos):
    names = [f"class {number}" for number in range(CLASSES)]
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}\n")
    (folder / "labels" / split).mkdir(parents=True)
    for number, rows in photos.items():
        lines = (
            f"{label:.0f} {(x + w / 2) / WIDTH:.6f} {(y + h / 2) / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}\n"
            for label, x, y, w, h in rows.tolist()
        )
        (folder / "labels" / split / f"{number:012}.txt").write_text("".join(lines))


def write_voc(folder, split, photos):
    (folder / "labels" / split).mkdir(parents=True)
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>3</depth></size>"
    for number, rows in photos.items():
        objects = "".join(
            f"\n\t<object>\n\t\t<name>class {label:.0f}</name>\n\t\t<pose>Unspecified</pose>"
            f"\n\t\t<truncated>0</truncated>\n\t\t<difficult>0</difficult>\n\t\t<bndbox><xmin>{x:.0f}</xmin>"
            f"<ymin>{y:.0f}</ymin><xmax>{x + w:.0f}</xmax><ymax>{y + h:.0f}</ymax></bndbox>\n\t</object>"
            for label, x, y, w, h in rows.tolist()
        )
        text = f"<annotation><filename>{number:012}.jpg</filename>{size}{objects}</annotation>"
        (folder / "labels" / split / f"{number:012}.xml").write_text(text)


WRITERS = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}


def generate(folder, name, images, boxes):
    photos, first_val = draw_boxes(images, boxes), round(images * (1 - VAL_SHARE))
    for split, numbers in (("train", range(first_val)), ("val", range(first_val, images))):
        write_images(folder / "images" / split, numbers)
        WRITERS[name](folder, split, {number: photos[number] for number in numbers})


def measure(title, *arguments):
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    counts = "{images:,} images, {boxes:,} boxes".format(**json.loads(output)) if output else ""
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(f"{title:26} {seconds:6.1f} s ({cpu:5.1f} s of CPU) {usage.ru_maxrss / 1e6:5.2f} GB  {counts}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--boxes", type=int, default=860_000)
    parser.add_argument("--decode", action="store_true", help="also time the image checks, on the first format")
    options = parser.parse_args()
    for name in options.formats:
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as generator:
            folder = Path(scratch, name)
            # In a process of its own, as a child's peak memory starts from its parent's.
            generator.submit(generate, folder, name, options.images, options.boxes).result()
            check = "-m", "multibox_tools", "check", folder, "--json"
            measure(f"{name}: check --labels-only", *check, "--labels-only")
            if options.decode and name == options.formats[0]:
                measure(f"{name}: load_dataset", "-c", LOAD, folder)
                measure(f"{name}: check", *check, "--out", Path(scratch, "sheet.jpg"))


if __name__ == "__main__":
    main()
