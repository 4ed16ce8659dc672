"""Each shape becomes the box around it, and keeps its flags."""

import re

import pytest

from multibox_train.data import load_dataset
from support.label_files import (
    EXPECTED,
    FORMATS,
    OBJECTS,
    PHOTOS,
    coco,
    contents,
    cvat,
    open_images,
    picture,
    read,
    studio,
    voc,
    write,
)


def boxes_of_a(folder, files):
    return contents(read(folder, files))[0][1]


@pytest.mark.parametrize("name", FORMATS)
def test_boxes_refer_to_the_upright_picture(tmp_path, name):
    sideways = picture(size=(100, 200), orientation=6)
    assert contents(read(tmp_path, FORMATS[name] | {"images/a.jpg": sideways})) == EXPECTED


@pytest.mark.parametrize(
    ("regions", "box"),
    [
        # 40x10 pixels, turned a quarter clockwise about its first corner at (100, 20).
        ([{"x": 50, "y": 20, "width": 20, "height": 10, "rotation": 90, "labels": ["cat"]}], [90, 20, 100, 60]),
        ([{"points": [[10, 10], [30, 20], [20, 50]], "polygonlabels": ["cat"]}], [20, 10, 60, 50]),
        (
            [{"x": 50, "y": 50, "radiusX": 10, "radiusY": 5, "rotation": 90, "ellipselabels": ["cat"]}],
            [95, 30, 105, 70],
        ),
        (
            [
                {"x": 5, "y": 5, "width": 5, "height": 5},
                {"x": 5, "y": 5, "width": 5, "height": 5, "labels": ["cat"]},
                {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]},
                {"choices": ["indoors"]},
            ],
            [10, 5, 20, 10],
        ),
    ],
)
def test_label_studio_shapes(tmp_path, caplog, regions, box):
    assert boxes_of_a(tmp_path, {"tasks.json": studio(regions=regions)}) == [box]
    assert "multibox check" not in caplog.text


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ('box xtl="80" ytl="45" xbr="120" ybr="55" rotation="90"', [95, 30, 105, 70]),
        ('polygon points="20.0,10;60,20;40,50.5"', [20, 10, 60, 50.5]),
        ('ellipse cx="100" cy="50" rx="20" ry="5"', [80, 45, 120, 55]),
        ('mask rle="0, 12" left="7" top="8" width="4" height="3"', [7, 8, 11, 11]),
    ],
)
def test_cvat_shapes(tmp_path, shape, box):
    shapes = f'<{shape} label="cat"/><points label="nose" points="1,1"/><tag label="indoors"/>'
    assert boxes_of_a(tmp_path, {"annotations.xml": cvat(shapes)}) == [box]


def test_polygons_become_their_boxes(tmp_path):
    labels = coco()
    labels["annotations"] = [
        {"image_id": "9", "category_id": 3, "segmentation": [[20, 10, 60, 20, 40, 50], [70, 15] * 3]}
    ]
    polygon = "<polygon><x1>20</x1><y1>10</y1><x2>70</x2><y2>20</y2><x3>40</x3><y3>50</y3></polygon>"
    xml = re.sub("<bndbox>.*</bndbox>", polygon, voc(OBJECTS[0]))
    assert boxes_of_a(tmp_path / "c", {"c.json": labels}) == [[20, 10, 70, 50]]
    assert boxes_of_a(tmp_path / "v", {"a.xml": xml}) == [[20, 10, 70, 50]]


def with_first_annotation(**changes):
    labels = coco()
    labels["annotations"][0] |= changes
    return {"labels.json": labels}


def with_cvat_attribute(name):
    flags = f'ybr="40"><attribute name="{name}">true</attribute></box>'
    return {"annotations.xml": cvat().replace('ybr="40"/>', flags)}


@pytest.mark.parametrize(
    ("files", "flag"),
    [
        ({"a.xml": voc(*OBJECTS).replace("</name>", "</name><Difficult>1</Difficult>", 1)}, "difficult"),
        (with_first_annotation(iscrowd=1), "crowd"),
        (with_first_annotation(attributes={"difficult": True}), "difficult"),
        (with_first_annotation(ignore=1), "difficult"),
        ({"boxes.csv": open_images().replace(",0\n", ",1\n", 1)}, "crowd"),
        (with_cvat_attribute("difficult"), "difficult"),
        (with_cvat_attribute("is_crowd"), "crowd"),
    ],
)
def test_flags_and_a_class_with_only_ignored_boxes(tmp_path, files, flag):
    dataset = load_dataset(write(tmp_path, PHOTOS | files), val=tmp_path)
    flags = {name: getattr(dataset.train[0], name).tolist() for name in ("crowd", "difficult")}
    assert flags == {"crowd": [False, False], "difficult": [False, False], flag: [True, False]}
    assert dataset.labels == ("big dog",)


def test_coco_areas_are_kept(tmp_path):
    assert read(tmp_path, with_first_annotation(area=500))[0].areas.tolist() == [500, 165 * 74]


@pytest.mark.parametrize("value", [float("nan"), float("-inf"), None, "x", [1]])
def test_one_bad_number_in_json_costs_one_box(tmp_path, value):
    assert boxes_of_a(tmp_path, with_first_annotation(bbox=[1, 2, value, 4])) == [[5, 6, 170, 80]]


def test_cvats_rotation_attribute_turns_coco_and_voc_boxes(tmp_path):
    def as_coco(rotation, outline):
        item = {"image_id": 1, "category_id": 1, "bbox": [60, 40, 60, 20], "segmentation": outline}
        lists = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "cat"}]}
        return {"a.json": lists | {"annotations": [item | {"attributes": {"rotation": rotation}}]}}

    def as_voc(rotation):
        attribute = f"<attributes><attribute><name>rotation</name><value>{rotation}</value></attribute></attributes>"
        return {"a.xml": voc(("cat", 60, 40, 120, 60)).replace("</object>", f"{attribute}</object>")}

    for index, files in enumerate((as_coco(90.0, []), as_voc(90.0))):
        assert boxes_of_a(tmp_path / f"turned{index}", files) == [[80, 20, 100, 80]]
    for index, files in enumerate((as_coco(90.0, [[60, 40, 120, 40, 90, 60]]), as_coco("left", []), as_voc("left"))):
        assert boxes_of_a(tmp_path / f"kept{index}", files) == [[60, 40, 120, 60]]
