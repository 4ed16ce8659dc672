import json
import subprocess
import sys

import numpy as np
import pytest

from multibox.images import write_image
from support.models import ScriptedBackend, make_spec


@pytest.fixture
def data(tmp_path):
    """Two objects. The first is where a 64x48 model with one cell has its second prior."""
    write_image(tmp_path / "data" / "a.png", np.zeros((48, 64, 3), np.uint8))
    rows = "filename,class,xmin,ymin,xmax,ymax", "a.png,cat,22,18,42,30", "a.png,cat,1,1,9,9"
    (tmp_path / "data" / "labels.csv").write_text("\n".join(rows))
    return tmp_path / "data" / "labels.csv"


@pytest.fixture
def backend(monkeypatch):
    scripted = ScriptedBackend(make_spec(side=1, labels=("cat",)))
    monkeypatch.setattr("multibox_export.loading.open_model", lambda *_, **__: scripted)
    return scripted


def test_eval_gives_every_figure_as_text_and_as_json(cli, data, backend, tmp_path):
    backend.scores[1] = 0.8
    lines = cli("eval", "model.onnx", data).stdout.splitlines()
    assert lines[-3].split() == ["(all)", "2", "0.505", "0.505", "0.545", "0.500"]
    assert lines[-2:] == [
        "AP by object size: small 0.505, medium -, large -",
        "Best F1 0.667 at --score 0.4 (the model's is 0.5): precision 1.000, recall 0.500",
    ]
    figures = json.loads(cli("eval", "model.onnx", data, "--json", "--out", tmp_path / "report").stdout)
    aps = {"ap": 51 / 101, "ap50": 51 / 101, "voc_ap_11_point": 6 / 11, "voc_ap_all_point": 0.5}
    assert figures.pop("per_class") == {"cat": pytest.approx(aps | {"boxes": 2})}
    sizes = {"ap_small": 51 / 101, "ap_medium": None, "ap_large": None}
    best = {"best_score": 0.4, "best_f1": 2 / 3, "best_precision": 1, "best_recall": 0.5}
    assert figures == pytest.approx(aps | sizes | best | {"ap75": 51 / 101, "images": 1})
    assert (tmp_path / "report" / "precision-recall.png").exists()


def test_eval_says_when_no_threshold_is_useful(cli, data, backend):
    assert "No score threshold is useful" in cli("eval", "model.onnx", data).stdout


def test_eval_needs_neither_matplotlib_nor_torch(fast, data):
    script = "import sys; sys.modules.update(matplotlib=None, torch=None); from multibox_tools.cli import main; main()"
    command = [sys.executable, "-c", script, "eval", fast.onnx, data, "--device", "cpu", "--json"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["images"] == 1
