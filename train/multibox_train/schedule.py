"""How far along a run is, counted in steps or in seconds, and when it validates."""

import math
from collections.abc import Callable
from time import perf_counter

WARM_UP = 0.05
VALIDATIONS = 10
MAX_VALIDATION_SHARE = 0.04
RESERVE_MARGIN = 1.5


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

    `steps_per_validation` guesses a validation's cost, until one has been timed.
    """

    def __init__(self, deadline: float, steps_per_validation: float, clock: Callable[[], float] = perf_counter) -> None:
        self._clock, self._deadline, self._steps_per_validation = clock, deadline, steps_per_validation
        self._start = self._mark = clock()
        self._step_cost = math.inf
        self._validation_cost: float | None = None
        self._validating = self._validated_at = self.progress = 0.0

    def stepped(self) -> None:
        last_step = self._lap()
        self._step_cost = min(self._step_cost, last_step)  # the first steps are slowed by warming up
        training = self._mark - self._start - self._validating
        left = self._deadline - self._mark - RESERVE_MARGIN * (self._expected_validation() + last_step)
        self.progress = 1.0 if left <= 0 else max(self.progress, training / (training + left))

    def validated(self) -> None:
        self._validation_cost = self._lap()
        self._validating += self._validation_cost
        self._validated_at = self.progress

    def wants_validation(self) -> bool:
        if self.progress == 1:
            return True
        affordable = self._validating <= MAX_VALIDATION_SHARE * (self._mark - self._start)
        fits = self._deadline - self._mark > (1 + 2 * RESERVE_MARGIN) * self._expected_validation()
        return self.progress - self._validated_at >= 1 / VALIDATIONS and affordable and fits

    def _expected_validation(self) -> float:
        return self._step_cost * self._steps_per_validation if self._validation_cost is None else self._validation_cost

    def _lap(self) -> float:
        before, self._mark = self._mark, self._clock()
        return self._mark - before
