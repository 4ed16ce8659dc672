"""The command that a message gives for a missing extra is safe to run."""

import sys

import numpy as np
import pytest

from multibox import MissingExtraError, extras
from multibox.extras import install_command, require


@pytest.mark.parametrize(("extra", "other"), [("gpu", "onnxruntime"), ("cpu", "onnxruntime_gpu")])
def test_one_onnx_runtime_is_never_put_over_the_other(tmp_path, monkeypatch, extra, other):
    monkeypatch.setattr(sys, "path", [*(entry for entry in sys.path if "site-packages" not in entry), str(tmp_path)])
    assert install_command(extra).startswith("pip install")
    (record := tmp_path / "more" / f"{other}-1.21.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Version: 1.21\n")
    sys.path.append(str(record.parent))
    assert install_command(extra).startswith("pip uninstall -y onnxruntime onnxruntime-gpu, then: pip install")


def test_the_folder_that_an_uninstall_left_is_no_library(tmp_path, monkeypatch):
    (tmp_path / "left_behind").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingExtraError, match="only its folder"):
        require("left_behind", "cpu")


@pytest.mark.parametrize(("version", "pinned"), [("1.26.4", True), ("2.0.0", False)])
def test_numpy_1_stays(monkeypatch, version, pinned):
    monkeypatch.setattr(np, "__version__", version)
    assert ('"numpy<2"' in install_command("plots")) == pinned


def test_nvidias_libraries_are_not_advised_on_a_jetson_or_a_mac(tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "JETSON_MARK", tmp_path)
    assert "docs/install.md" in install_command("gpu")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "needs Linux or Windows" in install_command("rtx")
