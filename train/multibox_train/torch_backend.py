"""A PyTorch network as a backend on host arrays: the reference that every other form is compared with."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from multibox.arrays import Floats, Pixels
from multibox.cpu_quota import cpu_quota
from multibox.cuda.context import OUT_OF_MEMORY
from multibox.devices import cpu_count, find_gpu, gpu_ordinal, thread_count
from multibox.errors import DeviceError
from multibox_train.models.network import Network

_settings_lock = threading.RLock()  # torch's precision settings belong to the whole process


def torch_device(device: str | None) -> torch.device:
    """The named device, or with none named a GPU if torch has one."""
    if device is None:
        return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    if (ordinal := gpu_ordinal(device)) is None:
        return torch.device("cpu")
    gpu = find_gpu(ordinal)
    if not torch.cuda.is_available():
        raise DeviceError(f"This torch ({torch.__version__}) cannot use {gpu}. Install a CUDA build for your driver.")
    return torch.device("cuda", ordinal)


def use_threads(threads: int | None) -> None:
    """For the whole process. With None, torch keeps its own number, unless that is past a container's CPU quota."""
    if threads is not None:
        torch.set_num_threads(thread_count(threads))
    elif (quota := cpu_quota()) and torch.get_num_threads() > quota:
        torch.set_num_threads(cpu_count())


def describe(device: torch.device) -> str:
    return str(find_gpu(device.index)) if device.type == "cuda" else "cpu"


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # only the allocator's own failure has a class of its own
        if not any(sign in str(error) for sign in ("out of memory", "_ALLOC_FAILED")):
            raise
        raise DeviceError(OUT_OF_MEMORY) from error


@contextmanager
def exact_inference(tune: bool = False) -> Iterator[None]:
    """No gradients, and no TF32, which cuDNN uses unasked and which keeps only 10 bits of each product."""
    with _settings_lock, explaining_out_of_memory(), torch.inference_mode():
        cudnn: Any = torch.backends.cudnn
        matmul = torch.backends.cuda.matmul
        before = cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.benchmark
        cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.benchmark = "ieee", "ieee", tune
        try:
            yield
        finally:
            cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.benchmark = before


class TorchBackend:
    """Runs `network` where its weights are. It must be in evaluation mode."""

    def __init__(self, network: Network, threads: int | None = None) -> None:
        use_threads(threads)
        self._network = network.to(memory_format=torch.channels_last)
        self._device = network.mean.device
        self.spec = network.spec
        self.name = "torch"
        self.device = describe(self._device)
        self.threads = torch.get_num_threads() if self._device.type == "cpu" else None

    def infer(self, images: Pixels) -> tuple[Floats, Floats]:
        with exact_inference():
            offsets, scores = self._network(torch.tensor(images, device=self._device))
            return offsets.contiguous().cpu().numpy(), scores.contiguous().cpu().numpy()

    def close(self) -> None:
        """The network is its owner's to free."""
