import csv
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from multibox import DataError, MissingExtraError, OutputError
from multibox.drawing import class_colour
from multibox.images import write_image
from multibox_train.data.own_files import REPORT_FILES
from multibox_train.evaluation import evaluate_fully
from multibox_train.metrics.coco import CocoScorer
from multibox_train.metrics.tables import Tables
from multibox_train.reports.evaluation import write_report
from multibox_train.reports.run import write_curves, write_predictions
from multibox_train.reports.sheet import LINE_HEIGHT, MARGIN, PHOTO_WIDTH, RED, WHITE, Tile, contact_sheet
from support.fonts import only_font
from support.models import ScriptedBackend, make_spec
from support.scoring import cell, detected, labelled

BLUE = (200, 40, 10)


@pytest.fixture
def photo(tmp_path):
    """Plain blue, and four times the size that it has on a sheet."""
    path = tmp_path / "photos" / "blue.png"
    write_image(path, np.full((800, 4 * PHOTO_WIDTH, 3), BLUE, np.uint8))
    return path


@pytest.fixture
def figures(monkeypatch):
    """The figures that were saved."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (saved.append(self), save(self, *a, **k)))
    return saved


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def colours(sheet, x):
    """Those down one column of the first tile, between the heights that the tests' boxes span."""
    return set(map(tuple, sheet[LINE_HEIGHT + 110 : LINE_HEIGHT + 140, MARGIN + x].tolist()))


def report(folder, truth, found):
    write_report(folder, truth, found, CocoScorer(Tables.of(truth, found)), score=0.5)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_a_sheet_tells_its_kinds_of_box_apart(photo):
    truth = labelled(("a", (200, 400, 400, 600)), ("a", (800, 400, 1000, 600), "crowd"))
    tile = Tile(photo, "caption", truth, detected(("a", (1200, 400, 1400, 600), 0.9)))
    sheet = contact_sheet([tile])
    assert (colours(sheet, 50), colours(sheet, 200)) == ({WHITE}, {WHITE, (0, 0, 0)})
    assert colours(sheet, PHOTO_WIDTH + 300) == {tuple(map(round, class_colour(0)))}
    assert colours(sheet, 300) == colours(sheet, PHOTO_WIDTH + 50) == colours(sheet, 46) == {BLUE}
    marked = contact_sheet([replace(tile, missed=np.array([True, False]), false=np.array([True]))])
    assert colours(marked, 46) == colours(marked, PHOTO_WIDTH + 296) == {RED}


def test_a_sheet_survives_what_check_finds(photo, tmp_path):
    wild = labelled(("猫" * 99, (-1e9, 400, 1e9, 600), "difficult"), ("a", (900, 700, 800, 650), "crowd"))
    sheet = contact_sheet([Tile(photo, "long \udcff " * 99, wild), Tile(tmp_path / "gone.jpg", "")])
    assert colours(sheet, 0) == colours(sheet, PHOTO_WIDTH - 1) == {WHITE, (0, 0, 0)}


@pytest.mark.filterwarnings("error")
def test_curves_show_ap_where_it_was_measured_and_each_loss_term(tmp_path, figures):
    history = [{"epoch": n, "seconds": n, "loss": 3 / n, "loss_box": 1 / n, "loss_objectness": 2 / n} for n in (1, 2)]
    write_curves(history[:1], tmp_path / "curves.png")
    history[1] |= {"ap": 0.25, "ap50": 0.5}
    write_curves(history, tmp_path / "curves.png")
    assert {axes.get_title(): [line.get_xydata().tolist() for line in axes.lines] for axes in figures[1].axes} == {
        "Validation AP": [[[2, 0.25]], [[2, 0.5]]],
        "Loss": [[[1, 3], [2, 1.5]]],
        "Box loss": [[[1, 1], [2, 0.5]]],
        "Objectness loss": [[[1, 2], [2, 1]]],
    }
    assert [path.name for path in tmp_path.iterdir()] == ["curves.png"]


@pytest.mark.parametrize(("score", "drawn"), [(0.6, True), (0.4, False)])
def test_predictions_are_spread_over_the_split_at_the_default_threshold(tmp_path, score, drawn):
    split = [labelled(image=tmp_path / f"{index}.png") for index in range(24)]
    for index, sample in enumerate(split):
        write_image(sample.image, np.full((48, 64, 3), index, np.uint8))
    backend = ScriptedBackend(make_spec())
    backend.scores[150, 0] = score
    write_predictions(backend, split, tmp_path / "sheet.png")
    assert [image[0, 0, 0] for image in backend.seen] == list(range(0, 24, 2))
    assert (cv2.imread(str(tmp_path / "sheet.png")) == np.round(class_colour(0))).all(axis=2).any() == drawn
    assert not backend.closed


