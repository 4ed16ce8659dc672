"""How far along a run is, counted in steps or in seconds, and when it validates."""

import logging
from collections.abc import Callable
from time import perf_counter

from multibox.errors import OptionError
from multibox_train.data import Split

log = logging.getLogger("multibox")

WARM_UP = 0.05
VALIDATIONS = 10
MAX_VALIDATION_SHARE = 0.04
ONE_VALIDATION_SHARE = 0.15
RESERVE_MARGIN = 1.5
FIRST_STEP_SHARE = 0.3  # most of the first step is warming up
PROBE_PHOTOS = 8


def learning_rate_factor(progress: float) -> float:
    """A linear warm-up, and no decay: on few photos, averaging the weights generalises better than settling does."""
    return min(1, 0.02 + progress / WARM_UP)


class StepSchedule:
    """A fixed number of steps, validated ten times."""

    def __init__(self, steps: int) -> None:
        self._steps, self._done = steps, 0

    @property
    def progress(self) -> float:
        return self._done / self._steps

    def stepped(self) -> None:
        self._done += 1

    def validated(self) -> None:
        """Validation takes none of the steps."""

    def wants_validation(self) -> bool:
        return self._done * VALIDATIONS // self._steps > (self._done - 1) * VALIDATIONS // self._steps


class TimeSchedule:
    """As many steps as fit before `deadline`, a reading of `clock`, with room left for the last validation.

    `validation_cost` is an estimate in seconds, which each real validation replaces.
    """

    def __init__(self, deadline: float, validation_cost: float, clock: Callable[[], float] = perf_counter) -> None:
        self._clock, self._deadline, self._validation_cost = clock, deadline, validation_cost
        self._start = self._mark = clock()
        self._validating = self._validated_at = self.progress = 0.0

    def stepped(self) -> None:
        next_step = self._lap() * (1 if self.progress else FIRST_STEP_SHARE)
        training = self._mark - self._start - self._validating
        left = self._deadline - self._mark - RESERVE_MARGIN * (self._validation_cost + next_step)
        self.progress = 1.0 if left <= 0 else max(self.progress, training / (training + left))

    def validated(self) -> None:
        self._validation_cost = self._lap()
        self._validating += self._validation_cost
        self._validated_at = self.progress

    def wants_validation(self) -> bool:
        if self.progress == 1:
            return True
        affordable = self._validating <= MAX_VALIDATION_SHARE * (self._mark - self._start)
        fits = self._deadline - self._mark > (1 + 2 * RESERVE_MARGIN) * self._validation_cost
        return self.progress - self._validated_at >= 1 / VALIDATIONS and affordable and fits

    def _lap(self) -> float:
        before, self._mark = self._mark, self._clock()
        return self._mark - before


def fit_to_deadline(
    deadline: float, val: Split, validate: Callable[[Split], object], clock: Callable[[], float] = perf_counter
) -> tuple[TimeSchedule, Split]:
    """A schedule, and as much of `val` as one validation can afford, judged by timing a few photos."""
    probe = _spread([sample for sample in val if sample.labels], PROBE_PHOTOS)
    validate(probe)  # the first time includes imports and warming up
    start = clock()
    validate(probe)
    photo_cost, left = (clock() - start) / len(probe), deadline - clock()
    if left <= 0:
        raise OptionError("Loading the model and the photos took all of --time. Allow more seconds.")
    if photo_cost * len(val) > ONE_VALIDATION_SHARE * left and len(val) > PROBE_PHOTOS:
        part = list(
            dict.fromkeys(probe[:1] + _spread(val, max(PROBE_PHOTOS, int(ONE_VALIDATION_SHARE * left / photo_cost))))
        )
        log.warning("To fit --time, validating on %d of %d photos. multibox eval scores them all.", len(part), len(val))
        val = part
    return TimeSchedule(deadline, photo_cost * len(val), clock), val


def _spread(split: Split, count: int) -> Split:
    count = min(count, len(split))
    return [split[index * len(split) // count] for index in range(count)]
