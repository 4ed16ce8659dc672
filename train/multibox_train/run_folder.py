"""A run's files."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import safetensors.torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from torch import Tensor

from multibox.errors import ModelError, OutputError
from multibox.outputs import check_writable, write_atomically, writing
from multibox.spec import METADATA_KEY, ModelSpec, decode_versioned
from multibox_train.checkpoints import checked_architecture
from multibox_train.data.own_files import RUN_FILES
from multibox_train.journal import Journal, Row
from multibox_train.settings import RESTART_ADVICE, Settings

SETTINGS_KEY, JOURNAL_KEY = "multibox.settings", "multibox.journal"


class RunState(NamedTuple):
    """All that a run needs to go on. `tensors` are the learner's."""

    settings: Settings
    spec: ModelSpec
    journal: Journal
    tensors: dict[str, Tensor]


class RunFolder:
    """`state` is written before any other file and removed after the last, so a run is unfinished while it is there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last = path / "best.safetensors", path / "last.safetensors"
        self.settings, self.history, self.curves, self.predictions = (path / name for name in RUN_FILES)
        self.state = path / "resume.state"

    @property
    def finished(self) -> bool:
        return self.best.exists() and self.last.exists() and not self.state.exists()

    def check_unused(self) -> None:
        """A run that never saved a step, as after running out of memory, may be replaced."""
        if self.state.exists() and self._read_notes()[2].steps:
            raise OutputError(f"{self.path} holds an unfinished run. Add --resume, or choose another --out.")
        settings = [] if self.state.exists() else [self.settings]
        for path in (self.best, self.last, *settings, self.history, self.curves, self.predictions):
            check_writable(path)
            if path.exists():
                raise OutputError(
                    f"{self.path} already holds a run ({path.name}). Choose another --out, or remove that run."
                )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep a second run out."""
        check_writable(self.state)
        with writing(self.state):
            try:
                lock = FileLock(self.path / ".lock").acquire(blocking=False)
            except Timeout as error:
                raise OutputError(f"Another run is using {self.path}. Stop it, or choose another --out.") from error
        with lock:
            yield

    def write_state(self, state: RunState) -> None:
        parts = {SETTINGS_KEY: state.settings, JOURNAL_KEY: state.journal}
        metadata = state.spec.to_metadata() | {key: msgspec.json.encode(part).decode() for key, part in parts.items()}
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.tensors.items()}
        write_atomically(self.state, safetensors.torch.save(tensors, metadata))
        if not state.journal.steps or not self.settings.exists():
            write_atomically(self.settings, msgspec.json.format(msgspec.json.encode(state.settings)) + b"\n")

    def read_state(self) -> RunState:
        settings, spec, journal = self._read_notes()
        checked_architecture(spec, self.state)
        if not _could_be_ours(settings, spec, journal):
            raise ModelError(f"{self.state} is damaged (no run has such settings or history). {RESTART_ADVICE}")
        with self._explaining_damage():
            tensors = safetensors.torch.load(self.state.read_bytes())  # not mapped, as it will be replaced
        return RunState(settings, spec, journal, tensors)

    def write_history(self, rows: list[Row]) -> None:
        text = io.StringIO()
        table = csv.DictWriter(text, list(dict.fromkeys([*rows[0], "ap", "ap50"])), lineterminator="\n")
        table.writeheader()
        table.writerows(rows)
        write_atomically(self.history, text.getvalue().encode())

    def _read_notes(self) -> tuple[Settings, ModelSpec, Journal]:
        with self._explaining_damage():
            with safetensors.safe_open(self.state, "pt") as stored:
                metadata = stored.metadata() or {}
            spec = decode_versioned(metadata[METADATA_KEY], ModelSpec, self.state)  # the journal has no version
            settings = decode_versioned(metadata[SETTINGS_KEY], Settings, self.state)
            return settings, spec, msgspec.json.decode(metadata[JOURNAL_KEY], type=Journal)

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except (SafetensorError, OSError, KeyError, RecursionError, msgspec.DecodeError) as error:
            raise ModelError(f"{self.state} is damaged ({error}). {RESTART_ADVICE}") from error


def _could_be_ours(settings: Settings, spec: ModelSpec, journal: Journal) -> bool:
    """What training takes for granted, beyond the fields' types."""
    return (
        settings.model == spec.architecture
        and min(settings.processes, settings.train_photos) > 0
        and min(settings.seed, settings.epochs or 0, journal.steps, journal.val_photos) >= 0
        and all(row.keys() >= {"epoch", "seconds", "loss"} for row in journal.rows)
    )
