"""What a run is asked for, and the settings that it then holds to, across a resume too."""

import hashlib
import math
from typing import Annotated, TypedDict

import msgspec

from multibox.errors import OptionError
from multibox.outputs import StrPath
from multibox.spec import FORMAT_VERSION
from multibox_train.data import Dataset

MIN_BATCH = 2  # batch normalisation of a 1x1 map needs two values
RESTART_ADVICE = "Start a new run in another --out; --init with this one's last.safetensors keeps what it has learnt."


class Options(TypedDict, total=False):
    """The options of `multibox train` that shape the model. None is the same as leaving one out."""

    model: str | None
    backbone: str | None
    size: tuple[int, int] | None
    letterbox: bool | None
    init: StrPath | None
    pretrained: bool | None
    epochs: int | None
    seconds: float | None
    batch: int | None
    flip: bool | None
    hue: bool | None
    seed: int | None


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """`Options` with every default filled in. `size` is (width, height), and `batch` is one process's."""

    format_version: int = FORMAT_VERSION
    model: str
    backbone: str
    size: tuple[int, int]
    letterbox: bool
    init: str | None
    pretrained: bool
    epochs: int | None
    seconds: float | None
    batch: Annotated[int, msgspec.Meta(ge=1)]
    flip: bool
    hue: bool
    seed: int
    processes: int
    labels: tuple[str, ...]
    train_photos: int
    val_photos: int
    data_digest: str

    @property
    def views_per_step(self) -> int:
        return self.batch * self.processes


def check_options(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise OptionError(f"train has no option {min(unknown)!r}. Choose from {', '.join(Options.__annotations__)}.")
    epochs, seconds, batch = options.get("epochs"), options.get("seconds"), options.get("batch")
    if epochs is not None and seconds is not None:
        raise OptionError("Give --epochs or --time, not both.")
    if any(value is not None and not 0 < value < math.inf for value in (epochs, seconds, batch)):
        raise OptionError("--epochs, --time and --batch are positive, finite numbers.")


def data_digest(dataset: Dataset) -> str:
    """Changes with the photos' names, order, splits or labels, but not when their folder moves."""
    digest = hashlib.sha256()
    for split in (dataset.train, dataset.val):
        for sample in split:
            digest.update(ascii((len(split), sample.image.name, sample.labels)).encode())
            digest.update(sample.boxes.tobytes() + sample.ignored.tobytes())
    return digest.hexdigest()


def check_resumable(stored: Settings, options: Options, dataset: Dataset, processes: int) -> None:
    """An option that is left out takes the run's value. One that is given must have it."""
    for name, value in options.items():
        given = str(value) if name == "init" else value
        # A backbone's name is stored with its tag.
        same = given == getattr(stored, name) or (name == "backbone" and stored.backbone.startswith(f"{value}."))
        if value is not None and not same:
            raise OptionError(
                f"This run began with {name} = {getattr(stored, name)}, not {given}. To resume it, leave that option "
                "out. To change it, start a new run with --init."
            )
    if processes != stored.processes:
        raise OptionError(f"This run began in {stored.processes} process(es), not {processes}. Resume with as many.")
    if data_digest(dataset) != stored.data_digest:
        raise OptionError(
            f"The data is not what this run began with ({stored.train_photos} training and {stored.val_photos} "
            "validation photos, and their labels). Give the same DATA and --val, or start a new run with --init."
        )
