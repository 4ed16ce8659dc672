"""YOLO's lines, class lists and folder layouts."""

import pytest

from multibox import DataError
from multibox_train.data import load_dataset, load_evaluation_split
from support.label_files import (
    EXPECTED,
    FORMATS,
    NAMES,
    OBJECTS,
    PHOTO,
    contents,
    names,
    photos,
    read,
    voc,
    write,
    yolo,
)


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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["data.yaml", "classes.txt", "labels/a.txt"])
def test_a_utf16_file_is_refused_by_name_and_not_passed_over(tmp_path, name, encoding):
    files = {"labels/a.txt": yolo(), **({"classes.txt": "cat\ndog"} if name != "data.yaml" else {name: NAMES})}
    with pytest.raises(DataError, match=f"{name.rpartition('/')[2]}.* not UTF-8"):
        read(tmp_path, files | {name: f"\ufeff{files[name]}".encode(encoding)})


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


@pytest.mark.parametrize(("listed", "expected"), [({}, "a.jpg"), ({"val.txt": "a.png"}, "a.png")])
def test_a_yolo_photo_in_two_file_types_is_no_background(tmp_path, listed, expected):
    files = photos("a.jpg", "a.png") | {"a.txt": "0 0.5 0.5 0.2 0.2", "classes.txt": "cat"} | listed
    assert contents(load_evaluation_split(write(tmp_path, files))) == [(expected, [[80, 40, 120, 60]], ("cat",))]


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
