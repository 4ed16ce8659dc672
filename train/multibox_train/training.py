"""A training run: from labelled photos to `best` and `last` checkpoints."""

import logging
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter

import torch

from multibox.devices import cpu_count, thread_count
from multibox.errors import OptionError, OutputError
from multibox.outputs import StrPath, check_writable
from multibox_train.architectures import architecture_named
from multibox_train.batches import TrainingPhotos, stream_batches
from multibox_train.checkpoints import save_checkpoint
from multibox_train.data import Dataset
from multibox_train.evaluation import check_labels, evaluate
from multibox_train.learner import Learner
from multibox_train.metrics import Accuracy
from multibox_train.schedule import StepSchedule, TimeSchedule, fit_to_deadline
from multibox_train.torch_backend import TorchBackend, describe, explaining_out_of_memory, torch_device

log = logging.getLogger("multibox")

DEFAULT_VIEWS = 30_000  # augmented photos in a run, however few photos there are
MIN_DEFAULT_EPOCHS = 30
GPU_WORKERS = 4
FEW_STEPS = 50


@dataclass(frozen=True)
class Status:
    """A run after a step. `progress` runs from 0 to 1. `last` and `best` are None until the first validation."""

    device: str
    progress: float
    epoch: float
    loss: float
    last: Accuracy | None
    best: Accuracy | None


@explaining_out_of_memory()
def train(
    dataset: Dataset,
    out: StrPath,
    *,
    model: str = "ssd-fast",
    size: tuple[int, int] | None = None,
    epochs: int | None = None,
    seconds: float | None = None,
    pretrained: bool = True,
    seed: int = 0,
    device: str | None = None,
    threads: int | None = None,
    report: Callable[[Status], None] = lambda status: None,
) -> Status:
    """Write `out`/best.safetensors and `out`/last.safetensors. `size` is (width, height).

    `seconds` bounds the whole call. With neither it nor `epochs`, the run's length suits the data set's size.
    """
    started, out = perf_counter(), Path(out)
    architecture, target = architecture_named(model), torch_device(device)
    spec = architecture.make_spec(dataset.labels, size)
    _check_length(epochs, seconds)
    _check_run_folder(out)
    check_labels(spec.labels, dataset.val)
    if threads is not None:
        torch.set_num_threads(thread_count(threads))
    torch.manual_seed(seed)
    learner = Learner(architecture.network(spec, pretrained), architecture, target, pretrained)
    photos, batch_size = TrainingPhotos(dataset.train, spec), max(2, min(architecture.batch_size, len(dataset.train)))
    validate, val = partial(evaluate, TorchBackend(learner.averaged)), dataset.val
    schedule: StepSchedule | TimeSchedule
    if seconds is None:
        epochs = epochs or max(MIN_DEFAULT_EPOCHS, min(1000, math.ceil(DEFAULT_VIEWS / len(photos))))
        schedule = StepSchedule(math.ceil(epochs * len(photos) / batch_size))
    else:
        schedule, val = fit_to_deadline(started + seconds, val, validate)

    workers = min(GPU_WORKERS, cpu_count()) if target.type == "cuda" else 0  # on a CPU, the step has every core
    last, best, seen = None, None, 0
    stream = stream_batches(photos, architecture.augment, (spec.width, spec.height), batch_size, seed, workers)
    with closing(stream) as batches:
        while True:
            loss = learner.step(next(batches), schedule.progress)
            schedule.stepped()
            seen += batch_size
            if schedule.wants_validation():
                last = validate(val)
                save_checkpoint(learner.averaged, out / "last.safetensors")
                if best is None or last.ap >= best.ap:
                    best = last
                    save_checkpoint(learner.averaged, out / "best.safetensors")
                schedule.validated()
            status = Status(describe(target), schedule.progress, seen / len(photos), loss, last, best)
            report(status)
            if status.progress == 1:
                if seconds is not None and seen < FEW_STEPS * batch_size:
                    log.warning("--time left room for only %d step(s). Allow more seconds.", seen // batch_size)
                return status


def _check_length(epochs: int | None, seconds: float | None) -> None:
    if epochs is not None and seconds is not None:
        raise OptionError("Give --epochs or --time, not both.")
    if (epochs is not None and epochs < 1) or (seconds is not None and not math.isfinite(seconds)):
        raise OptionError("--epochs and --time are positive, finite numbers.")


def _check_run_folder(out: Path) -> None:
    for name in ("best.safetensors", "last.safetensors"):
        check_writable(out / name)
        if (out / name).exists():
            raise OutputError(f"{out} already holds a run ({name}). Choose another --out, or remove that run.")
