import pytest

from multibox import DataError
from multibox_train.data import load_dataset, load_evaluation_split

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
CLEAN = HEADER + "a.jpg,99,99,cat,1.5,2,30,40\na.jpg,99,99,big dog,5,6,70,80\nb.jpg,99,99,,,,,\n"
EXPECTED = [("a.jpg", [[1.5, 2, 30, 40], [5, 6, 70, 80]], ("cat", "big dog")), ("b.jpg", [], ())]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def contents(split):
    return [(sample.image.name.lower(), sample.boxes.tolist(), sample.labels) for sample in split]


def names(split):
    return [sample.image.stem for sample in split]


def voc(*objects, filename="stale.jpg"):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    items = (f"<object><name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>" for name, *box in objects)
    return f"<annotation><filename>{filename}</filename>{''.join(items)}</annotation>"


CAT = voc(("cat", 1, 2, 30, 40))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(HEADER, "File Name,Width,Height,CLASS,X_Min,Y_Min,X_Max,Y_Max\n"),
        "My labels, January\n\n" + CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN + HEADER,
        CLEAN.replace("a.jpg", "C:\\Users\\me\\a.jpg"),
        CLEAN.replace("5,6,70,80", "70,80,5,6"),
        CLEAN + "a.jpg,99,99,cat,7,7,7,9\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    write(tmp_path, {"labels.csv": text, "images/A.JPG": "", "images/b.jpg": ""})
    assert contents(load_evaluation_split(tmp_path / "labels.csv")) == EXPECTED


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no labels"),
        ({"labels.csv": HEADER}, "no boxes"),
        ({"a.xml": voc()}, "no boxes"),
        ({"a.xml": voc(("cat", 5, 5, 5, 9))}, "no boxes"),
        ({"labels.csv": "a,b\n1,2\n"}, "no header row"),
        ({"labels.csv": CLEAN.encode("utf-16")}, "Save it as UTF-8"),
        ({"labels.csv": CLEAN.replace("70", "nan")}, "line 3: xmax is 'nan'"),
        ({"labels.csv": CLEAN.replace("1.5", "1,5")}, "line 2 has more values"),
        ({"labels.csv": CLEAN.replace("1.5", '"1,024"')}, "line 2: xmin is '1,024'"),
        ({"labels.csv": CLEAN.replace("cat", "")}, "line 2: a box has no class"),
        ({"labels.csv": CLEAN.replace("b.jpg", "gone.jpg")}, r"gone\.jpg.*--images"),
        ({"labels.csv": HEADER + "a.jpg,9,9,cat,.1,.1,.5,.5"}, "in pixels"),
        ({"one.csv": CLEAN, "two.csv": CLEAN}, "Name the file"),
        ({"a.xml": CAT[:-9]}, r"a\.xml is not readable XML"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e "x">]>' + CAT}, "not readable XML"),
        ({"a.xml": CAT, "ImageSets/Main/train.txt": "a\nz\n"}, r"no z\.xml"),
        ({"a.xml": CAT, "2007/Main/train.txt": "a", "2012/Main/train.txt": "a"}, "Name the file or folder"),
        ({"new/a.xml": CAT, "old/a.xml": CAT}, "Move one out"),
        ({"new/a.xml": CAT, "old/a.xml": CAT, "Main/train.txt": "a"}, "Move one out"),
        ({"val.csv": CLEAN, "test.csv": CLEAN}, "no training split"),
        ({"a.xml": CAT}, "--val"),
    ],
)
def test_bad_data_is_refused_with_its_place(tmp_path, files, message):
    write(tmp_path, {"a.jpg": "", "b.jpg": "", **files})
    with pytest.raises(DataError, match=message):
        load_dataset(tmp_path)


