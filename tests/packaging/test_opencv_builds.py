"""Living with the OpenCV that a user already has."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from multibox import Detector, draw
from multibox_tools import diagnosis
from support.models import ScriptedBackend, make_spec

HEADLESS = "opencv-python-headless"


@pytest.mark.parametrize(
    ("wheels", "second_build", "works", "said"),
    [
        ([HEADLESS], False, True, f"from {HEADLESS}"),
        ([], True, True, "site-packages"),
        ([HEADLESS, "opencv-python"], False, False, f'{HEADLESS}, then: pip install --no-deps "opencv-python==4.12"'),
        ([HEADLESS], True, False, f"cv2.py. To use that one: pip uninstall -y {HEADLESS},"),
    ],
)
def test_doctor_finds_a_wheel_that_spoils_another_build(cli, tmp_path, monkeypatch, wheels, second_build, works, said):
    site = tmp_path / "site-packages"
    files = [site / "cv2" / "__init__.py", *[tmp_path / "system" / "cv2.py"] * second_build]
    for path in files + [site / f"{name.replace('-', '_')}-4.12.dist-info" / "METADATA" for name in wheels]:
        path.parent.mkdir(parents=True)
        path.write_text("Version: 4.12\n")
    monkeypatch.setattr(cv2, "__file__", str(files[0]))
    monkeypatch.setattr(diagnosis, "sys", SimpleNamespace(path=[str(site), str(tmp_path / "system")]))
    (found,) = [one for one in json.loads(cli("doctor", "--json").stdout)["findings"] if one["part"] == "OpenCV"]
    assert found["works"] == works
    assert said in found["detail"]


def test_detection_needs_nothing_that_ubuntu_2204s_opencv_lacks(tmp_path, monkeypatch):
    Image.new("RGB", (1200, 900), "red").save(photo := tmp_path / "large.jpg")
    spec = make_spec()
    detector = Detector(ScriptedBackend(spec, scores=np.ones((spec.prior_count, 3), np.float32)))
    expected = draw(photo, detector(photo))
    for owner, name in ((cv2, "IMREAD_COLOR_RGB"), (cv2, "FontFace"), (cv2.dnn, "NMSBoxesBatched")):
        monkeypatch.delattr(owner, name, raising=False)
    np.testing.assert_array_equal(draw(photo, detector(photo)), expected)
