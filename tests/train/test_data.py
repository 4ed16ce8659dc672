"""Splits, repairs and refusals, whatever the format."""

import cv2
import numpy as np
import pytest

from multibox import DataError, ImageError
from multibox.images import read_rgb, upright_size
from multibox_train.data import PhotoReader, load_dataset, load_evaluation_split
from multibox_train.data.report import check_dataset
from support.label_files import HEADER, PHOTO, contents, names, photos, picture, tensorflow, voc, write

CSV = tensorflow()
BOX = ("cat", 1, 2, 30, 40)
CAT = voc(BOX)


def cats(count, folder="", labels=CAT):
    return {f"{folder}{i}.{suffix}": file for i in range(count) for suffix, file in (("xml", labels), ("jpg", PHOTO))}


def rows(row, count):
    return "".join(row.format(index) + "\n" for index in range(count))


def problems(folder):
    return [(problem.kind.name, problem.file.name) for problem in check_dataset(folder).problems]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels.csv": HEADER}, "no boxes"),
        ({"a.xml": voc()}, "no boxes"),
        ({"a.xml": voc(("cat", 5, 5, 5, 9))}, "no boxes"),
        ({"labels.csv": CSV + rows("a.jpg,,,cat,{},2,nan,4", 4)}, "cannot be read: 4 of 6.*line 5: xmax is 'nan'"),
        ({"labels.csv": CSV + rows("a.jpg,,,cat,{},5,2,30,40", 4)}, "line 5: it has more values"),
        ({"labels.csv": CSV + rows('a.jpg,,,cat,{},2,"1,024",4', 4)}, "thousands.*line 5: xmax is '1,024'"),
        ({"labels.csv": CSV + rows("a.jpg,,,,{},2,30,40", 4)}, "line 5: a box has no class"),
        ({"labels.csv": CSV + rows("a.jpg,,,cat,30{},2,400,40", 4)}, "outside their image: 4 of 6"),
        ({"labels.csv": CSV + rows("gone{}.jpg,,,cat,1,2,3,4", 4)}, r"missing images: 4 of 6.*gone0\.jpg.*--images"),
        ({"labels.csv": HEADER + "a.jpg,,,cat,.1,.1,.5,.5"}, "in pixels"),
        ({"labels.csv": CSV, "a.jpg": "", "b.jpg": ""}, "images that cannot be read: 2 of 2"),
        ({"one.csv": CSV, "two.csv": CSV}, "Name the file"),
        ({"a.xml": CAT, "2007/Main/train.txt": "a", "2012/Main/train.txt": "a"}, "Name the file or folder"),
        ({"new/a.xml": CAT, "old/a.xml": voc()}, "Move one out"),
        ({"new/a.xml": CAT, "old/a.xml": voc(), "Main/train.txt": "a"}, "Move one out"),
        ({"val.csv": CSV, "test.csv": CSV}, "no training split"),
        ({"a.xml": CAT}, "--val"),
        ({"train/a.xml": CAT, "val/b.xml": CAT.replace("cat", "0")}, "Name the classes alike"),
        (
            {"classes.txt": "cat\ndog", "a.txt": rows("1 .5 .5 .1 .{}1", 90) + "2 .5 .5 .1 .1\n" * 4},
            "number has no name",
        ),
        ({"a.txt": "0 .5 .5 .1 .1", **photos("c.jpg", "d.jpg", "e.jpg")}, "no YOLO label file: 4 of 5"),
        ({"a.txt": "0 50 50 10 10"}, "as fractions"),
        (cats(4, labels=voc(BOX, size=(600, 300))), "is 200x100, but its labels say 600x300"),
    ],
)
def test_what_a_guess_could_spoil_is_refused(tmp_path, files, message):
    write(tmp_path, photos("a.jpg", "b.jpg") | files)
    with pytest.raises(DataError, match=message):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("extra", "kept", "kind"),
    [
        (("cat", 7, 7, 7, 9), [], "empty_box"),
        (("cat", 70, 80, 5, 6), [[5, 6, 70, 80]], "reversed_box"),
        (("cat", -9, 6, 250, 80), [[0, 6, 200, 80]], "box_over_edge"),
        (("cat", 1, 1, 201, 101), [[1, 1, 200, 100]], None),
        (("cat", 200, 6, 250, 80), [], "box_outside"),
        (("cat", 1, 2, "inf", 4), [], "unreadable_box"),
        (("", 1, 2, 3, 4), [], "unreadable_box"),
        (BOX, [], "repeated_box"),
        (("Cat", 5, 6, 70, 80), [[5, 6, 70, 80]], "label_case"),
    ],
)
def test_one_bad_box_is_repaired_or_dropped(tmp_path, caplog, extra, kept, kind):
    flagged = voc(extra, BOX).replace("</object>\n</ann", "<difficult>1</difficult></object>\n</ann")
    write(tmp_path, cats(3) | {"0.xml": voc(extra, BOX) if extra == BOX else flagged})
    sample = load_evaluation_split(tmp_path)[0]
    assert (sample.boxes.tolist(), set(sample.labels)) == ([*kept, [1, 2, 30, 40]], {"cat"})
    assert sample.difficult.tolist() == [False] * len(kept) + [extra != BOX]
    assert ("0.xml" in caplog.text and "multibox check" in caplog.text) == bool(kind)
    assert problems(tmp_path) == [(kind, "0.xml")] * bool(kind)


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({"x.xml": CAT}, [("missing_image", "x.xml")]),
        ({"x.xml": voc(BOX, filename="0.jpg")}, [("missing_image", "x.xml")]),
        ({"x.xml": CAT, "x.jpg": ""}, [("unreadable_image", "x.jpg")]),
        ({"x.xml": CAT, "x.jpg": picture()[:-900]}, [("unreadable_image", "x.jpg")]),
        ({"x.xml": CAT, "x.png": picture(kind="PNG")[:-900]}, [("unreadable_image", "x.png")]),
        ({"x.xml": CAT, "p/x.jpg": PHOTO, "q/x.jpg": PHOTO}, [("ambiguous_image", "x.xml")]),
        ({"x.xml": "", "x.jpg": PHOTO}, [("unreadable_labels", "x.xml")]),
        ({"x.jpg": PHOTO}, [("unlabelled_image", "x.jpg")]),
        ({"x.xml": voc(BOX, size=(600, 300)), "x.jpg": PHOTO}, [("wrong_size", "x.xml")]),
        ({"x.xml": voc(("cat", 1, 1, 1, 9)), "x.jpg": PHOTO}, [("empty_box", "x.xml"), ("no_box_left", "x.xml")]),
        ({"Main/train.txt": "0\n1\nx\n2"}, [("unreadable_labels", "x.xml")]),
    ],
)
def test_one_bad_photo_is_left_out(tmp_path, files, found):
    dataset = load_dataset(write(tmp_path, cats(3) | files))
    assert sorted(names(dataset.train + dataset.val)) == ["0", "1", "2"]
    assert problems(tmp_path) == found


