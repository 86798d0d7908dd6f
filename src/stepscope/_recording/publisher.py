"""Turns one loop's steps into metrics, which cover them all, and picks those to trace."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from stepscope import _names as names
from stepscope._metrics.own import OwnMetrics
from stepscope._recording.anatomy import ModelTable
from stepscope._recording.events import Role
from stepscope._recording.functions import FunctionTable
from stepscope._recording.segment import Sampled, Segment
from stepscope._recording.steps import Steps, total
from stepscope._recording.trace_policy import TracePolicy

if TYPE_CHECKING:
    from stepscope._recording.loops import Loops

WARMUP_STEPS = 3


class Traced(NamedTuple):
    """A step to be sent. Its duration is recorded then, so that it can point to the trace."""

    segment: Segment
    number: int
    repeats: int
    seconds: float
    slow: bool
    metrics: OwnMetrics
    ordinal: int  # among its loop's steps in this process, whatever a framework calls it


class Publisher:
    """One for each loop that reports tell apart. Call it under the lock."""

    def __init__(self, loops: "Loops", metrics: OwnMetrics, policy: TracePolicy) -> None:
        self.metrics = metrics
        self.policy = policy
        self.is_inference = (names.LOOP, names.INFERENCE) in metrics.labels
        self.number = self.steps = 0
        self.steps_at_once = 1
        self._resumed: int | None = None
        self.phase_seconds: dict[str, float] = defaultdict(float)
        self._loops = loops
        self.functions = FunctionTable(metrics)
        self.model = ModelTable(metrics)
        self.probed_from = self.probed_until = math.inf  # the latest probe, which slows its steps
        self._is_evaluating = False
        self._longest_collecting = 0.0
        self._warmup_left = WARMUP_STEPS
        self._worst = dict.fromkeys(names.PHASES, (0.0, 0.0))  # the second worst, and the worst

    def publish(self, steps: Steps) -> dict[int, Traced]:
        """Returns the steps to trace, by row."""
        rows, by_phase = len(steps.marks), defaultdict(list)
        for activity, column in steps.seconds.items():
            by_phase[activity.phase].append(column)
        phases = {phase: total(columns, rows) for phase, columns in by_phase.items()}
        warmup = self._publish_warmup(steps, phases) if self._warmup_left else []
        durations = total([c for phase, c in phases.items() if phase not in names.PAUSES], rows)
        probed = range(
            bisect_right(steps.ends, self.probed_from),
            bisect_left(steps.starts, self.probed_until),
        )
        if any(saving := phases.get(names.CHECKPOINT, ())):
            self._publish_checkpoints(steps, saving)
        numbers, traced = self._publish_steps(steps, durations, probed)
        if not self.metrics.labels:
            self._publish_resumption(steps.marks[-1].number is not None)
        self._publish_totals(steps, warmup)
        for phase, column in phases.items():
            if max(column) > self._worst[phase][0]:
                is_slowed = phase in (*names.MODEL_PHASES, names.OTHER)
                self._publish_spikes(
                    phase, column, numbers, [*warmup, *probed] if is_slowed else warmup
                )
        if names.EVALUATION in phases or self._is_evaluating:
            self._count_evaluations(steps, phases.get(names.EVALUATION, [0.0] * rows))
        for row, sampled in steps.sampled.items():
            if row not in warmup:
                self.functions.add_samples(sampled)
                self._publish_collecting(sampled)
        return traced

    def _publish_resumption(self, is_numbered: bool) -> None:
        """A trainer's numbers are of no use unless they go up by one with each step."""
        if is_numbered and (before := self.number - self.steps) != self._resumed:
            self._resumed = before if self._resumed is None else -1
            self.metrics.gauge(names.RESUMED_STEP).set(self._resumed)

    def _publish_checkpoints(self, steps: Steps, column: Sequence[float]) -> None:
        """A checkpoint holds the step in which it falls only if it comes after the model's work."""
        rows = [row for row, seconds in enumerate(column) if seconds]
        self.metrics.counter(names.CHECKPOINTS).increase_by(len(rows))
        began = steps.segment(rows[-1]).began
        saved_at = max(at for activity, at in began.items() if activity.phase == names.CHECKPOINT)
        work = [at for activity, at in began.items() if activity.phase in names.MODEL_PHASES]
        held = steps.marks[: rows[-1] + (max(work, default=0.0) < saved_at)]
        saved = self._loops.steps + sum(mark.count for mark in held)
        self.metrics.gauge(names.CHECKPOINT_STEP).set(saved)
        self._loops.note_checkpoint()

    def _count_evaluations(self, steps: Steps, column: list[float]) -> None:
        """A long one comes in parts, with no step between them."""
        for mark, seconds in zip(steps.marks, column, strict=True):
            if seconds and not self._is_evaluating:
                self.metrics.counter(names.EVALUATIONS).increase_by(1)
            self._is_evaluating = not mark.count and (self._is_evaluating or bool(seconds))

    def _publish_collecting(self, sampled: Sampled) -> None:
        paused = [(activity, seconds) for (activity, at), seconds in sampled.items() if not at]
        for activity, seconds in paused:
            self.metrics.counter(names.GC_TIME, activity.phase).increase_by(seconds)
        if (seconds := sum(seconds for _, seconds in paused)) > self._longest_collecting:
            self._longest_collecting = seconds
            self.metrics.gauge(names.GC_LONGEST).set(seconds)

    def _publish_warmup(self, steps: Steps, phases: dict[str, list[float]]) -> list[int]:
        rows = [row for row, mark in enumerate(steps.marks) if mark.count][: self._warmup_left]
        self._warmup_left -= len(rows)
        for row in rows:
            self.metrics.counter(names.WARMUP_STEPS).increase_by(steps.marks[row].count)
            for phase, column in phases.items():
                if column[row] and phase not in names.PAUSES:
                    self.metrics.counter(names.WARMUP_TIME, phase).increase_by(column[row])
        return rows

    def _publish_steps(
        self, steps: Steps, durations: list[float], probed: range
    ) -> tuple[list[int], dict[int, Traced]]:
        numbers: list[int] = []
        traced: dict[int, Traced] = {}
        untraced: list[float] = []
        number, done, samples, judge = self.number, 0, 0, self.policy.judge
        for (_, count, given, marked), seconds, end, fetched in zip(
            steps.marks, durations, steps.ends, steps.samples, strict=True
        ):
            if count:
                number = number + count if given is None else given
                done += count
                samples += fetched if marked is None else marked
                seconds = seconds / count if seconds > 0 else 0.0
                is_traced, slow = judge(number, count, seconds, end, len(numbers) in probed)
                if is_traced:
                    segment = steps.segment(row := len(numbers))
                    ordinal = self.steps + done
                    traced[row] = Traced(
                        segment, number, count, seconds, slow, self.metrics, ordinal
                    )
                else:
                    untraced += [seconds] * count
            numbers.append(number)
        self.number, self.steps = number, self.steps + done
        if done:
            self.metrics.counter(names.STEPS).increase_by(done)
            self.steps_at_once = steps.marks[-1].count or self.steps_at_once
        if samples:
            self.metrics.counter(names.SAMPLES).increase_by(int(samples))
        if untraced:
            self.metrics.sampler(names.STEP_DURATION).add_traced(untraced, None)
        return numbers, traced

    def _publish_totals(self, steps: Steps, warmup: list[int]) -> None:
        counter = self.metrics.counter
        for activity, column in steps.seconds.items():
            if (seconds := sum(column)) <= 0:
                continue
            phase = activity.phase
            self.phase_seconds[phase] += seconds
            counter(names.PHASE_TIME, phase).increase_by(seconds)
            if activity.loader:
                self._loops.loaders.credit(activity.loader, self.metrics)
                wait = counter(names.LOADER_WAIT, activity.loader, phase, activity.part)
                wait.increase_by(seconds)
            # Ranks that start at different times are no stragglers.
            elif activity.role is Role.WAIT and (
                seconds := seconds - sum(column[r] for r in warmup)
            ):
                counter(names.COMMUNICATION_TIME, phase).increase_by(max(seconds, 0.0))

    def _publish_spikes(
        self, phase: str, column: list[float], numbers: list[int], left_out: list[int]
    ) -> None:
        second, worst = self._worst[phase]
        for row, seconds in enumerate(column):
            if seconds > second and row not in left_out:
                if seconds > worst:
                    self.metrics.gauge(names.SPIKE_STEP, phase).set(numbers[row])
                second, worst = self._worst[phase] = min(seconds, worst), max(seconds, worst)
                self.metrics.gauge(names.SPIKE_TIME, phase).set(worst - second)
