"""Past a limit the refusal is quick and takes little memory, and no label file gives an error that is not ours."""

import json
import os
import random
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from fuzz.labels import SEEDS, mutated, read_case, write_sets
from multibox import DataError, ImageError
from multibox.images import read_rgb, upright_size
from multibox_train.data import documents
from multibox_train.data.documents import read_json, read_xml, read_yaml
from support.label_files import CSV, HEADER, NAMES, OBJECTS, PHOTOS, coco, picture, read, voc, write, yolo

CAPPED = """
import json, resource, sys
from multibox import DataError
from multibox_train.data import load_evaluation_split
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for data in sys.argv[1:]:
    try:
        print(json.dumps(f"read {load_evaluation_split(data)[0].labels}"), flush=True)
    except DataError as error:
        print(json.dumps(str(error)), flush=True)
"""
LAUGHS = "<!ENTITY e0 'ha'>" + "".join(f"<!ENTITY e{n + 1} '{f'&e{n};' * 10}'>" for n in range(10))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(10))
YOLO = {"labels/a.txt": yolo(), "labels/b.txt": ""}
ONLY_A = {"a.xml": voc(*OBJECTS)}
READ = "read ('cat', 'big dog')"


def claiming(width, height, kind="JPEG"):
    """A small image whose header has another size."""
    content = bytearray(picture(kind=kind))
    if kind == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, height, width)
    elif kind == "PNG":
        struct.pack_into(">II", content, 16, width, height)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    else:
        struct.pack_into("<ii", content, 18, width, height)
    return bytes(content)


def declaring(declarations, name, encoding="utf-8"):
    return f"<!DOCTYPE annotation [{declarations}]>{voc((name, 1, 2, 30, 40))}".encode(encoding)