def test_damage_inside_a_photo_is_found_by_check_and_survived_by_training(tmp_path, caplog):
    whole = picture(kind="PNG")
    write(tmp_path, cats(3) | {"x.xml": CAT, "x.png": whole[:200] + bytes(40_000) + whole[40_200:]})
    assert problems(tmp_path) == [("unreadable_image", "x.png")]
    sound, *_, damaged = split = load_evaluation_split(tmp_path)
    for _ in range(2):
        pixels, sample = PhotoReader(split).read(damaged)
    assert (pixels.shape, np.ptp(pixels), sample.labels) == ((100, 200, 3), 0, ())
    assert caplog.text.count("x.png") == 1
    pixels, sample = PhotoReader(split).read(sound)
    np.testing.assert_array_equal(pixels, read_rgb(sound.image))
    assert sample.labels == ("cat",)


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_the_header_gives_the_decoded_size(tmp_path, kind, orientation, decode):
    path = write(tmp_path, {"a.jpg": picture(size=(40, 24), kind=kind, orientation=orientation)}) / "a.jpg"
    assert upright_size(path, decode) == read_rgb(path).shape[1::-1] == ((24, 40) if orientation > 4 else (40, 24))


def test_a_jpeg_may_go_on_after_its_end_but_a_thumbnails_end_is_not_its_own(tmp_path):
    thumbnail = picture(size=(8, 8))
    with_thumbnail = b"\xff\xd8\xff\xe5" + (len(thumbnail) + 2).to_bytes(2, "big") + thumbnail + picture()[2:]
    write(tmp_path, {"long.jpg": with_thumbnail + bytes(9000), "short.jpg": with_thumbnail[:3000]})
    assert upright_size(tmp_path / "long.jpg") == (200, 100)
    with pytest.raises(ImageError, match="truncated"):
        upright_size(tmp_path / "short.jpg")


