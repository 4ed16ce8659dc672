import json
import subprocess
import sys
from pathlib import Path

import pytest

from multibox.images import read_rgb
from multibox_tools.data_sheet import choose_tiles
from multibox_train.data.report import check_dataset
from support.label_files import FORMATS, PHOTO, coco, photos, picture, tensorflow, voc, write

CAT = ("cat", 10, 10, 60, 60)


@pytest.fixture
def data(tmp_path):
    labels = {
        "train/a.xml": voc(CAT, ("dog", 5, 5, 90, 90), ("dog", 5, 5, 5, 9)),
        "train/b.xml": voc(),
        "train/gone.xml": voc(CAT),
        "val/c.xml": voc(CAT),
        "test/d.xml": voc(CAT).replace("</name>", "</name><difficult>1</difficult>"),
    }
    return write(tmp_path / "data", labels | photos("train/a.jpg", "train/b.jpg", "val/c.jpg", "test/d.jpg"))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_json_counts_every_split_and_the_data_is_untouched(cli, data):
    before = snapshot(data)
    result = cli("check", data, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["images"], report["boxes"], report["labels"]) == (0, 4, 4, ["cat", "dog"])
    assert report["splits"]["train"]["per_class"] == {"cat": 1, "dog": 1}
    assert (report["splits"]["train"]["background"], report["splits"]["test"]["difficult"]) == (1, 1)
    found = [(problem["kind"], Path(problem["file"]).name) for problem in report["problems"]]
    assert found == [("missing_image", "gone.xml"), ("empty_box", "a.xml")]
    assert read_rgb(Path(report["sheet"])).std() > 10
    assert snapshot(data) == before


def test_text_has_counts_problems_and_the_sheet(cli, data, tmp_path):
    output = cli("check", data, "--out", tmp_path / "sheet.png").stdout
    assert ["cat", "1", "1", "1", "3"] in [line.split() for line in output.splitlines()]
    assert f"{Path('train/a.xml')}: dog at 5, 5, 5, 9 in a.jpg" in output
    assert f"Contact sheet: {tmp_path / 'sheet.png'}" in output
    assert (tmp_path / "sheet.png").exists()


def test_the_sheet_never_replaces_a_photo(cli, data):
    before = snapshot(data)
    result = cli("check", data, "--out", data / "val" / ".." / "train/b.jpg")
    assert (result.exit_code, snapshot(data)) == (1, before)
    assert "one of the data set's images" in result.stderr


@pytest.mark.parametrize("name", FORMATS)
def test_labels_with_no_images_are_counted_but_fail(cli, tmp_path, name):
    result = cli("check", write(tmp_path, FORMATS[name]), "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["images"], report["boxes"], report["sheet"]) == (1, 2, 2, None)
    assert "--images" in result.stderr


def test_labels_only_opens_no_image(cli, data):
    write(data, {"train/a.jpg": ""})
    for options, opened in (([], True), (["--labels-only"], False)):
        assert ("unreadable_image" in cli("check", data, "--json", *options).stdout) == opened


def test_the_advised_size_serves(cli, tmp_path):
    # 10 pixels of 800x400 are 5.7 at 320x320. They reach 8 at 640x320.
    files = {f"{i}.xml": voc(("dot", 0, 0, 10, 10), ("cat", 0, 0, 99, 99)) for i in range(3)}
    write(tmp_path, files | {f"{i}.jpg": picture(i, (800, 400)) for i in range(3)})
    assert "3 (50.0%). --size 640x320 would serve" in cli("check", tmp_path).stdout
    assert "0 (0.0%). This size serves" in cli("check", tmp_path, "--size", "640x320").stdout


def test_the_sheet_shows_problems_first_and_rare_classes(tmp_path):
    files = {f"{i}.{suffix}": file for i in range(60) for suffix, file in (("xml", voc(CAT)), ("jpg", PHOTO))}
    files |= {"7.xml": voc(("cat", 60, 60, 10, 10)), "8.xml": voc(("fox", 1, 1, 9, 9))}
    captions = [tile.caption for tile in choose_tiles(check_dataset(write(tmp_path, files)))]
    assert (captions[:2], len(captions)) == (["7.jpg: reversed box", "8.jpg"], 16)


def test_check_needs_no_torch(data):
    program = "import sys; sys.modules['torch'] = None; from multibox_tools.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "check", data, "--json"], capture_output=True, check=True)
    assert json.loads(result.stdout)["boxes"] == 4


def test_the_sheet_never_becomes_a_yolo_background_photo(cli, tmp_path):
    write(tmp_path, {"a.jpg": PHOTO, "a.txt": "0 0.5 0.5 0.2 0.2"})
    assert "another folder" in cli("check", tmp_path, "--out", tmp_path / "sheet.jpg").stderr
    assert not (tmp_path / "sheet.jpg").exists()


@pytest.mark.parametrize("name", ["coco", "voc", "tensorflow"])
def test_odd_labels_and_paths_stay_text(cli, tmp_path, name):
    label, photo = '=猫, "$5" [b]', "фото 猫 (1)"
    files = {
        "coco": {"标签.json": json.dumps(coco(f"{photo}.jpg")).replace('"cat"', json.dumps(label))},
        "voc": {f"{photo}.xml": voc((label, 1, 2, 30, 40))},
        "tensorflow": {"标签.csv": tensorflow(f"{photo}.jpg").replace("cat", '"=猫, ""$5"" [b]"')},
    }[name]
    data, sheet = write(tmp_path / "我的 [data]", files | photos(f"{photo}.jpg", "b.jpg")), tmp_path / "лист 1.png"
    report = json.loads(cli("check", data, "--json", "--out", sheet).stdout)
    assert (report["labels"][0], report["sheet"], sheet.exists()) == (label, str(sheet), True)
    assert label in cli("check", data).stdout
