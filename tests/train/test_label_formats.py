"""Each format, as its tools and their users write it, gives the same boxes."""

import json
import re
from collections import Counter
from itertools import product

import numpy as np
import pytest

from multibox import DataError
from multibox_train.data import load_dataset, load_evaluation_split
from multibox_train.data.report import check_dataset
from support.label_files import (
    EXPECTED,
    FORMATS,
    HEADER,
    OBJECTS,
    PHOTO,
    coco,
    contents,
    cvat,
    names,
    open_images,
    photos,
    picture,
    studio,
    studio_annotation,
    studio_regions,
    tensorflow,
    voc,
    write,
    yolo,
)

PHOTOS = photos("images/a.jpg", "images/b.jpg")
CSV = tensorflow()
NAMES = "names: [cat, big dog]\n"


def read(folder, files):
    return load_evaluation_split(write(folder, PHOTOS | files))


def boxes_of_a(folder, files):
    return contents(read(folder, files))[0][1]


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


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"voc"}))
def test_a_label_file_with_its_images_elsewhere(tmp_path, name):
    write(tmp_path / "photos", PHOTOS)
    labels = write(tmp_path / "set", FORMATS[name]) / next(iter(FORMATS[name]))
    assert contents(load_evaluation_split(labels, images=tmp_path / "photos")) == EXPECTED


@pytest.mark.parametrize("name", FORMATS)
def test_boxes_refer_to_the_upright_picture(tmp_path, name):
    sideways = picture(size=(100, 200), orientation=6)
    assert contents(read(tmp_path, FORMATS[name] | {"images/a.jpg": sideways})) == EXPECTED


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


@pytest.mark.parametrize(
    "text",
    [
        yolo().replace(".", ","),
        yolo().replace(" ", ";").replace(".", ","),
        yolo().replace(" ", ","),
        yolo().replace(" ", ", "),
        yolo().replace(" ", "\t"),
        "# made by hand\n" + yolo().replace("\n", " 0.93\n"),
        "0.0 .0075 .02 .15 .02 .1 .4\n1 .025 .06 .85 .5 .85 .8 .3 .3\n",
    ],
)
def test_yolo_lines_as_tools_write_them(tmp_path, text):
    assert contents(read(tmp_path, FORMATS["ultralytics"] | {"labels/a.txt": text})) == EXPECTED


def test_yolo_key_points_are_no_polygon(tmp_path):
    files = {"data.yaml": f"train: images\nkpt_shape: [1, 2]\n{NAMES}", "labels/a.txt": yolo().replace("\n", " 1 1\n")}
    assert contents(read(tmp_path, files)) == EXPECTED


def test_yaml_class_names_stay_as_written(tmp_path):
    files = FORMATS["ultralytics"] | {"data.yaml": "train: images\nnames: [no, 007]"}
    assert read(tmp_path, files)[0].labels == ("no", "007")