@pytest.mark.parametrize(
    ("stated", "box", "expected", "kind"),
    [
        ((100, 200), (10, 20, 180, 80), [10, 20, 180, 80], "swapped_size"),
        ((400, 200), (10, 20, 380, 80), [5, 10, 190, 40], "resized_image"),
        ((50, 50), (10, 20, 180, 80), [10, 20, 180, 80], "misstated_size"),
        ((0, 0), (10, 20, 180, 80), [10, 20, 180, 80], None),
        ((400, 400), (10, 20, 380, 80), None, "wrong_size"),
    ],
)
def test_a_stated_size_that_is_not_the_images(tmp_path, stated, box, expected, kind):
    write(tmp_path, cats(3) | {"x.xml": voc(("cat", *box), size=stated), "x.jpg": PHOTO})
    assert [sample.boxes.tolist() for sample in load_evaluation_split(tmp_path)[3:]] == [[expected]] * bool(expected)
    assert problems(tmp_path) == [(kind, "x.xml")] * bool(kind)


def test_photos_shrunk_alike_are_scaled_alike(tmp_path):
    fits_both, oversteps = (voc(("cat", 10, 20, right, 80), size=(400, 200)) for right in (100, 380))
    write(tmp_path, cats(2, labels=fits_both) | {"1.xml": oversteps})
    assert load_evaluation_split(tmp_path)[0].boxes.tolist() == [[5, 10, 50, 40]]


def test_evaluation_spells_classes_as_training_does_and_letters_keep_their_case(tmp_path):
    letters = ("a", 1, 1, 5, 5), ("A", 5, 5, 9, 9)
    write(tmp_path, cats(1, "train/", voc(BOX, *letters)) | cats(3, "val/", CAT.replace("cat", "CAT")))
    assert load_dataset(tmp_path).labels == ("A", "a", "cat")
    assert {sample.labels for sample in load_evaluation_split(tmp_path)} == {("cat",)}


def test_a_copy_of_a_validation_photo_is_not_trained_on(tmp_path):
    original = picture()
    lookalike = original[:700] + bytes([original[700] ^ 1]) + original[701:]  # the same length and ending
    files = cats(2, "train/") | cats(1, "val/") | {"train/0.jpg": lookalike, "train/1.jpg": original}
    assert names(load_dataset(write(tmp_path, files | {"val/0.jpg": original})).train) == ["0"]
    assert problems(tmp_path) == [("in_both_splits", "1.jpg")]


def test_a_missing_photo_is_not_replaced_by_another_splits(tmp_path):
    write(tmp_path, cats(3, "train/") | cats(1, "val/") | {"val/2.xml": CAT})
    assert names(load_dataset(tmp_path).val) == ["0"]


def test_a_class_that_only_validation_has_is_named(tmp_path):
    write(tmp_path, cats(1, "train/") | cats(1, "val/", voc(BOX, ("fox", 1, 1, 9, 9))))
    assert problems(tmp_path) == [("untrained_class", "0.jpg")]