def hostile_sets():
    """For each, its files, what is done to them, and words of the outcome."""

    def grown(name, size):  # sparse, so it takes no room
        return lambda folder: os.truncate(folder / name, size)

    def piped(*names):
        return lambda folder: [os.mkfifo(folder / name) for name in names]

    def linked(**targets):
        return lambda folder: [(folder / name.replace("_", ".")).symlink_to(to) for name, to in targets.items()]

    many = "".join(f"{number} .5 .5 .1 .1\n" for number in range(10_001))
    return [
        ({"c.json": coco()}, grown("c.json", 2**33 + 1), "limit of 8,589,934,592 bytes"),
        ({"c.json": coco()}, grown("c.json", 2**30), "does not fit in memory"),
        ({"c.csv": CSV}, grown("c.csv", 2**33 + 1), "limit of 8,589,934,592 bytes"),
        ({"c.csv": CSV}, grown("c.csv", 2**32), "limit of 131,072 letters"),
        ({"c.csv": CSV + 'a.jpg,"' + "x\n" * 10**5}, None, "field larger than field limit"),
        ({"c.csv": HEADER.strip() + "".join(f",c{n}" for n in range(1000))}, None, "limit of 1,000 columns"),
        (ONLY_A, grown("a.xml", 2**30 + 1), "limit of 1,073,741,824 bytes"),
        ({"labels/a.txt": yolo()}, grown("labels/a.txt", 2**28 + 1), "limit of 268,435,456 bytes"),
        (YOLO | {"data.yaml": NAMES}, grown("data.yaml", 2**20 + 1), "limit of 1,048,576 bytes"),
        ({"c.json": '{"file_name":' + "[" * 10**7}, None, "limit of 100 levels"),
        ({"a.xml": "<annotation>" + "<a>" * 10**7}, None, "limit of 100 levels"),
        (YOLO | {"data.yaml": "names: " + "[" * 10**5}, None, "limit of 100 levels"),
        (YOLO | {"data.yaml": f"{ALIASES}nc: *a10\n{NAMES}"}, None, "aliases written out"),
        (YOLO | {"data.yaml": f"train: {'a/' * 10**5}\n{NAMES}"}, None, "which is not there"),
        *(
            ({"a.xml": declaring(LAUGHS, "&e10;", encoding)}, None, "never expanded")
            for encoding in ("utf-8", "utf-16", "utf-16-be", "utf-16-le")
        ),
        ({"a.xml": declaring("<!ENTITY e SYSTEM 'name'>", "&e;"), "name": "cat"}, None, "never expanded"),
        ({"a.xml": declaring("<!ATTLIST name long CDATA 'value'>", "cat")}, None, "never expanded"),
        ({"a.xml": "<!DOCTYPE annotation SYSTEM 'absent.dtd'><!-- a note -->" + voc(*OBJECTS)}, None, READ),
        ({"labels/a.txt": many, "labels/b.txt": ""}, None, "10,001 classes, over the limit of 10,000"),
        ({"labels/a.txt": "999999999 .5 .5 .1 .1", "labels/b.txt": ""}, None, "read ('999999999',)"),
        (YOLO | {"data.yaml": "nc: 1000000000\nnames: {1000000000: cat}"}, None, "1000000000 classes, but names 1"),
        ({"a.xml": voc(("x" * 1001, 1, 2, 30, 40))}, None, "limit of 1,000 letters"),
        (YOLO | {"data.yaml": NAMES, "notes.txt": "# " * 2000, "blank.yaml": "\n" * 2**20}, None, READ),
        *(
            (ONLY_A | {"images/a.jpg": claiming(20_000, 20_000, kind)}, None, "Scale it down")
            for kind in ("JPEG", "PNG", "BMP")
        ),
        (ONLY_A, grown("images/a.jpg", 2**31 + 1), "limit of 2,147,483,648 bytes"),
        (ONLY_A, piped("b.xml", "c.json", "c.csv", "c.txt", "data.yaml", "a.jpg"), READ),
        (YOLO | {"classes.txt": "cat\nbig dog"}, piped("notes.json", "../data.yaml"), READ),
        (YOLO | {"data.yaml": "names: list"}, piped("list"), "not an ordinary file"),
        (ONLY_A, linked(b_xml="/dev/zero", a_jpg="/dev/zero", c_json="c.json", loop="loop", up="."), READ),
        ({}, linked(a_xml="a.xml"), "symbolic links"),
        (ONLY_A | {"ImageSets/Main/val.txt": "a\0b"}, None, "not a file's name"),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_hostile_files_under_a_cap_on_memory_and_time(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / "loop").symlink_to("loop")
    expected = {tmp_path / "pipe.json": "a pipe or a device", tmp_path / "loop": "does not exist"}
    expected[tmp_path / ("a" * 300)] = "does not exist"
    for number, (files, change, words) in enumerate(hostile_sets()):
        folder = write(tmp_path / str(number) / "set", PHOTOS | files)
        expected[folder] = words
        if change:
            change(folder)
    result = subprocess.run([sys.executable, "-c", CAPPED, *expected], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    outcomes = zip(map(json.loads, result.stdout.splitlines()), expected.values(), strict=True)
    assert [(outcome, words) for outcome, words in outcomes if words not in outcome] == []


@pytest.mark.parametrize("chunk", [3, 2**18])
@pytest.mark.parametrize(
    ("reader", "nested"),
    [
        (lambda path: read_json(path, list), lambda depth: '["[{\\"[\\\\",' * depth + "1" + "]" * depth),
        (read_xml, lambda depth: "<a><!-- <b> --><c/></a>".join(("<A>" * (depth - 2), "</A>" * (depth - 2)))),
        (read_yaml, lambda depth: "[" * depth + "x" + "]" * depth),
    ],
)
def test_nesting_is_read_up_to_its_limit(tmp_path, monkeypatch, reader, nested, chunk):
    monkeypatch.setattr(documents, "CHUNK_BYTES", chunk)
    write(tmp_path, {"within": nested(100), "over": nested(101)})
    assert len(reader(tmp_path / "within"))
    with pytest.raises(DataError, match="100 levels"):
        reader(tmp_path / "over")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_phones_largest_photo_is_within_the_limit(tmp_path, kind):
    write(tmp_path, {"phone": claiming(16_320, 12_240, kind), "over": claiming(16_385, 16_384, kind)})
    applications_limit = Image.MAX_IMAGE_PIXELS
    assert upright_size(tmp_path / "phone") == (16_320, 12_240)
    assert applications_limit == Image.MAX_IMAGE_PIXELS
    with pytest.raises(ImageError, match="16385x16384, over the limit"):
        read_rgb(tmp_path / "over")


def test_postscript_is_never_run(tmp_path):
    with pytest.raises(ImageError, match="PostScript"):
        read_rgb(
            write(tmp_path, {"a.jpg": "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\n"}) / "a.jpg"
        )


@pytest.mark.parametrize(
    ("files", "label"),
    [
        ({"c.json": json.dumps(coco()).replace('"cat"', '"NaN, Infinity]"')}, "NaN, Infinity]"),
        ({"c.csv": CSV.replace("cat", "\x1b[32mcat\x1b[0m\a")}, "cat"),
        (YOLO | {"data.yaml": json.dumps({"names": ["\N{CAT}", "dog"]})}, "\N{CAT}"),
    ],
)
def test_a_class_name_is_what_it_looks_like(tmp_path, files, label):
    assert read(tmp_path, files)[0].labels[0] == label


@pytest.mark.filterwarnings("error")
def test_mutated_label_files_give_sound_boxes_or_our_own_error(tmp_path):
    write_sets(root := tmp_path.resolve())
    assert all(read_case(root, seed) for seed in SEEDS)
    rng = random.Random(0)
    kept = [read_case(root, mutated(seed, rng)) for seed in SEEDS * 20]
    assert 0 < kept.count(0) < len(kept)
