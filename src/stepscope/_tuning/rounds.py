"""Alternates the variants with the original for as long as the budget and the doubt last."""

import math
import os
import time
from collections.abc import Callable

from stepscope._dry_run.protocol import LEAST_STEPS, Plan
from stepscope._errors import InputError
from stepscope._tuning import timing
from stepscope._tuning.candidates import Candidates
from stepscope._tuning.judge import Judge
from stepscope._tuning.record import Record
from stepscope._tuning.runner import Runner
from stepscope._tuning.timing import LEAST_ROUNDS
from stepscope._tuning.trial import OTHER_SAMPLES, OUT_OF_MEMORY, Trial
from stepscope._tuning.variants import Variant
from stepscope.advisor._rules.loader_settings import PERSISTENT, WORKERS

OVERRUN = 1.5  # times the budget, to which a first verdict may take

_LEAST_SECONDS = 1.0  # of the original's steps in a run
_MOST_SHARE = 1 / 25  # of the budget, for those
_FAST_VARIANT_SECONDS = 2.0
_PLANNED_ROUNDS = 3
_SLOWEST = 4  # times the original; a run is ended there
_PATIENCE_FACTOR, _PATIENCE_SECONDS = 3, 10.0  # beyond the original's longest wait for a step
_COMPILE_SECONDS = 20.0  # a guess, for the first run


class Rounds:
    def __init__(
        self,
        runner: Runner,
        survey: Record,
        candidates: Candidates,
        budget: float,
        progress: Callable[[str], object],
    ) -> None:
        self.trials = [Trial(variant) for variant in candidates.variants]
        self._runner, self._survey, self._progress = runner, survey, progress
        self._workers = candidates.workers
        self._judge, self._budget = Judge(survey, candidates.workers), budget
        self._deadline, self._last_moment = survey.began + budget, survey.began + budget * OVERRUN
        start = survey.steps[0] - survey.began
        seconds = (self._deadline - time.monotonic()) / self._planned_runs - start
        seconds = max(min(seconds, budget * _MOST_SHARE), _LEAST_SECONDS)
        self._steps = timing.steps_for(survey, seconds, candidates.workers)
        self._loop_seconds = survey.steps[self._steps - 1] - survey.steps[0]
        self._run_seconds = start + self._loop_seconds  # of the original

    @property
    def needed_budget(self) -> int:
        """For every variant to have its rounds, in whole minutes."""
        seconds = self._survey.seconds + self._planned_runs * self._run_seconds
        beyond = (max(self._seconds(each) - self._run_seconds, 0.0) for each in self.trials)
        seconds += _PLANNED_ROUNDS * sum(beyond)
        return math.ceil(max(seconds, self._budget * OVERRUN) / 60) * 60

    @property
    def _planned_runs(self) -> int:
        """With the original's, and those of the winners together."""
        return _PLANNED_ROUNDS * (len(self.trials) + 1 + (len(self.trials) > 1))

    def play(self) -> None:
        number = 0
        while chosen := self._affordable():
            number += 1
            is_checked = any(not each.rounds for each in chosen)
            order = [None, *chosen] if number % 2 else [*reversed(chosen), None]
            runs = {each: self._run(each, number, is_checked) for each in order}
            if (original := runs[None]).is_cut_off:
                return
            if original.has_failed or len(original.steps) < LEAST_STEPS:
                raise InputError(f"the unchanged job did not run again: {original.cause}")
            self._run_seconds = original.seconds
            for each in chosen:
                self._judge.add_round(each, original, runs[each])
                self._try_milder(each)
            self._combine_winners()

    def _affordable(self) -> list[Trial]:
        """Those for the next round. One that has begun comes before one that has not."""
        waiting = [
            each
            for each in self.trials
            if not (each.is_settled or any(other.beats(each) for other in self.trials))
        ]
        waiting.sort(
            key=lambda t: (t.is_measured, not t.is_combination, t.rounds != 1, -t.gain.speedup)
        )
        chosen: list[Trial] = []
        for each in waiting:
            is_first = not (chosen or any(other.is_measured for other in self.trials))
            limit = self._last_moment if is_first else self._deadline
            if len(chosen) > 1 and not any(other.is_combination for other in self.trials):
                limit -= LEAST_ROUNDS * 2 * self._run_seconds  # for the winners together
            if time.monotonic() + self._cost([*chosen, each]) <= limit:
                chosen.append(each)
        return chosen

    def _cost(self, trials: list[Trial]) -> float:
        """Of another round, or of as many as a verdict needs."""
        rounds = [max(LEAST_ROUNDS - each.rounds, 1) for each in trials]
        own = sum(n * self._seconds(each) for n, each in zip(rounds, trials, strict=True))
        return max(rounds) * self._run_seconds + own

    def _seconds(self, each: Trial) -> float:
        """That its next run should take."""
        if each.pairs:
            return each.pairs[-1][1].seconds
        return self._run_seconds + _COMPILE_SECONDS / LEAST_ROUNDS * each.variant.sets("compile")

    def _run(self, each: Trial | None, number: int, is_checked: bool) -> Record:
        variant = each.variant if each else Variant()
        self._progress(f"round {number}, {variant if each else 'unchanged'}")
        # Compiling takes any time, at the first step or a later one.
        may_take_long = variant.compiles or not each
        plan = Plan(
            os.getpid(),
            variant.overrides,
            steps=max(self._steps, timing.TURNS * variant.workers),
            # A much faster variant goes on, or its steps would be too short a while to time.
            least_seconds=min(self._loop_seconds / 2, _FAST_VARIANT_SECONDS) if each else 0.0,
            most_seconds=math.inf
            if may_take_long
            else max(self._loop_seconds, _LEAST_SECONDS) * _SLOWEST,
            is_checked=is_checked,
        )
        patience = self._survey.longest_wait * _PATIENCE_FACTOR + _PATIENCE_SECONDS
        return self._runner.run(plan, math.inf if may_take_long else patience, self._last_moment)

    def _try_milder(self, failed: Trial) -> None:
        variant = failed.variant
        if failed.failure == OUT_OF_MEMORY and variant.workers // 2 > self._workers:
            self.trials.append(Trial(variant.with_value(WORKERS, variant.workers // 2)))
        # Persistence alone may be the cause, by missing a change between epochs.
        may_be_stale = variant.workers and variant.sets(PERSISTENT) and timing.period(self._survey)
        if failed.failure == OTHER_SAMPLES and may_be_stale:
            self.trials.append(Trial(variant.without(PERSISTENT)))

    def _combine_winners(self) -> None:
        winners = [each for each in self.trials if each.has_won and not each.is_combination]
        winners.sort(key=lambda each: -each.gain.speedup)
        together = Variant.together(each.variant for each in winners)
        tried = [each.variant for each in self.trials if each.has_won or each.is_combination]
        if winners and not any(variant.subjects >= together.subjects for variant in tried):
            self.trials.append(Trial(together, is_combination=True))
