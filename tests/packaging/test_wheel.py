"""The wheel, with only the cpu extra, in a bare environment outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from multibox import Detector

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_kernels_and_the_type_markers(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    for root in ("runtime", "train", "export", "tools"):
        files = [path for pattern in ("*.cu", "py.typed") for path in (ROOT / root).rglob(pattern)]
        assert {path.relative_to(ROOT / root).as_posix() for path in files} <= names


def test_the_sdist_takes_nothing_that_lies_in_the_checkout(tmp_path):
    wanted = {"pyproject.toml", "README.md", "LICENSE", "runtime", "train", "export", "tools"}
    for name in wanted:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    (tmp_path / "photo.jpg").write_text("private")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "sdist"], cwd=tmp_path, check=True)
    with tarfile.open(next(tmp_path.glob("dist/*.tar.gz"))) as sdist:
        assert {name.split("/")[1] for name in sdist.getnames()} == wanted | {"PKG-INFO"}


def test_a_bare_install_detects_without_torch(wheel, fast, scenes, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments):
        command = [programs / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)

    installed = run("python", "-m", "pip", "install", "--no-compile", f"{wheel}[cpu]")
    assert installed.returncode == 0, installed.stderr
    assert "No module named 'torch'" in run("python", "-c", "import torch").stderr

    photo = scenes / "val" / "val-000.jpg"
    expected = Detector(fast.onnx, score=0.1, device="cpu")(photo).labels
    printed = json.loads(run("multibox", "detect", fast.onnx, photo, "--score", "0.1", "--json").stdout)
    assert [found["label"] for found in printed["detections"]] == expected != []
    program = "import sys, multibox; print(multibox.Detector(sys.argv[1], score=0.1)(sys.argv[2]).labels)"
    assert run("python", "-c", program, fast.onnx, photo).stdout == f"{expected}\n"
    assert run("multibox", "inspect", fast.checkpoint).returncode == 0

    # There is no checkout here, so a message must name the libraries themselves.
    assert '"torch>=' in run("export-ssd", fast.checkpoint, "-o", "model.onnx").stderr
    refusal = run("multibox", "build", fast.onnx, "-o", "model.engine", "--arch", "sm75").stderr
    assert re.search(r'Install it: pip install "tensorrt-rtx>=[\d.]+" \(the rtx extra\)$', refusal)
