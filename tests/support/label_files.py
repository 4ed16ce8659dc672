"""Small data sets, written as each labelling tool writes them."""

import io
import json
import zlib

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 200, 100
CLASSES = ["cat", "big dog"]
OBJECTS = [("cat", 1.5, 2, 30, 40), ("big dog", 5, 6, 170, 80)]
EXPECTED = [("a.jpg", [[1.5, 2, 30, 40], [5, 6, 170, 80]], ("cat", "big dog")), ("b.jpg", [], ())]
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
PHOTO = object()  # stands for a picture that no other file has


def picture(seed=0, size=(WIDTH, HEIGHT), kind="JPEG", orientation=None):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    exif, content = Image.Exif(), io.BytesIO()
    if orientation:
        exif[274] = orientation
    Image.fromarray(pixels).save(content, kind, exif=exif)
    return content.getvalue()


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is PHOTO:
            content = picture(zlib.crc32(name.encode()))
        elif isinstance(content, list | dict):
            content = json.dumps(content, indent=1)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def photos(*names):
    return dict.fromkeys(names, PHOTO)


def contents(split):
    found = [(one.image.name.lower(), one.boxes.astype(float).round(2).tolist(), one.labels) for one in split]
    return sorted(found)


def names(split):
    return [sample.image.stem for sample in split]


def voc(*objects, filename="stale.jpg", size=None):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    items = [f"<object><name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>" for name, *box in objects]
    stated = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    return "\n".join((f"<annotation><filename>{filename}</filename>{stated}", *items, "</annotation>\n"))


def tensorflow(first="a.jpg", second="b.jpg"):
    rows = [f"{first},{WIDTH},{HEIGHT},{','.join(map(str, item))}\n" for item in OBJECTS]
    return HEADER + "".join(rows) + f"{second},{WIDTH},{HEIGHT},,,,,\n"


def open_images():
    rows = [f"a,{name},{a / WIDTH},{c / WIDTH},{b / HEIGHT},{d / HEIGHT},0\n" for name, a, b, c, d in OBJECTS]
    return "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n" + "".join(rows) + "b,,,,,,\n"


def coco(first="a.jpg", second="b.jpg"):
    """With sparse ids out of order, and a parent category with no boxes, as Roboflow writes."""
    ids = {"animals": 0, "big dog": 3, "cat": 17}
    return {
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "images": [{"id": i, "file_name": n, "width": WIDTH, "height": HEIGHT} for i, n in ((9, first), (4, second))],
        "annotations": [
            {"image_id": 9, "category_id": ids[name], "bbox": [a, b, c - a, d - b]} for name, a, b, c, d in OBJECTS
        ],
    }


def yolo(classes=CLASSES):
    return "".join(
        f"{classes.index(name)} {(a + c) / 2 / WIDTH} {(b + d) / 2 / HEIGHT} {(c - a) / WIDTH} {(d - b) / HEIGHT}\n"
        for name, a, b, c, d in OBJECTS
    )


def cvat(shapes=None):
    boxes = ('<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*item) for item in OBJECTS)
    image = f'<image name="a.jpg" width="{WIDTH}" height="{HEIGHT}">{shapes or "".join(boxes)}</image>'
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{image}\n<image name="b.jpg"/>\n</annotations>\n'


def studio_regions():
    return [
        {"x": a / 2, "y": b, "width": (c - a) / 2, "height": d - b, "rotation": 0, "rectanglelabels": [name]}
        for name, a, b, c, d in OBJECTS
    ]


def studio_annotation(regions, **more):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"completed_by": 1, "result": [{**size, "value": region} for region in regions], **more}


def studio(first="a.jpg", second="b.jpg", regions=None):
    return [
        {"data": {"image": first}, "annotations": [studio_annotation(regions or studio_regions())]},
        {"data": {"image": second}, "annotations": [studio_annotation([])]},
    ]


def studio_minimal():
    first = {"image": "/data/upload/1/0a1b2c3d-a.jpg", "annotation_id": 1, "label": studio_regions()}
    return [first, {"image": "/data/upload/1/4e5f6a7b-b.jpg", "annotation_id": 2}]


# Each gives EXPECTED beside the photos a.jpg and b.jpg. Its first file is the one that a user could name.
FORMATS = {
    "voc": {"a.xml": voc(*OBJECTS), "b.xml": voc()},
    "coco": {"labels.json": json.dumps(coco(), indent=1)},
    "ultralytics": {
        "data.yaml": "train: images\nnames:\n  0: cat\n  1: big dog\n",
        "labels/a.txt": yolo(),
        "labels/b.txt": "",
    },
    "darknet": {
        "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n",
        "obj.names": "cat\nbig dog\n",
        "train.txt": "data/obj/a.jpg\ndata/obj/b.jpg\n",
        "obj/a.txt": yolo(),
        "obj/b.txt": "",
    },
    "cvat": {"annotations.xml": cvat()},
    "open images": {"boxes.csv": open_images()},
    "tensorflow": {"labels.csv": tensorflow()},
    "label studio": {"project-1.json": json.dumps(studio(), indent=1)},
    "label studio min": {"project-1.json": json.dumps(studio_minimal(), indent=1)},
}
PHOTOS = photos("images/a.jpg", "images/b.jpg")
CSV = tensorflow()
NAMES = "names: [cat, big dog]\n"


def read(folder, files):
    from multibox_train.data import load_evaluation_split  # not before the fuzzer has instrumented it

    return load_evaluation_split(write(folder, PHOTOS | files))
