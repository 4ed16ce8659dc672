"""Stand-ins for the NVIDIA driver and TensorRT. They test our bookkeeping, and are never a GPU result."""

import ctypes
import sys
from types import SimpleNamespace

from multibox import devices
from multibox.backends.tensorrt import library as loader
from multibox.cuda import context
from standins import bindings, tensorrt
from standins.device import Device
from standins.host_kernels import build_kernels


def install(monkeypatch, kernels=None, library="tensorrt"):
    """Put the stand-ins where multibox looks for the real libraries. Call `forget` after undoing the patches."""
    device = Device(kernels or build_kernels())
    pycuda = bindings.pycuda_driver(device)
    modules = {
        "pycuda": SimpleNamespace(driver=pycuda),
        "pycuda.driver": pycuda,
        "cuda.bindings.driver": bindings.cuda_driver(device),
        "tensorrt": None,
        "tensorrt_rtx": None,
        library: tensorrt.module(device),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(
        devices, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: bindings.LibCuda(device)})
    )
    monkeypatch.setattr(loader, "_loaded", {})
    retained = {}
    monkeypatch.setattr(context, "_retained", retained)
    device.at_exit = lambda: [primary.destroy_idle_streams() for primary in retained.values()]
    forget()
    return device


def forget():
    devices.list_gpus.cache_clear()
