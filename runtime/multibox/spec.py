"""What a model says about itself. One spec travels in the checkpoint, the ONNX file and beside the engine."""

from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from multibox.errors import ModelError, OptionError

FORMAT_VERSION = 1
# The version that brought each later field. One left at its default is not stored, so earlier releases open the file.
LATER_FIELDS = {
    "precision": 2,
    **dict.fromkeys(("clip_priors", "clip_before_nms", "corner_count"), 3),
    **dict.fromkeys(("trained_on", "held_out"), 4),
}
NEWEST_VERSION = max(LATER_FIELDS.values())
METADATA_KEY = "multibox.spec"
TARGET_KEY = "multibox.target"  # in place of a spec, in a file for another program
INPUT_NAME = "images"
OUTPUT_NAMES = ("offsets", "scores")
OPSET, IR_VERSION = 18, 8  # those of ONNX 1.13; TensorRT 10.3 reads up to ONNX 1.16's
MAX_SIDE = 4096
MAX_CANDIDATES = 1024  # top_k and max_detections: what one CUDA block holds in shared memory
MAX_CLASSES = 10_000
MAX_PRIORS = 2**23  # above ssd512's at the largest input
MAX_SCORES = 2**27  # priors times classes
MAX_LABEL = 1000  # characters
MAX_TEXT = 2**24  # bytes of stored JSON
MAX_LEVELS, MAX_SIZES = 64, 1024  # maps with priors, and priors in one cell
FINGERPRINT_LENGTH = 8  # characters

Precision = Literal["fp32", "fp16", "bf16", "int8", "int8-tensorrt"]
Side = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
Positive = Annotated[float, Meta(gt=0)]
Extent = Annotated[float, Meta(gt=0, le=2**20)]  # so that boxes stay finite in float32
Share = Annotated[float, Meta(ge=0, le=1)]
Cap = Annotated[int, Meta(ge=1, le=MAX_CANDIDATES)]
Stored = TypeVar("Stored", bound=msgspec.Struct)


class PriorLevel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The priors of one feature map. `step` is (x, y) and `sizes` are (width, height), in input pixels."""

    rows: Side
    columns: Side
    step: tuple[Extent, Extent]
    sizes: Annotated[tuple[tuple[Extent, Extent], ...], Meta(min_length=1, max_length=MAX_SIZES)]


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Everything needed to run a network. `mean` and `std` are RGB, in grey levels (0 to 255).

    clip_priors: a prior's centre stays inside the input. clip_before_nms: if false, NMS sees boxes whole.
    corner_count: a network with no priors gives this many boxes in `offsets`, as corners in input pixels.
    trained_on, held_out: photos' fingerprints, one after another, where the data had no validation split.
    """

    format_version: int = FORMAT_VERSION
    architecture: str
    backbone: str
    labels: Annotated[tuple[str, ...], Meta(min_length=1)]
    width: Side
    height: Side
    resize: Literal["stretch", "letterbox"] = "stretch"
    mean: tuple[float, float, float]
    std: tuple[Positive, Positive, Positive]
    priors: Annotated[tuple[PriorLevel, ...], Meta(max_length=MAX_LEVELS)]
    variances: tuple[Extent, Extent] = (0.1, 0.2)
    score_threshold: Share
    iou_threshold: Share
    top_k: Cap
    max_detections: Cap
    precision: Precision = "fp32"
    clip_priors: bool = False
    clip_before_nms: bool = True
    corner_count: Annotated[int, Meta(ge=0)] = 0
    trained_on: str = ""
    held_out: str = ""

    def __post_init__(self) -> None:
        if bool(self.priors) == bool(self.corner_count):
            raise ValueError("it must have either priors or a corner_count")
        for name, count, limit in (
            ("classes", len(self.labels), MAX_CLASSES),
            ("priors", self.prior_count, MAX_PRIORS),
            ("priors times classes", self.prior_count * len(self.labels), MAX_SCORES),
            ("characters in a name", max(map(len, (self.architecture, self.backbone, *self.labels))), MAX_LABEL),
        ):
            if count > limit:
                raise OptionError(f"The model has {count:,} {name}, and the limit is {limit:,}")

    @property
    def prior_count(self) -> int:
        return self.corner_count or sum(level.rows * level.columns * len(level.sizes) for level in self.priors)

    @property
    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """The network's input and outputs by name, without the batch axis."""
        shapes = (self.height, self.width, 3), (self.prior_count, 4), (self.prior_count, len(self.labels))
        return dict(zip((INPUT_NAME, *OUTPUT_NAMES), shapes, strict=True))

    def check_tensors(self, shapes: Mapping[str, tuple[object, ...]], origin: Path) -> None:
        """Refuse a network whose tensors, given without the batch axis, are not those described here."""
        if shapes != self.tensor_shapes:
            raise ModelError(
                f"{origin} has the tensors {dict(shapes)}, but its spec describes {self.tensor_shapes}. "
                "Export it again with export-ssd."
            )

    def to_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: msgspec.json.encode(self.changed()._stored_fields()).decode()}

    def changed(self, **fields: Any) -> "ModelSpec":
        """A copy with these fields, in the earliest format that holds it."""
        spec = msgspec.structs.replace(self, **fields)
        version = max(LATER_FIELDS.get(name, FORMAT_VERSION) for name in spec._stored_fields())
        return msgspec.structs.replace(spec, format_version=version)

    def in_precision(self, precision: Precision) -> "ModelSpec":
        return self.changed(precision=precision)

    def _stored_fields(self) -> dict[str, Any]:
        return {
            field.name: getattr(self, field.name)
            for field in msgspec.structs.fields(self)
            if field.name not in LATER_FIELDS or getattr(self, field.name) != field.default
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str] | None, origin: Path) -> "ModelSpec":
        if metadata and TARGET_KEY in metadata:
            raise ModelError(
                f"{origin} was written for --target {metadata[TARGET_KEY]}, and multibox does not read it. "
                "Name the model that it was made from."
            )
        if not metadata or METADATA_KEY not in metadata:
            raise ModelError(
                f"{origin} holds no multibox spec, so its labels, input size and priors are unknown. "
                "Use a file written by multibox train or export-ssd, or bring it in with multibox import."
            )
        return decode_versioned(metadata[METADATA_KEY], cls, origin)


def check_thresholds(**thresholds: object) -> None:
    """None is one that was left out."""
    for name, value in thresholds.items():
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise OptionError(f"{name} is a number from 0 to 1, not {value!r}.")


class _Versioned(msgspec.Struct):
    format_version: int


def decode_versioned(text: str | bytes, kind: type[Stored], origin: Path) -> Stored:
    """Parse and validate stored JSON. The version is read first: a newer file's fields mean nothing here."""
    if len(text) > MAX_TEXT:
        raise ModelError(f"The spec in {origin} is longer than the limit, {MAX_TEXT:,} bytes. Write the model again.")
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > NEWEST_VERSION:
            raise ModelError(
                f"{origin} has format version {version}, and this multibox reads up to {NEWEST_VERSION}. "
                "Upgrade multibox."
            )
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ModelError(f"The spec in {origin} is damaged ({error!s:.300}). Write the model again.") from error