def test_the_worst_images_come_first(photo, tmp_path):
    truth = [labelled(("a", cell(0)), ("a", cell(1), "crowd"), image=photo.with_stem(name)) for name in "xyz"]
    hit, false = ("a", cell(0), 0.9), ("a", cell(5), 0.8)
    report(tmp_path, truth, [detected(("a", cell(0), 0.3)), detected(hit), detected(hit, false, false)])
    assert read_csv(tmp_path / "worst-images.csv") == [
        ["image", "boxes", "missed", "false"],
        [str(truth[2].image), "1", "0", "2"],
        [str(truth[0].image), "1", "1", "0"],
    ]


@pytest.mark.filterwarnings("error")
def test_labels_stay_text(photo, tmp_path, figures):
    labels = ["$\\bad{$", '=1+1,"two"', "_hidden", "猫"]
    objects = [(label, cell(index)) for index, label in enumerate(labels)]
    report(tmp_path, [labelled(*objects, image=photo)], [detected(*((*one, 0.9) for one in objects[1:]))])
    for figure in figures:
        assert all(any(label in text for text in texts(figure)) for label in labels[:3])
    header, *rows = read_csv(tmp_path / "confusion-matrix.csv")
    assert header[1:] == [row[0] for row in rows] == ["$\\bad{$", "'" + labels[1], "_hidden", "猫", "(background)"]
    assert [row[1:] for row in rows[:2]] == [list("00001"), list("01000")]


@pytest.mark.filterwarnings("error")
def test_charts_use_any_font_with_a_letter_and_keep_names_apart(photo, tmp_path, figures, monkeypatch):
    with only_font(tmp_path, "猫", monkeypatch):
        objects = [(label, cell(n)) for n, label in enumerate(["кот", "猫", "狗", *(f"{n:-^41}" for n in "ab")])]
        report(tmp_path, [labelled(*objects, image=photo)], [detected()])
    long = "-" * 14 + "\N{HORIZONTAL ELLIPSIS}" + "-" * 13
    assert {"кот", "猫", "\\u72d7", f"{long} #0", f"{long} #1"} <= set(texts(figures[1]))


def test_charts_of_very_many_classes_keep_the_worst(photo, tmp_path, figures, monkeypatch):
    monkeypatch.setattr("multibox_train.reports.confusion.MAX_DRAWN_CLASSES", 3)
    objects = [(f"class {index:02}", cell(index)) for index in range(14)]
    report(tmp_path, [labelled(*objects, image=photo)], [detected(*((*one, 0.9) for one in objects[:-1]))])
    curves, confusion = map(texts, figures)
    assert {"1.000  class 00", "4 more", "0.000  class 13"} <= set(curves)
    assert {text for text in confusion if text.startswith("class")} == {"class 00", "class 01", "class 13"}
    assert len(read_csv(tmp_path / "confusion-matrix.csv")) == 16


def test_a_report_that_cannot_be_made_is_refused_before_any_detection(photo, tmp_path, monkeypatch):
    backend, split = ScriptedBackend(make_spec()), [labelled(("class 0", cell(0)), image=photo)]
    labels = tmp_path / "worst-images.csv"
    labels.write_text("precious")
    for out, message in ((photo, "Cannot write"), (photo.parent, "holds the photos"), (tmp_path, "replace the input")):
        with pytest.raises(OutputError, match=message):
            evaluate_fully(backend, split, out, inputs=[labels])
    with pytest.raises(DataError, match="no box to find"):
        evaluate_fully(backend, [labelled(("class 0", cell(0), "difficult"), image=photo)])
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(MissingExtraError, match=r"\[plots\]"):
        evaluate_fully(backend, split, tmp_path / "report")
    assert not backend.seen


def test_a_second_report_replaces_the_first(photo, tmp_path):
    backend, split = ScriptedBackend(make_spec()), [labelled(("class 0", cell(0)), image=photo)]
    for copies in (1, 2):
        evaluate_fully(backend, split * copies, tmp_path / "report")
    assert sorted(path.name for path in (tmp_path / "report").iterdir()) == sorted(REPORT_FILES)
    assert read_csv(tmp_path / "report" / "confusion-matrix.csv")[1] == ["class 0", "0", "0", "0", "2"]
