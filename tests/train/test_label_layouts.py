"""Which files of a folder are the labels, which photos they mean, and which split they are in."""

import random
from itertools import product
from pathlib import Path

import pytest

from multibox_train.data import image_index, load_dataset, load_evaluation_split
from multibox_train.data.report import check_dataset
from support.label_files import (
    CSV,
    EXPECTED,
    FORMATS,
    HEADER,
    OBJECTS,
    PHOTO,
    PHOTOS,
    coco,
    contents,
    names,
    photos,
    read,
    studio,
    voc,
    write,
    yolo,
)


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"voc"}))
def test_a_label_file_with_its_images_elsewhere(tmp_path, name):
    write(tmp_path / "photos", PHOTOS)
    labels = write(tmp_path / "set", FORMATS[name]) / next(iter(FORMATS[name]))
    assert contents(load_evaluation_split(labels, images=tmp_path / "photos")) == EXPECTED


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


def test_cvat_project_subsets_are_splits(tmp_path):
    box = '<box label="cat" xtl="1" ytl="2" xbr="3" ybr="4"/>'
    images = "".join(f'<image name="0.jpg" subset="{subset}">{box}</image>' for subset in ("Train", "Validation"))
    files = photos("images/Train/0.jpg", "images/Validation/0.jpg") | {"a.xml": f"<annotations>{images}</annotations>"}
    dataset = load_dataset(write(tmp_path, files))
    assert [split[0].image.parent.name for split in (dataset.train, dataset.val)] == ["Train", "Validation"]


def test_coco_as_downloaded(tmp_path):
    files = {}
    for split in ("train2017", "val2017"):
        files |= photos(f"{split}/a.jpg", f"{split}/b.jpg") | {f"annotations/instances_{split}.json": coco()}
        files[f"annotations/captions_{split}.json"] = {"annotations": [{"image_id": 9, "caption": "a cat"}]}
    dataset = load_dataset(write(tmp_path, files))
    named = load_evaluation_split(tmp_path / "annotations/instances_val2017.json")
    folders = [split[0].image.parent.name for split in (dataset.train, dataset.val, named)]
    assert folders == ["train2017", "val2017", "val2017"]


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


def test_photos_that_voc_files_name_with_an_upload_prefix_count_as_labelled(tmp_path):
    report = check_dataset(
        write(tmp_path, {"a.jpg": PHOTO, "1234abcd-a.xml": voc(*OBJECTS, filename="1234abcd-a.jpg")})
    )
    assert (report.total.boxes, report.problems) == (2, [])


def test_the_index_of_many_namesakes_agrees_with_ranking_them_all(monkeypatch):
    rng, root = random.Random(0), Path("/data")

    def folders():
        return rng.choices(["train", "val", "images", "labels", "day", "night", "clip"], k=rng.randrange(4))

    paths = sorted({root.joinpath(*folders(), rng.choice(["1.jpg", "1.png"])) for _ in range(60)})
    queries = [("/".join([*folders(), "1"]), root.joinpath(*folders(), "1.xml")) for _ in range(300)]
    index, answers = image_index.ImageIndex(root, paths), []
    for few in (0, len(paths)):
        monkeypatch.setattr(image_index, "FEW_NAMESAKES", few)
        answers.append([index.find(*query) for query in queries])
    assert answers[0] == answers[1]
