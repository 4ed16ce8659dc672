"""Living with the OpenCV that a user already has."""

import json
import subprocess
import sys
from types import SimpleNamespace

import cv2
import pytest
from PIL import Image

from multibox_tools import diagnosis
from support.tiny_onnx import tiny_onnx

HEADLESS = "opencv-python-headless"
ON_OLD_OPENCV = """
import cv2
for owner, name in (cv2, "IMREAD_COLOR_RGB"), (cv2, "FontFace"), (cv2.dnn, "NMSBoxesBatched"):
    vars(owner).pop(name, None)
from multibox_tools.cli import main
main()
"""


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


@pytest.mark.parametrize("content", ["", "raise ImportError('numpy.core.multiarray failed to import')"])
def test_a_broken_opencv_gets_one_line(tmp_path, content):
    (tmp_path / "cv2.py").write_text(content)
    failed = subprocess.run([sys.executable, "-m", "multibox_tools", "doctor"], cwd=tmp_path, capture_output=True)
    assert (failed.returncode, failed.stderr.count(b"\n")) == (1, 1)
    assert b"OpenCV does not load" in failed.stderr


def test_detect_needs_nothing_that_ubuntu_2204s_opencv_lacks(cli, tmp_path):
    Image.new("RGB", (1200, 900), "red").save(photo := tmp_path / "large.jpg")
    arguments = "detect", tiny_onnx(tmp_path / "model.onnx"), photo, "--score", "0", "--json", "--out"
    expected = cli(*arguments, tmp_path / "new.png").stdout
    assert json.loads(expected)["detections"]
    assert (
        subprocess.check_output([sys.executable, "-c", ON_OLD_OPENCV, *arguments, tmp_path / "old.png"], text=True)
        == expected
    )
    assert (tmp_path / "old.png").read_bytes() == (tmp_path / "new.png").read_bytes()
