"""An FP32 graph in each lower precision, and running a graph that is not yet a file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from multibox import Backend, ModelSpec
from multibox.arrays import Pixels
from multibox.backends.open_vino import has_bfloat16
from multibox.backends.selection import CPU_ORDER, open_backend, open_on_cpu
from multibox.extras import is_installed
from multibox.frames import HostFrame
from multibox.preprocess import preprocess
from multibox.spec import Precision
from multibox_export.half_precision import to_half
from multibox_export.quantisation import Quantiser
from multibox_train.data import PhotoReader, Split, spread

CALIBRATION_PHOTOS = 64
FLOAT_LAYERS = (2, 6, 18)  # INT8's further attempts


@dataclass(frozen=True)
class Graph:
    """`float_layers` counts the convolutions that an INT8 graph leaves in float."""

    content: bytes
    spec: ModelSpec
    float_layers: int = 0

    @property
    def description(self) -> str:
        return self.spec.precision + f" with {self.float_layers} float layers" * bool(self.float_layers)

    @contextmanager
    def opened(
        self, backend: str | None = None, device: str | None = "cpu", threads: int | None = None
    ) -> Iterator[Backend]:
        with TemporaryDirectory() as folder:
            (path := Path(folder, "model.onnx")).write_bytes(self.content)
            if device == "cpu":  # without advice about a file that the user has never seen
                running = open_on_cpu(path, (backend,) if backend else CPU_ORDER[self.spec.precision], threads)
            else:
                running = open_backend(path, backend, device, threads)
        with closing(running):
            yield running


def float_layer_counts(precision: Precision) -> tuple[int, ...]:
    """What to try for `Lowering.lowered`, the fastest first."""
    return (0, *FLOAT_LAYERS) if precision.startswith("int8") else (0,)


def runs_bfloat16() -> bool:
    return is_installed("openvino") and has_bfloat16()


class Lowering:
    """It sees only training photos, so validation photos can judge what it makes. INT8 needs some.

    `like` is of the same network at another size, whose sensitive layers then serve here too.
    """

    def __init__(self, graph: Graph, train: Split, threads: int | None = None, like: "Lowering | None" = None) -> None:
        self._graph, self._train, self._threads, self._like = graph, train, threads, like

    def lowered(self, precision: Precision, float_layers: int = 0) -> Graph:
        """INT8 keeps this many of its most sensitive layers in float."""
        spec = self._graph.spec.in_precision(precision)
        if precision == "int8" or precision == "int8-tensorrt":
            places = self._best_in_float[:-1][:float_layers] if float_layers else []
            in_float = [self._quantiser.layers[place] for place in places]
            return Graph(self._quantiser.quantise(precision, in_float).SerializeToString(), spec, len(in_float))
        model = onnx.load_model_from_string(self._graph.content)
        if precision == "fp16":
            model = to_half(model, self._images or None)
        onnx.helper.set_model_props(model, spec.to_metadata())
        return Graph(model.SerializeToString(), spec)

    @cached_property
    def _best_in_float(self) -> list[int]:
        return self._like._best_in_float if self._like else self._quantiser.best_in_float()

    @cached_property
    def _images(self) -> list[Pixels]:
        photos = map(PhotoReader(self._train).read, spread(self._train, CALIBRATION_PHOTOS))
        return [preprocess(HostFrame(pixels, bgr=False), self._graph.spec).image for pixels, _ in photos]

    @cached_property
    def _quantiser(self) -> Quantiser:
        model = onnx.load_model_from_string(self._graph.content)
        return Quantiser(model, self._graph.spec, self._images, self._threads)
