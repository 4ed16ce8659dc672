"""Labels in any script reach the picture."""

import numpy as np
import pytest

from multibox import Detections, draw, lettering
from multibox.lettering import EM_PIXELS, Lettering
from support.fonts import only_font


@pytest.fixture(autouse=True)
def _font(tmp_path, monkeypatch):
    with only_font(tmp_path, "猫", monkeypatch):
        yield


def drawn(label, score=0.9, size=(60, 400)):
    found = Detections(np.float32([[5, 30, 50, 50]]), np.float32([score]), np.array([0]), (label,))
    return draw(np.full((*size, 3), 255, np.uint8), found)


def test_a_letter_is_drawn_in_the_font_that_has_it(caplog):
    picture = np.full((60, 200, 3), 255, np.uint8)
    Lettering(1).tag(picture, "猫猫", 10, 50, (0, 200, 0))
    rows, columns = np.nonzero(~picture.any(axis=2))
    assert (len(rows), columns.min(), np.ptp(rows) + 1) == (2 * EM_PIXELS**2, 12, EM_PIXELS)
    assert not caplog.messages


def test_a_letter_that_no_font_has_is_drawn_as_its_code_and_said_once(caplog):
    np.testing.assert_array_equal(drawn("狗")[:, :40], drawn("\\u72d7")[:, :40])
    labels = ["狗", "鸟", "?", "猫", "猫狗", "狗猫", "é", "è", "a\nb", "a\0b", "\udcfe", "\udcff", '=1,"$[b]']
    assert len({drawn(label).tobytes() for label in labels}) == len(labels)
    assert len(caplog.messages) == 1


@pytest.mark.parametrize("size", [(1, 1), (5, 400), (60, 9)])
def test_a_tag_may_be_larger_than_the_picture(size):
    assert drawn("猫" * 10**5, size=size).min() < 255


def test_a_video_renders_a_label_once_whatever_its_scores(monkeypatch):
    first = drawn("猫", 0.9)
    monkeypatch.setattr(lettering, "_font_run", None)
    assert (drawn("猫", 0.5) != first).any()
