"""How far along a run is, counted in steps or in seconds, and when it validates."""

import logging
from collections.abc import Callable
from time import perf_counter

from multibox.errors import OptionError
from multibox_train.data import Split, spread
from multibox_train.reports.run import PREDICTION_PHOTOS

log = logging.getLogger("multibox")

WARM_UP_SHARE, WARM_UP_STEPS = 0.05, 100  # whichever ends first
VALIDATIONS = 10
MAX_VALIDATION_SHARE = 0.04
ONE_VALIDATION_SHARE = 0.15
RESERVE_MARGIN = 1.5
FIRST_STEP_SHARE = 0.3  # most of the first step is warming up
PROBE_PHOTOS = 8


def learning_rate_factor(progress: float, step: int) -> float:
    """A linear warm-up, and no decay: on few photos, averaging the weights generalises better than settling does."""
    return min(1, 0.02 + max(progress / WARM_UP_SHARE, step / WARM_UP_STEPS))


class StepSchedule:
    """A fixed number of steps, validated ten times."""

    def __init__(self, steps: int, done: int = 0) -> None:
        self._steps, self._done = steps, done

    @property
    def progress(self) -> float:
        return self._done / self._steps

    def stepped(self) -> None:
        self._done += 1

    def paused(self, validated: bool) -> None:
        """Saving and validation take none of the steps."""

    def wants_validation(self) -> bool:
        return self._done * VALIDATIONS // self._steps > (self._done - 1) * VALIDATIONS // self._steps


class TimeSchedule:
    """As many steps as fit before `deadline`, a reading of `clock`, with room left for the last validation.

    `validation_cost` is an estimate in seconds, which each real validation replaces. A resumed run has some `progress`.
    """

    def __init__(
        self, deadline: float, validation_cost: float, clock: Callable[[], float] = perf_counter, progress: float = 0
    ) -> None:
        self._clock, self._deadline, self.validation_cost = clock, deadline, validation_cost
        self._start = self._mark = clock()
        self._training = self._validating = 0.0
        self._resumed_at = self._validated_at = self.progress = progress

    def stepped(self) -> None:
        step = self._lap()
        next_step = step * (1 if self._training else FIRST_STEP_SHARE)
        self._training += step
        left = self._deadline - self._mark - RESERVE_MARGIN * (self.validation_cost + next_step)
        done = 1.0 if left <= 0 else 1 - (1 - self._resumed_at) * left / (self._training + left)
        self.progress = max(self.progress, done)

    def paused(self, validated: bool) -> None:
        """The time since the last step went into saving, and perhaps into a validation."""
        pause = self._lap()
        if validated:
            self.validation_cost, self._validated_at = pause, self.progress
            self._validating += pause

    def wants_validation(self) -> bool:
        if self.progress == 1:
            return True
        affordable = self._validating <= MAX_VALIDATION_SHARE * (self._mark - self._start)
        fits = self._deadline - self._mark > (1 + 2 * RESERVE_MARGIN) * self.validation_cost
        return self.progress - self._validated_at >= 1 / VALIDATIONS and affordable and fits

    def _lap(self) -> float:
        before, self._mark = self._mark, self._clock()
        return self._mark - before


def fit_to_deadline(
    deadline: float, val: Split, validate: Callable[[Split], object], clock: Callable[[], float] = perf_counter
) -> tuple[TimeSchedule, int]:
    """A schedule, and how many photos of `val` one validation can afford, judged by timing a few."""
    probe = validation_part(val, PROBE_PHOTOS)
    validate(probe[:1])  # the first time includes imports and warming up
    start = clock()
    validate(probe)
    photo_cost, left = (clock() - start) / len(probe), deadline - clock()
    if left <= 0:
        raise OptionError("Loading the model and the photos took all of --time. Allow more seconds.")
    count = min(len(val), max(PROBE_PHOTOS, int(ONE_VALIDATION_SHARE * left / photo_cost)))
    if count < len(val):
        log.warning("To fit --time, validating on %d of %d photos. multibox eval scores them all.", count, len(val))
    predictions_cost = RESERVE_MARGIN * photo_cost * min(count, PREDICTION_PHOTOS)
    return TimeSchedule(deadline - predictions_cost, photo_cost * count, clock), count


def validation_part(val: Split, count: int) -> Split:
    """`count` photos from all over `val`, of which at least one has an object to find."""
    part = spread(val, count)
    if count < len(val) and all(sample.ignored.all() for sample in part):
        part[0] = next(sample for sample in val if not sample.ignored.all())
    return part
