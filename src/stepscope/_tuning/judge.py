"""What a round's two runs say of a variant."""

import math

from stepscope._dry_run.protocol import LEAST_STEPS
from stepscope._tuning import samples, timing, trial
from stepscope._tuning.record import Record
from stepscope._tuning.trial import Trial
from stepscope._wording import count, duration
from stepscope.advisor._rules.finding import NUMERICS

_PLAIN_GAIN = 2


class Judge:
    def __init__(self, survey: Record, workers: int) -> None:
        """`workers` are the unchanged job's."""
        self._survey, self._epoch, self._workers = survey, timing.period(survey), workers

    def add_round(self, tried: Trial, original: Record, run: Record) -> None:
        tried.failure, tried.detail = self._failure(original, run)
        if not (tried.failure or tried.rounds):
            self._check(tried, original, run)
        if not tried.failure:
            tried.pairs.append((original, run))
            tried.gain = timing.gain([self._paces(tried, *pair) for pair in tried.pairs])

    def _failure(self, original: Record, run: Record) -> tuple[str, str]:
        made = count(len(run.steps), "step")
        if run.is_cut_off:
            is_hung = run.silence > 2 * self._survey.longest_wait
            detail = f"It made {made}, and then none for {duration(run.silence)}."
            return (trial.HUNG if is_hung else trial.OUT_OF_TIME), " ".join(
                [detail, *run.exceptions[-1:]]
            )
        if run.has_failed:
            return (trial.OUT_OF_MEMORY if run.is_out_of_memory else trial.CRASHED), run.error
        if len(run.steps) < max(LEAST_STEPS, 0 if run.could_go_on else len(original.steps) / 2):
            return trial.CRASHED, f"It ended after {made}: {run.cause}"
        return "", ""

    def _check(self, tried: Trial, original: Record, run: Record) -> None:
        read = {target for target, _ in run.passes}
        if any(change.loader and change.target not in read for change in tried.variant.changes):
            tried.failure, tried.detail = trial.NOT_USED, "This run did not read that loader."
        elif difference := samples.difference(self._survey, original, run):
            tried.failure, tried.detail = trial.OTHER_SAMPLES, difference
        elif tried.variant.sets(*NUMERICS):
            if math.isfinite((shift := samples.loss_shift(original, run)) or 0.0):
                tried.loss_shift = shift
            else:
                tried.failure, tried.detail = trial.CRASHED, "The loss is no longer finite."

    def _paces(self, tried: Trial, original: Record, run: Record) -> tuple[float, float]:
        ours, theirs = original.steps[: len(run.steps)], run.steps
        if not self._epoch:  # without an evaluation or an epoch that the original has not come to
            starts = [step for steps in tried.pairs[0][1].passes.values() for step in steps]
            theirs = theirs[: min((step for step in starts if step >= len(ours)), default=None)]
        workers = tried.variant.workers or self._workers
        before = timing.pace(ours, self._epoch, self._workers)
        alike, longer = (
            timing.pace(s, self._epoch, workers) for s in (theirs[: len(ours)], theirs)
        )
        # Later steps may be faster in any variant, so they only refine a gain that is plain.
        return before, longer if before >= alike * _PLAIN_GAIN else max(alike, longer)