def test_voc_with_lists(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>0</xmin></bndbox></part></object>"
    files = {f"JPEGImages/{name}.jpg": "" for name in "abc"} | {"SegmentationClass/a.png": ""}
    files |= {"Annotations/a.xml": CAT.replace("</object>", part), "Annotations/b.xml": voc(), "Annotations/c.xml": CAT}
    files |= {"ImageSets/Main/train.txt": "\ufeffa\r\n\r\nb.jpg\r\nc\r\n", "ImageSets/Main/val.txt": "c"}
    dataset = load_dataset(write(tmp_path, files))
    assert contents(dataset.train) == [("a.jpg", [[1, 2, 30, 40]], ("cat",)), ("b.jpg", [], ())]
    assert names(dataset.val) == names(load_evaluation_split(tmp_path)) == ["c"]


@pytest.mark.parametrize("labels", ["{}/x.xml", "{}/labels.csv", "{}_labels.csv"])
def test_splits_with_the_same_file_names_stay_apart(tmp_path, labels):
    content = CAT if labels.endswith("xml") else HEADER + "x.jpg,9,9,cat,1,2,3,4"
    for split in ("train", "valid", "test"):
        write(tmp_path, {labels.format(split): content, f"{split}/x.jpg": ""})
    dataset = load_dataset(tmp_path)
    assert (dataset.train[0].image.parent.name, dataset.val[0].image.parent.name) == ("train", "valid")


def test_labels_and_images_in_trees_of_their_own(tmp_path):
    for split in ("train", "val"):
        write(tmp_path, {f"labels/{split}/1.xml": CAT, f"images/{split}/1.jpg": "", "labels/masks/1.png": ""})
    dataset = load_dataset(tmp_path)
    assert [dataset.train[0].image, dataset.val[0].image] == [tmp_path / f"images/{s}/1.jpg" for s in ("train", "val")]


def test_photos_named_by_val_are_not_trained_on(tmp_path):
    write(tmp_path, {"a.xml": CAT, "a.jpg": "", "kept/b.xml": CAT, "kept/b.jpg": ""})
    dataset = load_dataset(tmp_path, val=tmp_path / "kept" / ".." / "kept")
    assert (names(dataset.train), names(dataset.val)) == (["a"], ["b"])


def test_train_val_is_a_training_split(tmp_path):
    row = HEADER + "{}.jpg,9,9,cat,1,2,3,4"
    write(tmp_path, {"train_val.csv": row.format("a"), "test.csv": row.format("b"), "a.jpg": "", "b.jpg": ""})
    assert (names(load_dataset(tmp_path).train), names(load_evaluation_split(tmp_path))) == (["a"], ["b"])


def test_an_unrelated_csv_is_not_taken_for_labels_and_unlabelled_photos_are_named(tmp_path, caplog):
    write(tmp_path, {"a.xml": CAT, "a.jpg": "", "b.jpg": "", "test_results.csv": "a,b"})
    assert names(load_evaluation_split(str(tmp_path))) == ["a"]
    assert "b.jpg" in caplog.text


@pytest.mark.parametrize("rare", range(5))
def test_a_rare_class_is_never_wholly_held_out(tmp_path, rare):
    for index in range(5):
        write(tmp_path, {f"{index}.xml": CAT.replace("cat", "fox") if index == rare else CAT, f"{index}.jpg": ""})
    assert load_dataset(tmp_path).labels == ("cat", "fox")


@pytest.mark.parametrize("labels", ["a.xml", "a.csv"])
def test_a_photo_resized_after_labelling_is_refused(tmp_path, labels):
    size = "<size><width>600</width><height>400</height></size><object>"
    content = CAT.replace("<object>", size) if labels == "a.xml" else HEADER + "a.jpg,600,400,cat,1,2,30,40"
    (sample,) = load_evaluation_split(write(tmp_path, {labels: content, "a.jpg": ""}))
    assert sample.within(600, 400).boxes.tolist() == sample.within(400, 600).boxes.tolist() == [[1, 2, 30, 40]]
    with pytest.raises(DataError, match="is 1800x1200, but its labels say 600x400"):
        sample.within(1800, 1200)


def test_a_fifth_is_held_out_the_same_way_each_time(tmp_path, caplog):
    write(tmp_path / "labels", {f"{index}.xml": CAT for index in range(10)})
    write(tmp_path / "photos", {f"{index}.png": "" for index in range(10)})
    first, second = (load_dataset(tmp_path / "labels", images=tmp_path / "photos") for _ in range(2))
    assert names(first.val) == names(second.val)
    assert (len(first.val), len(set(names(first.train + first.val)))) == (2, 10)
    assert "holding out 2 of its 10" in caplog.text


@pytest.mark.parametrize(
    ("name", "counts"), [("bccd", (205, 87, 3)), ("pets", (236, 60, 2)), ("raccoon", (160, 40, 1))]
)
def test_real_data(real_data, name, counts):
    dataset = load_dataset(real_data(name))
    assert (len(dataset.train), len(dataset.val), len(dataset.labels)) == counts
