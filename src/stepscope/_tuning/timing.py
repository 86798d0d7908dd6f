"""Which steps are timed, and what several rounds say of a gain."""

import math
import statistics
from typing import NamedTuple

from stepscope._dry_run.protocol import LEAST_STEPS
from stepscope._tuning.record import Record

LEAST_ROUNDS = 2
LEAST_GAIN = 1.05
TURNS = 6  # batches that each worker makes in a run; half are warm-up, since two wait in its queue

_WARMUP_STEPS = 3
# Student's t for 95%, with 2, 4, 6 ... degrees of freedom.
_T = (4.303, 2.776, 2.447, 2.306, 2.228, 2.179, 2.145)
MOST_ROUNDS = len(_T) + 1
_LEAST_SPREAD = 0.02  # between runs; two or three may agree by chance


class Gain(NamedTuple):
    speedup: float
    low: float
    high: float

    @property
    def is_real(self) -> bool:
        return self.low > 1 and self.speedup >= LEAST_GAIN


def period(survey: Record) -> int:
    """The steps after which the job's epochs and evaluations come round; 0 if none has."""
    starts = [sorted({0, *steps}) for steps in survey.passes.values()]
    gaps = [steps[-1] - steps[-2] for steps in starts if len(steps) > 1]
    return max((gap for gap in gaps if gap + _WARMUP_STEPS <= len(survey.steps)), default=0)


def steps_for(survey: Record, seconds: float, workers: int) -> int:
    """How many steps the original needs."""
    in_time = sum(at <= survey.steps[_WARMUP_STEPS - 1] + seconds for at in survey.steps)
    wanted = max(in_time, 3 * LEAST_STEPS, TURNS * workers, 2 * period(survey) + _WARMUP_STEPS)
    return min(wanted, len(survey.steps))


def window(steps: int, epoch: int, workers: int) -> tuple[int, int]:
    """The steps from whose end to whose end a run is timed, counted from 1.

    It leaves out the warm-up and the batches that were made during it. Its length is whole epochs,
    or else whole turns of the workers, whose batches come in bursts.
    """
    whole = epoch if 0 < epoch <= steps - _WARMUP_STEPS else max(min(workers, steps - 1), 1)
    warmup = max(_WARMUP_STEPS, steps // 4, min(TURNS * workers, steps) // 2)
    return steps - max((steps - warmup) // whole, 1) * whole, steps


def pace(steps: list[float], epoch: int, workers: int) -> float:
    """Seconds per step."""
    first, last = window(len(steps), epoch, workers)
    return (steps[last - 1] - steps[first - 1]) / (last - first)


def gain(paces: list[tuple[float, float]]) -> Gain:
    """From the original's and the variant's pace in each round."""
    original, variant = (list(map(math.log, each)) for each in zip(*paces, strict=True))
    mean = statistics.fmean(original) - statistics.fmean(variant)
    if len(paces) < LEAST_ROUNDS:
        return Gain(math.exp(mean), 0.0, math.inf)
    variance = sum(max(statistics.variance(logs), _LEAST_SPREAD**2) for logs in (original, variant))
    margin = _T[len(paces) - LEAST_ROUNDS] * math.sqrt(variance / len(paces))
    return Gain(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def later_start(original: Record, variant: Record) -> float:
    """How many seconds longer the variant takes to get through its warm-up."""
    ours, theirs = (run.steps[_WARMUP_STEPS - 1] - run.began for run in (original, variant))
    return theirs - ours
