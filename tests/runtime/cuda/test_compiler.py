import pytest

from multibox import DeviceError
from multibox.cuda import compiler

pytest.importorskip("cuda.bindings")


@pytest.mark.parametrize("arch", ["sm75", "sm87", "sm89", "sm90"])
def test_nvrtc_compiles_every_kernel(arch):
    cubin = compiler.compile_cubin(compiler.kernel_source(), arch)
    assert cubin.startswith(b"\x7fELF")
    assert all(name in cubin for name in (b"resize_frames", b"suppress_by_class", b"collect_detections"))


def test_a_failure_quotes_nvrtc():
    with pytest.raises(DeviceError, match="gpu-architecture"):
        compiler.compile_cubin(compiler.kernel_source(), "sm11")


def test_the_cache_is_used_unless_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIBOX_CACHE", str(tmp_path))
    cubin = compiler.cached_cubin(compiler.kernel_source(), "sm89")
    (path,) = tmp_path.iterdir()
    monkeypatch.setattr(compiler, "compile_cubin", lambda source, arch: b"compiled again")
    assert compiler.cached_cubin(compiler.kernel_source(), "sm89") == cubin
    assert compiler.cached_cubin(compiler.kernel_source(), "sm90") == b"compiled again"
    path.write_bytes(path.read_bytes()[:-9])
    assert compiler.cached_cubin(compiler.kernel_source(), "sm89") == b"compiled again"
