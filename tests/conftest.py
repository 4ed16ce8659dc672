import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from click.testing import CliRunner

from multibox.backends.selection import can_run_engines, has_cuda_pipeline
from multibox.devices import has_gpu, list_gpus
from multibox.extras import is_installed
from support.models import lively_network

pytest.register_assert_rewrite("support.cases", "standins")
REAL_GPU = has_gpu() and has_cuda_pipeline()
_EXPORTED = {}


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that train for minutes")
    parser.addoption("--require-gpu", action="store_true", help="stop if there is no GPU, instead of standing one in")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
    if config.getoption("--require-gpu") and not REAL_GPU:
        raise pytest.UsageError("No GPU works here. `multibox doctor` says what is missing.")


def pytest_report_header():
    return f"GPU tests run on: {list_gpus()[0] if REAL_GPU else 'the stand-in driver'}"


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "slow" in item.keywords and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="trains for minutes: pass --slow"))


def pytest_itemcollected(item):
    if {"gpu", "real_gpu", "tensorrt"} & set(item.fixturenames):
        item.add_marker(pytest.mark.gpu)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["MULTIBOX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """Gives a folder of the real data, or skips."""
    root = Path(os.environ.get("MULTIBOX_DATA", Path(__file__).parents[2] / "shared" / "data"))
    return lambda name: root / name if (root / name).exists() else pytest.skip(f"no {name} in MULTIBOX_DATA")


def _stored(name, size, folder):
    from multibox_export.onnx_export import export_onnx
    from multibox_train.checkpoints import save_checkpoint

    files = SimpleNamespace(checkpoint=folder / "model.safetensors", onnx=folder / "model.onnx")
    save_checkpoint(lively_network(name, size=size), files.checkpoint)
    export_onnx(files.checkpoint, files.onnx)
    return files


@pytest.fixture(scope="session")
def fast(tmp_path_factory):
    """ssd-fast at 160x96, as a checkpoint and an ONNX file."""
    return _stored("ssd-fast", (160, 96), tmp_path_factory.mktemp("fast"))


@pytest.fixture(scope="session")
def ssd300(tmp_path_factory):
    return _stored("ssd300", None, tmp_path_factory.mktemp("ssd300"))


@pytest.fixture(params=["fast", "ssd300"])
def each_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=["ssd-fast", "ssd300", "ssd512", "ssdlite", "grid"])
def every_model(request, tmp_path_factory):
    """Each architecture in turn, as a checkpoint and an ONNX file."""
    name = request.param
    if name in ("ssd-fast", "ssd300"):
        return request.getfixturevalue(name.removeprefix("ssd-"))
    if name not in _EXPORTED:  # pytest keeps only one parameter's value at a time
        _EXPORTED[name] = _stored(name, (160, 96) if name == "grid" else None, tmp_path_factory.mktemp(name))
    return _EXPORTED[name]


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    from multibox_tools.scenes import write_scenes

    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=160, val=12, size=(160, 120))
    return folder


@pytest.fixture
def cli():
    """Runs a command in this process. An exception that is not our own fails the test."""
    from multibox_tools.cli import main

    return lambda *arguments: CliRunner().invoke(main, [str(word) for word in arguments], catch_exceptions=False)


@pytest.fixture
def standin(request):
    """The stand-in driver and TensorRT, on any machine. Afterwards, nothing may be left on the device."""
    if not shutil.which("g++") or not is_installed("cuda.bindings"):
        pytest.skip("the stand-in driver needs g++ and cuda-bindings")
    import standins

    with pytest.MonkeyPatch.context() as patches:
        device = standins.install(patches, library=getattr(request, "param", "tensorrt"))
        yield device
    standins.forget()
    device.assert_clean()


@pytest.fixture
def gpu(request):
    """The real GPU where there is one, else the stand-in. `put` moves an array there, keeping its strides."""
    if REAL_GPU:
        import torch

        def put(pixels):
            whole = pixels if pixels.base is None else pixels.base
            offset = pixels.ctypes.data - whole.ctypes.data
            return torch.from_numpy(whole).cuda().as_strided(pixels.shape, pixels.strides, offset)

        return SimpleNamespace(put=put)
    device = request.getfixturevalue("standin")
    from standins.frames import InterfaceFrame

    return SimpleNamespace(put=lambda pixels: InterfaceFrame(device, pixels))


@pytest.fixture
def tensorrt(gpu):
    if not can_run_engines():
        pytest.skip("there is a GPU, but no TensorRT for it")
    return gpu


@pytest.fixture
def real_gpu():
    if not REAL_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture
def no_gpu():
    if has_gpu():
        pytest.skip("needs a machine with no GPU")


@pytest.fixture
def rtx():
    if not is_installed("tensorrt_rtx"):
        pytest.skip("needs TensorRT-RTX")
