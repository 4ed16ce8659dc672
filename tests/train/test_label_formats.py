"""Each format, as its tools and their users write it, gives the same boxes."""

import json

import pytest

from multibox import DataError
from multibox_train.data import load_evaluation_split
from support.label_files import (
    CSV,
    EXPECTED,
    FORMATS,
    HEADER,
    NAMES,
    OBJECTS,
    PHOTOS,
    coco,
    contents,
    open_images,
    photos,
    read,
    studio,
    studio_annotation,
    studio_regions,
    voc,
    write,
)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "saved",
    [str, "\ufeff".__add__, lambda text: text.replace("\n", "\r\n"), lambda text: "\n" + text.replace("\n", "\n \n")],
    ids=["clean", "bom", "crlf", "blank lines"],
)
def test_each_format_however_it_is_saved(tmp_path, name, saved):
    files = {file: saved(text) for file, text in FORMATS[name].items()}
    split = load_evaluation_split(write(tmp_path, files | photos("images/A.JPG", "images/b.jpg")))
    assert contents(split) == EXPECTED
    assert [sample.size for sample in split] == [(200, 100)] * 2


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace("\n", "\r"),
        CSV.replace(",", ";").replace("1.5", "1,5"),
        CSV.replace(",", ";").replace("1.5", "1,5").replace(";30;", ";30,000;"),
        CSV.replace(",", "\t"),
        CSV.replace(",", ", "),
        CSV.replace(HEADER, '"File Name",Width,Height,CLASS,X_Min,Y_Min,X_Max,Y_Max\n'),
        "My labels, January\n\n" + CSV.replace("\n", "\n\n,,,\n"),
        CSV + HEADER,
        CSV.replace("big dog", "big\xa0 dog\u200b").replace("1.5", "\uff11\uff0e\uff15"),
        CSV.replace("a.jpg", "C:\\Users\\me\\a.jpg"),
        CSV.replace("a.jpg", "A.JPG", 1),
        open_images().replace(",", ";").replace(".", ","),
        open_images().replace("ImageID,LabelName,XMin", "image id,LABELNAME,x_min"),
    ],
)
def test_csv_as_people_save_it(tmp_path, caplog, text):
    assert contents(load_evaluation_split(write(tmp_path, PHOTOS | {"x.csv": text}) / "x.csv")) == EXPECTED
    assert not caplog.text


def test_label_studio_gives_the_newest_finished_annotation(tmp_path):
    first, second = studio()
    first["annotations"] = [
        studio_annotation(studio_regions(), updated_at="2024-02-01"),
        studio_annotation(studio_regions()[:1], updated_at="2024-01-01"),
        studio_annotation([], updated_at="2024-03-01", was_cancelled=True),
    ]
    second |= {"annotations": [], "predictions": [studio_annotation(studio_regions())]}
    assert contents(read(tmp_path, {"tasks.json": [first, second]})) == EXPECTED[:1]


def test_open_images_class_codes_become_names(tmp_path):
    files = {"boxes.csv": open_images().replace("cat", "/m/01"), "class-descriptions.csv": '/m/01,"Cat, tame"\n'}
    assert read(tmp_path, files)[0].labels == ("Cat, tame", "big dog")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no labels"),
        ({"export.zip": "PK"}, "Unpack it"),
        ({"labels.csv": "a,b\n1,2\n"}, "no header row"),
        ({"labels.csv": CSV.encode("utf-16")}, "Save it as UTF-8"),
        ({"labels.csv": CSV.replace("cat", "chât").encode("cp1252")}, "Save it as UTF-8"),
        ({"a.xml": voc(*OBJECTS)[:-9]}, r"a\.xml: it is not readable XML"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e "x">]>' + voc(*OBJECTS)}, "not readable XML"),
        ({"c.json": json.dumps(coco())[:-9]}, r"c\.json is not readable"),
        ({"c.json": "// exported\n" + json.dumps(coco())}, r"c\.json is not readable"),
        ({"c.json": json.dumps(coco()).encode("utf-16")}, r"c\.json is not readable.*UTF-8"),
        ({"c.json": json.dumps(coco()).replace('"id": 4', '"id": 9')}, "two images the same id"),
        ({"s.json": [{"data": {}, "annotations": [1], "annotation_id": 1}]}, "Label Studio's JSON"),
        ({"v.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
        ({"data.yaml": "names: [a\ntrain: b"}, "not readable YAML"),
        ({"data.yaml": f"train: images\nnc: 3\n{NAMES}"}, "3 classes, but names 2"),
        ({"data.yaml": f"train: train/images\n{NAMES}"}, "trains on train/images, which is not there"),
        ({"data.yaml": "train: images\nnames: {cat: 0}"}, "0: cat"),
    ],
)
def test_unreadable_labels_are_refused_with_the_fix(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, files)