@pytest.mark.parametrize(
    ("layout", "config"),
    [
        ("{kind}/{split}", "path: .\ntrain: images/train\nval: images/valid\ntest:\n"),
        ("{kind}/{split}", "path: ../datasets/pets\ntrain: images/train  # 2 images\nval: images/valid\n"),
        ("{kind}/{split}", "train: C:\\me\\pets\\images\\train\nval: /content/pets/images/valid/\n"),
        ("{kind}/{split}", "train: [images/train]\nval:\n  - images/valid\n"),
        ("{kind}/{split}", "train: lists/first.txt\nval: lists/second.txt\n"),
        ("{kind}/{split}", ""),
        ("../data/{kind}/{split}", "path: ../data\ntrain: images/train\nval: images/valid\n"),
        ("../data/{kind}/{split}", "train: lists/far.txt\nval: ../data/images/valid\n"),
        ("{split}/{kind}", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n"),
        ("{split}/{kind}", "train: train\nval: valid\n"),
        ("{split}", "train: train\nval: valid\n"),
    ],
)
def test_ultralytics_layouts(tmp_path, caplog, layout, config):
    files = {"data.yaml": config + NAMES, "README.roboflow.txt": "2 photos", "runs/args.yaml": "task: detect"}
    for listing, folder in (
        ("first", "./images/train"),
        ("second", "/far/images/valid"),
        ("far", "../../data/images/train"),
    ):
        files[f"lists/{listing}.txt"] = f"{folder}/a.jpg\n{folder}/b.jpg\n"
    for split in ("train", "valid"):
        images, labels = (layout.format(kind=kind, split=split) for kind in ("images", "labels"))
        files |= photos(f"{images}/a.jpg", f"{images}/b.jpg") | {f"{labels}/a.txt": yolo(), f"{labels}/b.txt": ""}
    dataset = load_dataset(write(tmp_path / "set", files))
    assert contents(dataset.train) == contents(dataset.val) == EXPECTED
    assert "train" in dataset.train[0].image.parts[-3:]
    assert "valid" in dataset.val[0].image.parts[-3:]
    assert not caplog.text


@pytest.mark.parametrize("part", ["valid", "valid/labels", "chosen.txt"])
def test_a_part_of_a_yolo_set_has_the_whole_ones_class_names(tmp_path, part):
    files = {"data.yaml": f"train: train\nval: valid\n{NAMES}", "chosen.txt": "./valid/images/a.jpg"}
    for split in ("train", "valid"):
        files |= {f"{split}/images/a.jpg": PHOTO, f"{split}/labels/a.txt": yolo()}
    split = load_evaluation_split(write(tmp_path, files) / part)
    assert (contents(split), split[0].image.parts[-3]) == (EXPECTED[:1], "valid")


def test_a_yolo_photo_never_gets_its_namesakes_labels(tmp_path):
    files = photos("images/day/1.jpg", "images/night/1.jpg") | {"labels/day/1.txt": yolo(), "labels/dusk/1.txt": yolo()}
    split = load_evaluation_split(write(tmp_path, files | {"data.yaml": f"train: images\n{NAMES}"}))
    assert {sample.image.parent.name: len(sample.labels) for sample in split} == {"day": 2, "night": 0}


def test_yolo_with_no_names_says_so(tmp_path, caplog):
    assert read(tmp_path, {"labels/a.txt": yolo(), "classes.txt": "\n"})[0].labels == ("0", "1")
    assert "no list of class names" in caplog.text


@pytest.mark.parametrize("export", ["coco", "voc", "tensorflow", "darknet"])
def test_roboflow_exports(tmp_path, caplog, export):
    for split, classes in (("train", ["cat", "big dog"]), ("valid", ["big dog", "cat"]), ("test", ["cat", "big dog"])):
        files = {
            "coco": {"_annotations.coco.json": coco()},
            "voc": FORMATS["voc"],
            "tensorflow": {"_annotations.csv": CSV},
            "darknet": {"_darknet.labels": "\n".join(classes), "a.txt": yolo(classes), "b.txt": ""},
        }[export] | photos("a.jpg", "b.jpg")
        write(tmp_path, {f"{split}/{name}": content for name, content in files.items()})
    dataset = load_dataset(write(tmp_path, {"README.dataset.txt": "# Pets", "README.roboflow.txt": "\nPets - v1"}))
    assert contents(dataset.train) == contents(dataset.val) == EXPECTED
    assert (dataset.labels, dataset.val[0].image.parent.name, caplog.text) == (("big dog", "cat"), "valid", "")


@pytest.mark.parametrize(
    "written",
    [
        "/data/upload/3/0a1b2c3d-my_cat_1.jpg",
        "/data/local-files/?d=pets%2Fmy%20cat%20(1).jpg",
        "https://example.com/pets/my%20cat%20(1).jpg?signature=a/b",
        "images\\9f8e7d6c__0a1b2c3d-my_cat_1.jpg",
        "../../label-studio/data/media/upload/3/0a1b2c3d-my_cat_1.jpg",
    ],
)
@pytest.mark.parametrize("export", [studio, coco])
def test_label_studio_paths(tmp_path, export, written):
    split = read(tmp_path, {"result.json": export(written), "images/my cat (1).jpg": PHOTO})
    assert {sample.image.name: len(sample.labels) for sample in split} == {"my cat (1).jpg": 2, "b.jpg": 0}


def test_label_studio_yolo_and_voc_exports(tmp_path):
    notes = {"categories": [{"id": 0, "name": "cat"}, {"id": 2, "name": "big dog"}], "info": {}}
    labels = {"labels/0a1b2c3d-a.txt": yolo(["cat", None, "big dog"]), "labels/4e5f6a7b__b.txt": ""}
    assert contents(read(tmp_path / "y", labels | {"classes.txt": "cat\nbig dog", "notes.json": notes})) == EXPECTED
    labels = {"Annotations/0a1b2c3d-a.xml": voc(*OBJECTS, filename="0a1b2c3d-a.jpg")}
    assert contents(read(tmp_path / "v", labels)) == EXPECTED[:1]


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


def test_label_studio_gives_the_newest_finished_annotation(tmp_path):
    first, second = studio()
    first["annotations"] = [
        studio_annotation(studio_regions(), updated_at="2024-02-01"),
        studio_annotation(studio_regions()[:1], updated_at="2024-01-01"),
        studio_annotation([], updated_at="2024-03-01", was_cancelled=True),
    ]
    second |= {"annotations": [], "predictions": [studio_annotation(studio_regions())]}
    assert contents(read(tmp_path, {"tasks.json": [first, second]})) == EXPECTED[:1]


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


def test_cvat_project_subsets_are_splits(tmp_path):
    box = '<box label="cat" xtl="1" ytl="2" xbr="3" ybr="4"/>'
    images = "".join(f'<image name="0.jpg" subset="{subset}">{box}</image>' for subset in ("Train", "Validation"))
    files = photos("images/Train/0.jpg", "images/Validation/0.jpg") | {"a.xml": f"<annotations>{images}</annotations>"}
    dataset = load_dataset(write(tmp_path, files))
    assert [split[0].image.parent.name for split in (dataset.train, dataset.val)] == ["Train", "Validation"]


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


def test_coco_as_downloaded(tmp_path):
    files = {}
    for split in ("train2017", "val2017"):
        files |= photos(f"{split}/a.jpg", f"{split}/b.jpg") | {f"annotations/instances_{split}.json": coco()}
        files[f"annotations/captions_{split}.json"] = {"annotations": [{"image_id": 9, "caption": "a cat"}]}
    dataset = load_dataset(write(tmp_path, files))
    named = load_evaluation_split(tmp_path / "annotations/instances_val2017.json")
    folders = [split[0].image.parent.name for split in (dataset.train, dataset.val, named)]
    assert folders == ["train2017", "val2017", "val2017"]


def test_open_images_class_codes_become_names(tmp_path):
    files = {"boxes.csv": open_images().replace("cat", "/m/01"), "class-descriptions.csv": '/m/01,"Cat, tame"\n'}
    assert read(tmp_path, files)[0].labels == ("Cat, tame", "big dog")


def test_of_two_formats_the_one_with_splits_is_read(tmp_path, caplog):
    files = {"a.xml": voc(OBJECTS[0]), "train.json": coco(), "val.json": coco()}
    assert contents(read(tmp_path, files)) == EXPECTED
    assert "Reading the COCO labels" in caplog.text


def test_unrelated_files_are_not_taken_for_labels(tmp_path, caplog):
    others = {
        "test_results.csv": "a,b",
        "pom.xml": "<project/>",
        "train.json": [1],
        "ci.yaml": "a: b",
        "a.txt": "A cat",
    }
    assert names(read(tmp_path, FORMATS["voc"] | others)) == ["a", "b"]
    assert "Reading" not in caplog.text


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


@pytest.mark.parametrize("name", ["coco-v1", "coco-v2", "cvat", "darknet", "openimages"])
def test_voc100_is_the_same_in_each_format(real_data, name):
    def objects(labels):
        split = load_evaluation_split(real_data("voc100") / "labels" / labels, real_data("voc100") / "images")
        return sorted(
            (sample.image.name, label, box.round(1).tolist())
            for sample in split
            for label, box in zip(sample.labels, sample.boxes.astype(float), strict=True)
        )

    expected, found = objects("voc"), objects(name)
    assert len(found) == 273
    assert [item[:2] for item in found] == [item[:2] for item in expected]
    np.testing.assert_allclose([item[2] for item in found], [item[2] for item in expected], atol=0.11)


@pytest.mark.parametrize(
    ("name", "counts", "kinds"),
    [
        ("voc100", {"images": 100, "boxes": 273, "difficult": 38}, {}),
        ("coco", {"images": 80, "boxes": 815, "crowd": 11}, {}),
        ("yolo", {"images": 40, "background": 2}, {"missing_image": 2, "no_label_file": 2, "in_both_splits": 40}),
        ("bccd", {"images": 292}, {"empty_box": 2}),
        ("raccoon", {"images": 200}, {}),
    ],
)
def test_real_data_is_as_its_notes_say(real_data, name, counts, kinds):
    report = check_dataset(real_data(name))
    assert {key: getattr(report.total, key) for key in counts} == counts
    assert Counter(problem.kind.name for problem in report.problems) == kinds
    assert not report.refusals


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("out", ["run", "images", "."])
def test_runs_and_reports_inside_the_data_set_are_not_data(tmp_path, name, out):
    before = check_dataset(write(tmp_path, PHOTOS | FORMATS[name]))
    pictures = photos("predictions.jpg", "curves.png", "worst-images.jpg", "confusion-matrix.png")
    write(tmp_path / out, pictures | {"settings.json": {"seed": 0}, "history.csv": "epoch,ap\n1,0.5\n"})
    after = check_dataset(tmp_path)
    assert (contents(after.samples), after.problems) == (EXPECTED, before.problems)


def test_a_photo_may_have_the_name_of_a_runs_picture(tmp_path):
    files = {"predictions.jpg": PHOTO, "predictions.xml": voc(*OBJECTS)}
    assert names(load_evaluation_split(write(tmp_path, files))) == ["predictions"]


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


@pytest.mark.parametrize("training", ["train", "trainval"])
def test_voc_years_are_joined_and_each_list_names_its_own_files(tmp_path, training):
    files = {"2007/ImageSets/Main/train.txt": "a", "2007/ImageSets/Main/val.txt": "b"}
    files |= {f"2012/ImageSets/Main/{training}.txt": "b", "2012/ImageSets/Main/val.txt": "a"}
    for year, name in product((2007, 2012), "ab"):
        files |= {f"{year}/Annotations/{name}.xml": voc(*OBJECTS), f"{year}/JPEGImages/{name}.jpg": PHOTO}
    dataset = load_dataset(write(tmp_path, files))
    found = [[one.image.parts[-3] + one.image.stem for one in split] for split in (dataset.train, dataset.val)]
    assert found == [["2007a", "2012b"], ["2007b", "2012a"]]


def test_the_jetson_downloaders_subset_replaces_the_whole_table(tmp_path):
    header, row = "ImageID,LabelName,XMin,XMax,YMin,YMax", "/m/01yrx,0.1,0.5,0.1,0.5"
    files = photos("train/a.jpg", "validation/b.jpg")
    for split, name in (("train", "a"), ("validation", "b")):
        files[f"{split}-annotations-bbox.csv"] = f"{header}\n{name},{row}\nelse,{row}\n"
        files[f"sub-{split}-annotations-bbox.csv"] = f"{header},id,ClassName\n{name},{row},/m/01yrx,Cat\n"
    dataset = load_dataset(write(tmp_path, files))
    assert (names(dataset.train), names(dataset.val), dataset.labels) == (["a"], ["b"], ("Cat",))


@pytest.mark.parametrize(("listed", "expected"), [({}, "a.jpg"), ({"val.txt": "a.png"}, "a.png")])
def test_a_yolo_photo_in_two_file_types_is_no_background(tmp_path, listed, expected):
    files = photos("a.jpg", "a.png") | {"a.txt": "0 0.5 0.5 0.2 0.2", "classes.txt": "cat"} | listed
    assert contents(load_evaluation_split(write(tmp_path, files))) == [(expected, [[80, 40, 120, 60]], ("cat",))]


@pytest.mark.parametrize(("originals", "shared"), [(20, set()), (1, {"0_jpg"})])
def test_roboflows_versions_of_a_photo_are_held_out_together(tmp_path, originals, shared):
    files = [f"{index % originals}_jpg.rf.{index:032x}.jpg" for index in range(60)]
    table = HEADER + "".join(f"{name},200,100,cat,1,2,30,40\n" for name in files)
    dataset = load_dataset(write(tmp_path / "train", photos(*files) | {"_annotations.csv": table}).parent)
    train, val = ({name.partition(".")[0] for name in names(split)} for split in (dataset.train, dataset.val))
    assert (len(dataset.val), train & val) == (12, shared)


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in ("ultralytics", "darknet")])
def test_the_photos_folders_split_labels_that_name_no_split(tmp_path, name):
    report = check_dataset(write(tmp_path, FORMATS[name] | photos("images/train/a.jpg", "images/val/b.jpg")))
    assert {split: counts.boxes for split, counts in report.splits.items()} == {"train": 2, "val": 0}


