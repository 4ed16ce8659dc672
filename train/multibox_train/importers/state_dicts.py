"""The tensors in another project's checkpoint, read without running anything in it."""

import argparse
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from multibox.errors import ModelError

MAX_DEPTH = 4  # of dictionaries within dictionaries
MAX_KEY = 1000  # characters
MAX_UNPACKING = 4  # times a file's size. torch.save does not compress, and trained weights hardly could be
SAVE_LINE = 'torch.save(model.state_dict(), "weights.pth")'


class _Ignored:
    """Stands in for the plain values that training scripts save beside their weights."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


_NUMPY_MAKERS = [f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")]
_PLAIN_CLASSES = argparse.Namespace, np.dtype, np.ndarray, PosixPath, WindowsPath, PurePosixPath, PureWindowsPath
PLAIN_VALUES = (*_NUMPY_MAKERS, *(f"{kind.__module__}.{kind.__name__}" for kind in _PLAIN_CLASSES))
STAND_INS: list[Any] = [(_Ignored, name) for name in PLAIN_VALUES]
STAND_INS += [(_Ignored, f"builtins.{name}") for name in ("dict", "float", "int", "list")]  # what a defaultdict makes
STAND_INS.append((lambda *_: {}, "collections.defaultdict"))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor, under the dotted keys that lead to it: {"model": {"a.weight": ...}} gives "model.a.weight"."""
    try:
        with warnings.catch_warnings(), torch.serialization.safe_globals(STAND_INS):
            warnings.simplefilter("ignore")  # about old pickle protocols and storage classes
            if path.suffix.lower() == ".safetensors":
                return safetensors.torch.load_file(path)
            _check_unpacked_size(path)
            stored = torch.load(path, map_location="cpu", weights_only=True)
            return dict(_tensors(stored, (), set()))
    except ModelError:
        raise
    except Exception as error:  # an unpickler raises whatever the bytes lead it to
        raise _refusal(path, error) from error


def _check_unpacked_size(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":  # how torch tells an archive from its older format
            return
        unpacked = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
    if unpacked > MAX_UNPACKING * path.stat().st_size:
        raise ModelError(
            f"{path} would unpack to {unpacked:,} bytes, over {MAX_UNPACKING} times its size. "
            "Import the file as torch.save wrote it."
        )


def _tensors(stored: Any, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(stored, Tensor):
        yield ".".join(keys), stored.detach()
    elif isinstance(stored, dict) and len(keys) < MAX_DEPTH and id(stored) not in seen:
        seen.add(id(stored))
        for key, value in stored.items():
            if isinstance(key, str) and len(key) <= MAX_KEY:
                yield from _tensors(value, (*keys, key), seen)


def _refusal(path: Path, error: Exception) -> ModelError:
    if isinstance(error, OSError) and error.filename:
        return ModelError(f"Cannot read {path}: {error.strerror}.")
    advice = f"If you trust it, load it in the project that wrote it, and import what this saves: {SAVE_LINE}"
    named = re.search(r"GLOBAL (\S{1,200})", str(error)) if isinstance(error, pickle.UnpicklingError) else None
    if named or "TorchScript" in str(error):
        held = ascii(named[1]) if named else "TorchScript"
        return ModelError(f"{path} holds a model or other code ({held}), which loading it would run. {advice}")
    return ModelError(f"{path} is truncated, or is not a PyTorch state dict that can be read safely. {advice}")
