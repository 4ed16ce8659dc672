"""Reading where another library's GPU array lies, and what to wait for before using it."""

import ctypes
import math
import sys
from typing import Any, NamedTuple

from multibox.errors import ImageError

DLPACK_UINT8 = (1, 8, 1)  # kDLUInt, bits, lanes


class DeviceArray(NamedTuple):
    """uint8 values at `address`, with strides in bytes, kept alive by `owner`.

    They are ready once `stream` has done its queued work; None means the whole device. `gpu` is None if not stated.
    """

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    stream: int | None
    gpu: int | None
    owner: Any


class _DlTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read_device_array(array: Any, gpu: int, dlpack_stream: int) -> DeviceArray:
    """A DLPack producer on `gpu` is asked to order its work before `dlpack_stream`."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        # torch's array interface names no stream, and its DLPack export takes longer than our kernels.
        _check_uint8(array.dtype == torch.uint8, array.dtype)
        ordinal = array.get_device()
        stream = torch.cuda.current_stream(ordinal).cuda_stream
        return DeviceArray(array.data_ptr(), tuple(array.shape), array.stride(), stream, ordinal, array)
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface and (interface.get("stream") or not hasattr(array, "__dlpack__")):
        _check_uint8(interface["typestr"][1:] == "u1", interface["typestr"])
        shape = tuple(interface["shape"])
        strides = tuple(interface.get("strides") or _packed_strides(shape))
        return DeviceArray(interface["data"][0], shape, strides, interface.get("stream"), None, array)
    check_gpu(array.__dlpack_device__()[1], gpu)
    # The capsule is left unconsumed, so that its own destructor hands the memory back.
    capsule = array.__dlpack__(stream=dlpack_stream)
    tensor = _DlTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    _check_uint8((tensor.code, tensor.bits, tensor.lanes) == DLPACK_UINT8, getattr(array, "dtype", "another type"))
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else _packed_strides(shape)
    return DeviceArray((tensor.data or 0) + tensor.byte_offset, shape, strides, dlpack_stream, gpu, (array, capsule))


def check_gpu(found: int | None, expected: int) -> None:
    if found != expected:
        place = "in memory that CUDA does not know" if found is None else f"on cuda:{found}"
        raise ImageError(f"The frame is {place}, and the detector is on cuda:{expected}. Copy the frame there.")


def _check_uint8(is_uint8: bool, dtype: object) -> None:
    if not is_uint8:
        raise ImageError(f"A frame on the GPU is uint8 (0 to 255), not {dtype}. Scale and convert it first.")


def _packed_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
