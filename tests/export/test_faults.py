"""A kill or a full disk while a command writes."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from multibox import OutputError
from multibox.backends.tensorrt.engine_file import read_engine
from multibox.model_files import read_onnx_spec
from multibox.outputs import replacing, write_atomically
from multibox_export.engines import build_engine_file
from multibox_export.lowering import Graph
from multibox_export.onnx_export import write_graphs
from multibox_export.targets.exporting import export_target
from multibox_tools import optimization
from multibox_tools.optimization_report import Row
from multibox_train.ap_change import ApChange
from multibox_train.checkpoints import load_checkpoint
from multibox_train.training import train
from support.formats import FOLDER, run_data, unpacked

TINY, OTHER = FOLDER / "v1" / "tiny.onnx", FOLDER / "v2" / "tiny.onnx"
GRAPH = Graph(OTHER.read_bytes(), read_onnx_spec(OTHER).in_precision("int8"))
KILLED = """
import os, signal, sys
from pathlib import Path
from multibox.outputs import write_atomically
os.fsync = (lambda _: signal.raise_signal(signal.SIGKILL)) if sys.argv[2] == "kill" else os.fsync
write_atomically(Path(sys.argv[1]), b"new")
"""


def contents(folder, hidden=True):
    files = (path for path in folder.rglob("*") if path.is_file() and (hidden or path.name[0] != "."))
    return {path.relative_to(folder): path.read_bytes() for path in files}


@contextmanager
def before_each(owner, name, action):
    real = getattr(owner, name)
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(owner, name, lambda *arguments: (action(), real(*arguments))[1])
        yield


@pytest.fixture(params=["build", "int8", "target", "optimize"])
def command(request, tmp_path, monkeypatch):
    """Writes several files into `tmp_path / "out"`, over earlier ones."""
    (out := tmp_path / "out").mkdir()
    for name in ("a.onnx", "a.tensorrt.onnx", "a.search.csv", "a.search.png", "a.64x48.safetensors"):
        (out / name).write_text("earlier")
    if request.param == "build":
        request.getfixturevalue("standin")
        build_engine_file(OTHER, out / "a.engine")
        return lambda: build_engine_file(TINY, out / "a.engine")
    if request.param == "int8":
        return lambda: write_graphs({out / "a.onnx": GRAPH, out / "a.tensorrt.onnx": GRAPH})
    if request.param == "target":
        return lambda: export_target(TINY, out, "triton", name="a")
    checkpoint, dataset = unpacked(FOLDER / "v1" / "grid.safetensors.xz", tmp_path), run_data(tmp_path / "data")
    search = SimpleNamespace(
        run=lambda: None,
        timed_rows=lambda: [Row("64x48 int8", "onnxruntime", 1, ApChange(0.5, 0, None, None), True)],
        candidates=[SimpleNamespace(graph=GRAPH, network=(network := load_checkpoint(checkpoint)))],
        tensorrt_form=lambda _: GRAPH,
        out_of_time=False,
    )
    monkeypatch.setattr(optimization, "Search", lambda *_: search)
    monkeypatch.setattr(optimization, "load_checkpoint", lambda _: SimpleNamespace(spec=network.spec))
    return lambda: optimization.optimize(checkpoint, dataset, out / "a.onnx")


def test_a_disk_that_fills_at_any_file_changes_none(command, tmp_path):
    def fill():
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    earlier = contents(tmp_path / "out")
    for failing in count():  # noqa: B007 (read by fill)
        calls = count()
        try:
            with before_each(os, "fsync", fill):
                command()
            break
        except OutputError:
            assert contents(tmp_path / "out") == earlier
    assert failing >= 2


def test_sigterm_waits_until_every_file_is_in_place(command, tmp_path):
    seen, earlier = [], contents(tmp_path / "out")
    usual = signal.signal(signal.SIGTERM, lambda *_: seen.append(contents(tmp_path / "out")))
    signals = iter([signal.SIGTERM])
    try:
        with before_each(os, "fsync", lambda: list(map(signal.raise_signal, signals))):
            command()
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert seen == [contents(tmp_path / "out", hidden=False)] != [earlier]


def test_an_engine_opens_wherever_its_build_is_killed(standin, tmp_path):
    out, states = tmp_path / "out" / "a.engine", []

    def copy():
        states.append(shutil.copytree(out.parent, tmp_path / str(len(states))) / out.name)

    earlier = build_engine_file(OTHER, out)
    with before_each(Path, "replace", copy):
        new = build_engine_file(TINY, out)
    assert [read_engine(path).facts for path in (*states, out)] == [earlier, earlier, new, new]
    assert "earlier" not in out.with_suffix(".engine.json").read_text()
    with before_each(Path, "replace", copy):  # and so does the next build, after the worst of those kills
        shutil.copytree(states[1].parent, out.parent, dirs_exist_ok=True)
        build_engine_file(TINY, out)
    assert [read_engine(path).facts for path in states[3:]] == [earlier, earlier, new]


def test_a_killed_writers_draft_goes_with_the_next_write_of_that_file(tmp_path):
    def write(name, fate):
        return subprocess.run([sys.executable, "-c", KILLED, tmp_path / name, fate]).returncode

    write_atomically(tmp_path / "a.onnx", b"earlier")
    with replacing(tmp_path / "b.onnx") as working:
        working.write_bytes(b"other")
        assert write("a.onnx", "kill") == -signal.SIGKILL
        assert sorted(contents(tmp_path).values()) == [b"earlier", b"new", b"other"]
        assert write("a.onnx", "live") == 0
    assert contents(tmp_path) == {Path("a.onnx"): b"new", Path("b.onnx"): b"other"}


def test_two_writers_of_one_file_both_succeed(tmp_path):
    with replacing(tmp_path / "a") as draft:
        draft.write_bytes(b"last")
        write_atomically(tmp_path / "a", b"first")
    assert contents(tmp_path) == {Path("a"): b"last"}


def test_a_full_disk_at_the_start_of_a_run_is_explained(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    dataset = run_data(tmp_path / "data")
    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(OutputError, match="free space"):
        train(dataset, tmp_path / "run", size=(64, 64), pretrained=False, device="cpu")