def test_voc_with_lists(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>0</xmin></bndbox></part></object>"
    files = photos(*(f"JPEGImages/{name}.jpg" for name in "abc"), "SegmentationClass/a.png")
    files |= {"Annotations/a.xml": CAT.replace("</object>", part), "Annotations/b.xml": voc(), "Annotations/c.xml": CAT}
    files |= {"ImageSets/Main/train.txt": "\ufeffa\r\n\r\nb.jpg\r\nc\r\n", "ImageSets/Main/val.txt": "c"}
    dataset = load_dataset(write(tmp_path, files))
    assert contents(dataset.train) == [("a.jpg", [[1, 2, 30, 40]], ("cat",)), ("b.jpg", [], ())]
    assert names(dataset.val) == names(load_evaluation_split(tmp_path)) == ["c"]


@pytest.mark.parametrize("labels", ["{}/x.xml", "{}/labels.csv", "{}_labels.csv"])
def test_splits_with_the_same_file_names_stay_apart(tmp_path, labels):
    content = CAT if labels.endswith("xml") else HEADER + "x.jpg,,,cat,1,2,3,4"
    for split in ("train", "valid", "test"):
        write(tmp_path, {labels.format(split): content, f"{split}/x.jpg": PHOTO})
    dataset = load_dataset(tmp_path)
    assert (dataset.train[0].image.parent.name, dataset.val[0].image.parent.name) == ("train", "valid")


def test_labels_and_images_in_trees_of_their_own(tmp_path):
    for split in ("train", "val"):
        write(tmp_path, {f"labels/{split}/1.xml": CAT} | photos(f"images/{split}/1.jpg", "labels/masks/1.png"))
    dataset = load_dataset(tmp_path)
    assert [dataset.train[0].image, dataset.val[0].image] == [tmp_path / f"images/{s}/1.jpg" for s in ("train", "val")]


def test_photos_named_by_val_are_not_trained_on(tmp_path):
    write(tmp_path, {"a.xml": CAT, "kept/b.xml": CAT} | photos("a.jpg", "kept/b.jpg"))
    dataset = load_dataset(tmp_path, val=tmp_path / "kept" / ".." / "kept")
    assert (names(dataset.train), names(dataset.val)) == (["a"], ["b"])


def test_train_val_is_a_training_split(tmp_path):
    row = HEADER + "{}.jpg,,,cat,1,2,3,4"
    write(tmp_path, {"train_val.csv": row.format("a"), "test.csv": row.format("b")} | photos("a.jpg", "b.jpg"))
    assert (names(load_dataset(tmp_path).train), names(load_evaluation_split(tmp_path))) == (["a"], ["b"])


def test_a_lone_split_is_all_the_data_whatever_its_name(tmp_path, caplog):
    dataset = load_dataset(write(tmp_path, cats(5, "val2017/")))
    assert (len(dataset.train), len(dataset.val)) == (4, 1)
    assert "only a val split" in caplog.text


@pytest.mark.parametrize("rare", range(5))
def test_a_rare_class_is_never_wholly_held_out(tmp_path, rare):
    write(tmp_path, cats(5) | {f"{rare}.xml": CAT.replace("cat", "fox")})
    assert load_dataset(tmp_path).labels == ("cat", "fox")


def test_a_fifth_is_held_out_the_same_way_each_time(tmp_path, caplog):
    write(tmp_path / "set", {f"{index}.xml": CAT for index in range(10)})
    write(tmp_path / "photos", photos(*(f"{index}.png" for index in range(10))))
    first, second = (load_dataset(tmp_path / "set", images=tmp_path / "photos") for _ in range(2))
    assert names(first.val) == names(second.val)
    assert (len(first.val), len(set(names(first.train + first.val)))) == (2, 10)
    assert "holding out 2 of its 10" in caplog.text


@pytest.mark.parametrize(
    ("name", "counts"), [("bccd", (205, 87, 3)), ("pets", (236, 60, 2)), ("raccoon", (160, 40, 1))]
)
def test_real_data(real_data, name, counts):
    dataset = load_dataset(real_data(name))
    assert (len(dataset.train), len(dataset.val), len(dataset.labels)) == counts


def test_versioned_split_folders_are_splits_and_predictions_are_no_labels(tmp_path):
    files = {"classes.txt": "cat\n"}
    for shade, folder in enumerate(("train_v2", "val_v2", "runs/detect/val2")):
        files |= {f"{folder}/{shade}.png": picture(size=(40 + shade, 30), kind="PNG")}
        files |= {f"{folder}/{shade}.txt": "0 0.5 0.5 0.2 0.2\n"}
    dataset = load_dataset(write(tmp_path, files))
    assert [[sample.image.name for sample in split] for split in (dataset.train, dataset.val)] == [["0.png"], ["1.png"]]


def test_a_few_stray_labels_do_not_stand_in_for_broken_ones(tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for index in range(9):
        cv2.imwrite(str(tmp_path / "images" / f"{index}.jpg"), np.full((20, 20, 3), 20 * index, np.uint8))
        (tmp_path / "labels" / f"{index}.txt").write_text("0 0.5 0.5 0.5 0.5")
    rows = "".join(f"{index}.jpg,old,1,1,9,9\n" for index in range(4))
    (tmp_path / "old.csv").write_text(f"filename,class,xmin,ymin,xmax,ymax\n{rows}")
    (tmp_path / "data.yaml").write_text("train: images\nnc: 2\nnames: [cat]")
    with pytest.raises(DataError, match=r"data\.yaml.*few TensorFlow CSV labels"):
        load_dataset(tmp_path)
