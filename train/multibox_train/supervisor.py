"""What the leading process does between steps: keep time, validate and save."""

import logging
import math
from functools import partial
from time import perf_counter

from msgspec.structs import replace

from multibox.interruption import deferring_stop
from multibox_train.checkpoints import load_checkpoint, save_checkpoint
from multibox_train.data import Split
from multibox_train.evaluation import evaluate
from multibox_train.journal import Journal, Row, Status
from multibox_train.learner import Learner
from multibox_train.reports.run import write_curves, write_predictions
from multibox_train.run_folder import RunFolder, RunState
from multibox_train.schedule import StepSchedule, TimeSchedule, fit_to_deadline, validation_part
from multibox_train.settings import Settings
from multibox_train.torch_backend import TorchBackend

log = logging.getLogger("multibox")

SAVE_EVERY = 300  # seconds, where an epoch takes longer
MAX_SAVING_SHARE = 0.1  # an epoch of a few photos can take less time than saving it
DRAW_EVERY = 120  # seconds
FINISHING_SECONDS = 1.0  # the curves and the predictions
FEW_STEPS = 50


class Supervisor:
    """`started` is the `perf_counter` reading from which this part of the run counts."""

    _schedule: StepSchedule | TimeSchedule

    def __init__(
        self, folder: RunFolder, settings: Settings, journal: Journal, learner: Learner, val: Split, started: float
    ) -> None:
        self._folder, self._settings, self._journal, self._learner = folder, settings, journal, learner
        self._origin, self._spec, self._val = started - journal.seconds, learner.averaged.spec, val
        self._backend = TorchBackend(learner.averaged)
        self._saved_at = self._drawn_at = perf_counter()
        self._saving_seconds = 0.0

    def start(self) -> Status:
        """Saving now records a new run's settings, and rewrites the checkpoints that a kill may have cut off."""
        self._schedule, self._val = self._plan(self._val)
        self.save()
        self._schedule.paused(validated=False)
        return self._status()

    def after_step(self, losses: Row) -> Status:
        journal, epoch = self._journal, int(self._epoch())
        journal.steps += 1
        journal.losses.append(losses)
        self._schedule.stepped()
        journal.progress, epoch_ended = self._schedule.progress, int(self._epoch()) > epoch
        start = perf_counter()
        if validating := self._schedule.wants_validation():
            journal.add_validation(evaluate(self._backend, self._val))
            journal.validation_seconds = perf_counter() - start
        journal.seconds, unsaved = perf_counter() - self._origin, start - self._saved_at
        if validating or epoch_ended:
            journal.add_row(self._epoch())
        if validating or unsaved > SAVE_EVERY or (epoch_ended and MAX_SAVING_SHARE * unsaved > self._saving_seconds):
            self.save()
            self._schedule.paused(validated=validating)
        return self._status()

    @deferring_stop()
    def save(self) -> None:
        start = perf_counter()
        self._folder.write_state(RunState(self._settings, self._spec, self._journal, self._learner.tensors))
        self._saving_seconds = perf_counter() - start
        self._write_results()
        self._saved_at = perf_counter()

    @deferring_stop()
    def finish(self) -> None:
        if self._settings.seconds is not None and self._journal.steps < FEW_STEPS:
            log.warning("--time left room for only %d step(s). Allow more seconds.", self._journal.steps)
        write_curves(self._journal.rows, self._folder.curves)
        best = load_checkpoint(self._folder.best).to(self._learner.averaged.mean.device)
        write_predictions(TorchBackend(best), self._val, self._folder.predictions)
        self._folder.state.unlink()

    def _status(self) -> Status:
        journal = self._journal
        accuracies = journal.last, journal.best, journal.just_validated is not None
        return Status(self._backend.device, journal.progress, self._epoch(), journal.loss, *accuracies)

    def _epoch(self) -> float:
        return self._journal.steps * self._settings.views_per_step / self._settings.train_photos

    def _plan(self, val: Split) -> tuple[StepSchedule | TimeSchedule, Split]:
        settings, journal = self._settings, self._journal
        if settings.seconds is None:
            steps = math.ceil((settings.epochs or 1) * settings.train_photos / settings.views_per_step)
            return StepSchedule(steps, journal.steps), val
        deadline = self._origin + settings.seconds - FINISHING_SECONDS
        if journal.steps:
            schedule = TimeSchedule(deadline, journal.validation_seconds, progress=journal.progress)
            return schedule, validation_part(val, journal.val_photos)
        schedule, journal.val_photos = fit_to_deadline(deadline, val, partial(evaluate, self._backend))
        journal.validation_seconds = schedule.validation_cost
        return schedule, validation_part(val, journal.val_photos)

    def _write_results(self) -> None:
        journal, network = self._journal, self._learner.averaged
        if journal.rows:
            self._folder.write_history(journal.rows)
        if not (accuracy := journal.just_validated):
            return
        network.spec = replace(self._spec, score_threshold=accuracy.best_score or self._spec.score_threshold)
        save_checkpoint(network, self._folder.last)
        if journal.best_step == journal.steps:
            save_checkpoint(network, self._folder.best)
        if journal.progress < 1 and perf_counter() - self._drawn_at > DRAW_EVERY:
            write_curves(journal.rows, self._folder.curves)
            self._drawn_at = perf_counter()
