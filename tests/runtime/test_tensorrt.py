"""Building, caching and refusing engines."""

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from multibox import Detector, DeviceError, ModelError, OptionError
from multibox.backends.selection import can_run_engines
from multibox.backends.tensorrt.engine_file import Engine, read_engine, sha256, write_engine
from multibox.backends.tensorrt.library import load_library
from multibox_export.engines import build_engine_file
from support.cases import noise
from support.tampering import tampered_onnx, with_scaled_weight

FRAME = noise(70, 90, 3)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIBOX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def engine(standin, fast, tmp_path):
    build_engine_file(fast.onnx, tmp_path / "model.engine", max_batch=2)
    return tmp_path / "model.engine"


def builds_to_open(standin, model, **options):
    standin.calls.clear()
    with Detector(model, **options) as detector:
        detector(FRAME)
        assert detector.backend.name == "tensorrt"
    return standin.calls.count("build_serialized_network")


def test_an_engine_is_built_once_for_each_content_version_and_gpu(standin, fast, cache, tmp_path, capsys):
    model = Path(shutil.copy(fast.onnx, tmp_path))
    assert builds_to_open(standin, model) == 1
    assert "Building a TensorRT 10.3.0 engine" in capsys.readouterr().err
    assert builds_to_open(standin, fast.onnx) == 0
    assert capsys.readouterr().err == ""
    assert builds_to_open(standin, model, device="cuda:1") == 1
    assert builds_to_open(standin, tampered_onnx(fast.onnx, model, with_scaled_weight)) == 1
    load_library("tensorrt").version = "11.0.0"
    assert builds_to_open(standin, model) == 1
    assert builds_to_open(standin, model) == 0


@pytest.mark.parametrize("pattern", ["*.engine", "*.engine.json"])
def test_a_damaged_cache_is_rebuilt(standin, fast, cache, pattern):
    builds_to_open(standin, fast.onnx)
    (path,) = cache.glob(pattern)
    path.write_bytes(path.read_bytes()[:-40])
    assert builds_to_open(standin, fast.onnx) == 1


def test_a_cached_engine_that_tensorrt_rejects_is_rebuilt(standin, fast, cache):
    builds_to_open(standin, fast.onnx)
    (path,) = cache.glob("*.engine")
    write_engine(path, Engine(b"other", replace(read_engine(path).facts, engine_sha256=sha256(b"other"))))
    with pytest.raises(ModelError, match=r"Serialization assertion failed\. Rebuild it"):
        Detector(path)
    assert builds_to_open(standin, fast.onnx) == 1


def test_processes_that_start_together_build_once_and_exit_cleanly(standin, fast, cache):
    from standins.host_kernels import build_kernels

    program = f"""
import atexit, sys, time, numpy, pytest, standins
device = standins.install(pytest.MonkeyPatch(), {str(build_kernels())!r})
atexit.register(lambda: (device.assert_clean(), print("released")))
call = device.call
device.call = lambda name: (time.sleep(name == "build_serialized_network"), call(name))
print("ready", flush=True), input()
from multibox import Detector
detector = Detector({str(fast.onnx)!r})
detector(numpy.zeros((9, 9, 3), "uint8"))
print(device.calls.count("build_serialized_network"))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[1]}
    children = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(2)]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 2
    for child in children:
        child.stdin.write("\n")
        child.stdin.flush()
    assert sorted(child.communicate(timeout=120)[0] for child in children) == ["0\nreleased\n", "1\nreleased\n"]
    assert builds_to_open(standin, fast.onnx) == 0


@pytest.mark.parametrize(
    ("key", "value"),
    [("version", "10.9.1"), ("arch", "sm75"), ("gpu", "Tesla T4"), ("platform", "win32"), ("library", "tensorrt_rtx")],
)
def test_a_foreign_engine_is_never_loaded(standin, engine, key, value):
    beside = engine.with_suffix(".engine.json")
    facts = json.loads(beside.read_text())
    facts["target"][key] = value
    beside.write_text(json.dumps(facts))
    with pytest.raises(ModelError, match=f"built for {key} {value}, not .*multibox build"):
        Detector(engine)
    assert "deserialize_cuda_engine" not in standin.calls


def test_a_stale_truncated_or_lone_engine_is_refused(engine, fast):
    source = tampered_onnx(fast.onnx, engine.with_suffix(".onnx"), with_scaled_weight)
    with pytest.raises(ModelError, match=r"stale.*multibox build"):
        Detector(engine)
    source.unlink()
    engine.write_bytes(engine.read_bytes()[:-1])
    with pytest.raises(ModelError, match="truncated"):
        Detector(engine)
    engine.with_suffix(".engine.json").unlink()
    with pytest.raises(ModelError, match=r"needs model\.engine\.json"):
        Detector(engine)


def test_an_engine_takes_more_frames_than_its_batch(engine):
    with Detector(engine) as detector:
        assert len(detector.batch([FRAME] * 5)) == 5


def test_an_engine_is_not_moved_to_the_cpu(engine):
    with pytest.raises(OptionError, match="only on a GPU"):
        Detector(engine, device="cpu")


@pytest.mark.parametrize("standin", ["tensorrt", "tensorrt_rtx"], indirect=True)
def test_both_libraries_run_without_torch_or_onnx_runtime(standin, fast, cache, monkeypatch):
    for name in ("torch", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)
    assert builds_to_open(standin, fast.onnx) == 1


@pytest.mark.parametrize("standin", ["tensorrt_rtx"], indirect=True)
def test_a_gpu_that_rtx_does_not_support(standin, fast, cache):
    standin.gpus = [("Stand-in for a data centre", 9, 0)]
    assert not can_run_engines()
    with pytest.raises(DeviceError, match="supports sm89, not sm90"):
        Detector(fast.onnx, backend="tensorrt")


def test_a_failed_build_quotes_the_logger_and_writes_nothing(standin, fast, tmp_path):
    standin.failures["build_serialized_network"] = RuntimeError("no tactic for layer 7")
    with pytest.raises(ModelError, match="no tactic for layer 7"):
        build_engine_file(fast.onnx, tmp_path / "model.engine")
    assert not list(tmp_path.iterdir())


def test_tensorrt_does_not_build_for_an_absent_gpu(standin, fast, tmp_path):
    with pytest.raises(DeviceError, match="no sm75 GPU"):
        build_engine_file(fast.onnx, tmp_path / "model.engine", arch="sm75")


def test_the_stand_in_has_only_what_the_real_library_has(rtx):
    import tensorrt_rtx

    from standins import tensorrt

    for name, ours in vars(tensorrt.module(None)).items():
        real = getattr(tensorrt_rtx, name)
        for member in (member for member in dir(ours) if not member.startswith("_") and not isinstance(ours, str)):
            documented = getattr(real, member).__doc__
            if inspect.isfunction(method := getattr(ours, member)):
                assert all(f"{parameter}: " in documented for parameter in inspect.signature(method).parameters)