def test_a_named_label_file_is_not_split_by_its_photos_folders(tmp_path):
    write(tmp_path, {"mine.csv": CSV} | photos("train/a.jpg", "val/b.jpg"))
    assert contents(load_evaluation_split(tmp_path / "mine.csv")) == EXPECTED


def test_roboflows_parent_paths_never_reach_another_data_set(tmp_path):
    files = {"mine/data.yaml": f"train: ../train/images\nval: ../valid/images\n{NAMES}"}
    for folder, name in (("mine/train", "a"), ("mine/train", "b"), ("valid", "other")):
        files |= {f"{folder}/images/{name}.jpg": PHOTO, f"{folder}/labels/{name}.txt": "0 0.5 0.5 0.2 0.2"}
    dataset = load_dataset(write(tmp_path, files) / "mine")
    assert sorted(names(dataset.train + dataset.val)) == ["a", "b"]


@pytest.mark.parametrize(
    "others",
    [{"images/x/b.xml": voc(*OBJECTS)}, {"labels/1234abcd-b.txt": "0 0.5 0.5 0.2 0.2", "images/y/b.jpg": PHOTO}],
)
def test_a_yolo_photo_that_seems_to_have_other_labels_is_no_background(tmp_path, others):
    write(tmp_path, others | {"labels/a.txt": "0 0.5 0.5 0.2 0.2", "data.yaml": NAMES})
    write(tmp_path, photos("images/x/a.jpg", "images/x/b.jpg", "images/x/c.jpg"))
    assert names(load_evaluation_split(tmp_path / "data.yaml", tmp_path / "images")) == ["a", "c"]


def test_photos_that_voc_files_name_with_an_upload_prefix_count_as_labelled(tmp_path):
    report = check_dataset(
        write(tmp_path, {"a.jpg": PHOTO, "1234abcd-a.xml": voc(*OBJECTS, filename="1234abcd-a.jpg")})
    )
    assert (report.total.boxes, report.problems) == (2, [])
