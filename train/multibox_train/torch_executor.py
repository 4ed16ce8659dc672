"""A PyTorch network as the executor of the runtime's CUDA pipeline."""

from functools import partial
from types import SimpleNamespace
from typing import Any, Literal

import torch
from torch import Tensor

from multibox.cuda.pipeline import CudaPipeline
from multibox.cuda.program import Tensors
from multibox.cuda.session import Session
from multibox.devices import find_gpu
from multibox.errors import DeviceError, OptionError
from multibox_train.fused_layers import fused_layer
from multibox_train.fusion import fuse
from multibox_train.models.network import Network
from multibox_train.torch_backend import exact_inference

MAX_BATCH = 32
Precision = Literal["fp32", "fp16"]
DTYPES = {"fp32": torch.float32, "fp16": torch.float16}


def open_on_gpu(network: Network, device: torch.device, precision: Precision = "fp32") -> CudaPipeline:
    if precision not in DTYPES:
        raise OptionError(f"The precision is 'fp32' or 'fp16', not {precision!r}.")
    executor = partial(TorchExecutor, network, device, DTYPES[precision])
    return CudaPipeline(network.spec, find_gpu(device.index), "torch", MAX_BATCH, executor)


class TorchExecutor:
    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype, session: Session) -> None:
        self._shapes, self._device = network.spec.tensor_shapes.values(), device
        with exact_inference():
            fused: Any = fuse(network, partial(fused_layer, session, dtype))
            self._module = fused.to(device, dtype, memory_format=torch.channels_last)
        torch.cuda.current_stream(device).synchronize()  # the weights are read from another stream
        # A captured graph keeps using the memory of tensors that torch thinks freed. In a private pool, it stays ours.
        with torch.cuda.device(device):
            self._pool = torch.cuda.MemPool()

    def enqueue(self, batch: int, tensors: Tensors, stream: int) -> None:
        queue = torch.cuda.ExternalStream(stream, self._device)
        try:
            # The pool comes before the stream: it refuses a current stream under a capture that is not torch's.
            with (
                exact_inference(tune=True),
                torch.cuda.device(self._device),
                torch.cuda.use_mem_pool(self._pool),
                torch.cuda.stream(queue),
            ):
                images, *outputs = (
                    _view(address, (batch, *shape), kind)
                    for address, shape, kind in zip(tensors, self._shapes, ("|u1", "<f4", "<f4"), strict=True)
                )
                for output, value in zip(outputs, self._module(images), strict=True):
                    output.copy_(value)
        except RuntimeError as error:
            raise DeviceError(f"torch failed on {self._device}: {error}") from error

    def close(self) -> None:
        self._module.cpu()  # it is in a reference cycle, and would hold its memory until a collection
        with torch.cuda.device(self._device):
            del self._module, self._pool
            torch.cuda.empty_cache()


def _view(address: int, shape: tuple[int, ...], kind: str) -> Tensor:
    interface = {"data": (address, False), "shape": shape, "typestr": kind, "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))
