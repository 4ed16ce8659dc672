"""What has happened in a run so far."""

from dataclasses import dataclass
from statistics import fmean

import msgspec

from multibox_train.metrics import Accuracy

Row = dict[str, float]
RECENT_STEPS = 50


@dataclass(frozen=True)
class Status:
    """A run after a step. `progress` runs from 0 to 1. `last` and `best` are None until the first validation.

    `validated` says whether `last` is from this very step.
    """

    device: str
    progress: float
    epoch: float
    loss: float
    last: Accuracy | None
    best: Accuracy | None
    validated: bool


class Journal(msgspec.Struct):
    """`losses` are those of the steps since the last of `rows`. `last_step` and `best_step` date the validations."""

    steps: int = 0
    seconds: float = 0
    progress: float = 0
    rows: list[Row] = []
    losses: list[Row] = []
    last: Accuracy | None = None
    best: Accuracy | None = None
    last_step: int = 0
    best_step: int = 0
    val_photos: int = 0
    validation_seconds: float = 0

    @property
    def just_validated(self) -> Accuracy | None:
        return self.last if self.last_step == self.steps else None

    @property
    def loss(self) -> float:
        """The mean of the latest steps."""
        if self.losses:
            return fmean(sum(step.values()) for step in self.losses[-RECENT_STEPS:])
        return self.rows[-1]["loss"] if self.rows else 0

    def add_row(self, epoch: float) -> None:
        terms = {f"loss_{name}": fmean(step[name] for step in self.losses) for name in self.losses[0]}
        row = {"epoch": epoch, "step": self.steps, "seconds": self.seconds, "loss": sum(terms.values()), **terms}
        if accuracy := self.just_validated:
            row |= {"ap": accuracy.ap, "ap50": accuracy.ap50}
        self.rows.append({name: round(value, 5) for name, value in row.items()})
        self.losses.clear()

    def add_validation(self, accuracy: Accuracy) -> None:
        self.last, self.last_step = accuracy, self.steps
        if self.best is None or accuracy.ap >= self.best.ap:
            self.best, self.best_step = accuracy, self.steps
