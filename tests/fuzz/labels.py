"""Coverage-guided fuzzing of the label readers. Whatever a file holds, the only error is a `DataError`.

Usage, with atheris installed: PYTHONPATH=tests python -m fuzz.labels CORPUS_FOLDER -max_total_time=300 -timeout=10

An input's first byte chooses one file of one small data set, and the rest replaces that file. A failing input is
saved as crash-HASH in the current folder; name it in place of the corpus to run it again.
"""

import json
import logging
import random
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

from support.label_files import FORMATS, OBJECTS, coco, cvat, open_images, photos, studio, voc, write, yolo

POLYGON = {"image_id": "4", "category_id": 3, "segmentation": [[20, 10, 60, 20, 40, 50]], "area": 9, "iscrowd": 1}
TURNED = {"image_id": 4, "category_id": 3, "bbox": [9, 9, 20, 20], "ignore": 1, "attributes": {"rotation": 30}}
REGIONS = [
    {"x": 50, "y": 20, "width": 20, "height": 10, "rotation": 90, "labels": ["cat"]},
    {"points": [[10, 10], [30, 20], [20, 50]], "polygonlabels": ["cat"]},
    {"x": 50, "y": 50, "radiusX": 10, "radiusY": 5, "ellipselabels": ["cat"]},
]
SHAPES = (
    '<polygon label="a" points="20,10;60,20;40,50"><attribute name="crowd">true</attribute></polygon>'
    '<ellipse label="a" cx="99" cy="50" rx="20" ry="5" rotation="9"/>'
    '<mask label="a" left="7" top="8" width="4" height="3"/>'
)
VOC_POLYGON = "<object><name>a</name><polygon><x1>2</x1><y1>1</y1><x2>70</x2><y2>20</y2></polygon></object>"
SETS = [
    *FORMATS.values(),
    {"c.json": json.dumps(coco() | {"annotations": [POLYGON, TURNED]})},
    {"s.json": json.dumps(studio("https://host/a.jpg?x=1", regions=REGIONS))},
    {"annotations.xml": cvat(SHAPES)},
    {
        "a.xml": "<!DOCTYPE annotation>" + voc(*OBJECTS, size=(400, 200)).replace("\n", VOC_POLYGON, 1),
        "b.xml": voc(*OBJECTS),
        "ImageSets/Main/train.txt": "a\n",
        "ImageSets/Main/val.txt": "b\n",
    },
    {"boxes.csv": open_images().replace("cat", "/m/01"), "class-descriptions.csv": '/m/01,"Cat, tame"\n'},
    {
        "labels/a.txt": "# a note\n" + yolo() + "0 .1 .1 .5 .2 .3 .6\n",
        "classes.txt": "cat\nbig dog\n",
        "notes.json": json.dumps({"categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "big dog"}]}),
    },
    {
        "data.yaml": 'path: .\ntrain: &t [../images]\nval: val.txt\ntest: *t\nnc: 2\nnames: ["c\\x61t", big dog]\n',
        "val.txt": "./images/b.jpg\n",
        "labels/a.txt": yolo(),
        "labels/b.txt": yolo(),
    },
]
FILES = [(number, name) for number, files in enumerate(SETS) for name in files]
SEEDS = [bytes([index]) + SETS[number][name].encode() for index, (number, name) in enumerate(FILES)]
TOKEN = re.compile(rb'"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}|[\w.]+|[^\w]')
ODD_VALUES = [
    *rb'null true NaN -1 0 1e999 1e-320 1e30 1000000000 1,024 [] {} [[]] [null] {"a":1} "" "\u0000" "\ud800"'.split(),
    *rb'"\UFFFFFFFF" . .. / ../ %00 %ff &#0; &e; *t &t " \ < ,'.split(),
    *(b"", b"\0", b"\r", b"\n", b"\xff", b"\x1b[2J", b"9" * 400, b"9" * 5000, b'"%s"' % (b"a" * 300), b"a" * 300),
    *(text.encode() for text in ("猫", "\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT THREE}", "\N{LINE SEPARATOR}")),
]


def write_sets(root):
    for number, files in enumerate(SETS):
        write(root / str(number) / "deep" / "set", files | photos("images/a.jpg", "images/b.jpg"))


def mutated(case, rng):
    """With a few words or values swapped, which keeps more of the syntax than a change of bytes does."""
    content = case[1:]
    for _ in range(rng.randint(1, 3)):
        if tokens := list(TOKEN.finditer(content, rng.randrange(len(content) + 1))):
            token = tokens[0] if rng.random() < 0.3 else rng.choice(tokens)
            other = rng.choice(ODD_VALUES) if rng.random() < 0.7 else rng.choice(tokens)[0]
            content = content[: token.start()] + other + content[token.end() :]
    return case[:1] + content


def read_case(root, case):
    """How many boxes were kept. They must be fit to train on, to print and to store."""
    from multibox import DataError
    from multibox.folders import files_under
    from multibox_train.data.report import check_dataset

    def confined(folder, suffixes):  # a YAML file may name any folder, such as the whole disk
        return files_under(folder, suffixes) if folder.is_relative_to(root / str(number)) else []

    def put(content):
        (folder / name).unlink()  # writing over a file waits for the disk
        write(folder, {name: content})

    number, name = FILES[case[0] % len(FILES)]
    folder = root / str(number) / "deep" / "set"
    put(case[1:])
    try:
        with suppress(DataError), mock.patch("multibox_train.data.own_files.files_under", confined):
            report = check_dataset(folder)
            for sample in report.samples:
                low, high = sample.boxes[:, :2], sample.boxes[:, 2:]
                assert ((low >= 0) & (low < high) & (high <= sample.size)).all(), sample
                assert ((sample.areas >= 0) & (sample.areas < float("inf"))).all(), sample
                assert all(label.encode() and min(label) >= " " for label in sample.labels), sample
            "".join(map(str, [*report.problems, *report.refusals])).encode()
            return report.total.boxes
        return 0
    finally:
        put(SETS[number][name])


def main():
    import atheris

    with atheris.instrument_imports(include=["multibox_train"]):
        import multibox_train.data.report  # noqa: F401

    def mutate(case, max_size, seed):
        rng = random.Random(seed)
        return mutated(case, rng)[:max_size] if rng.random() < 0.5 else atheris.Mutate(case, max_size)

    logging.disable()
    if not (corpus := Path(sys.argv[1])).is_file():
        write(corpus, {f"seed-{index}": seed for index, seed in enumerate(SEEDS)})
    with tempfile.TemporaryDirectory() as scratch:
        write_sets(root := Path(scratch).resolve())
        atheris.Setup([*sys.argv, "-max_len=8192"], lambda case: case and read_case(root, case), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
