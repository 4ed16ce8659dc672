"""Opening any of the three kinds of model as a backend."""

from pathlib import Path

from multibox import Backend
from multibox.backends.selection import check_backend, has_cuda_pipeline, open_backend, open_on_cpu
from multibox.devices import thread_count
from multibox.extras import require
from multibox.model_files import is_pretrained, model_kind, read_checkpoint_spec
from multibox.outputs import StrPath


def open_model(
    model: StrPath, backend: str | None = None, device: str | None = None, threads: int | None = None
) -> Backend:
    """A backend to hand to `Detector`. The options are `Detector`'s. torch is imported only for a checkpoint."""
    path = Path(model)
    if model_kind(path) != "checkpoint":
        return open_backend(path, backend, device, threads)
    check_backend("checkpoint", backend)
    thread_count(threads)
    require_checkpoint(path)
    from multibox_train.checkpoints import load_checkpoint
    from multibox_train.torch_backend import TorchBackend, explaining_out_of_memory, torch_device
    from multibox_train.torch_executor import open_on_gpu

    target, network = torch_device(device), load_checkpoint(path)
    if target.type == "cuda" and has_cuda_pipeline():
        return open_on_gpu(network, target)
    with explaining_out_of_memory():
        return TorchBackend(network.to(target), threads)


def open_reference(model: Path, threads: int | None = None) -> Backend:
    """The plainest way to run a model: on the CPU, unless it is an engine."""
    if model_kind(model) == "onnx":
        return open_on_cpu(model, ("onnxruntime", "openvino"), threads)
    return open_model(model, device=None if model_kind(model) == "engine" else "cpu", threads=threads)


def require_checkpoint(path: Path) -> None:
    """A bad file is refused before torch's slow import."""
    model_kind(path, "checkpoint")
    if not is_pretrained(path):
        read_checkpoint_spec(path)
    require_training()


def require_training() -> None:
    for module in ("torch", "torchvision", "timm"):
        require(module, "train")
