"""What each target supplies."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import onnx

from multibox import ModelError, ModelSpec
from multibox.backends.onnx_runtime import open_session
from multibox.model_files import check_output_name, read_model_bytes
from multibox.onnx_outline import read_outline
from multibox.spec import TARGET_KEY, Precision


@dataclass(frozen=True)
class Target(ABC):
    """A model with this spec, on its way to `out`."""

    name: ClassVar[str]
    precisions: ClassVar[tuple[Precision, ...]] = ("fp32", "fp16", "bf16", "int8")  # what ONNX Runtime runs well
    spec: ModelSpec
    out: Path

    @property
    def model_path(self) -> Path:
        return self.out

    def check_fits(self) -> None:
        """Refuse, before long work, a model or a path that the consumer could not use."""
        check_output_name(self.model_path, "onnx")

    def text_files(self) -> Mapping[Path, str]:
        return {}

    @abstractmethod
    def build(self, network: onnx.ModelProto) -> onnx.ModelProto: ...

    @abstractmethod
    def verify(self, network: onnx.ModelProto, built: onnx.ModelProto) -> str:
        """Say in a sentence what agreed with the network, or raise a `ParityError`."""

    @abstractmethod
    def usage(self) -> str:
        """The command or the configuration that uses the files."""

    def session(self, model: onnx.ModelProto) -> Any:
        return open_session(model.SerializeToString(), self.model_path, None, None)

    def refuse_label(self, label: str, reason: str) -> ModelError:
        return ModelError(
            f"--target {self.name} cannot hold the label {label[:80]!r}: {reason}. Rename the class in your data or "
            "labels file, and train or import again. --target nms and triton hold any label."
        )

    def check_one_line(self, label: str) -> None:
        if label.splitlines() != [label] or "\0" in label:
            raise self.refuse_label(label, "a label there is one line of text")


def target_of(path: Path) -> str | None:
    """The target for which an ONNX file was written, if any."""
    try:
        return read_outline(read_model_bytes(path)).metadata.get(TARGET_KEY)
    except ValueError:
        return None
