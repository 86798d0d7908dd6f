"""Says that a loop hangs, while it hangs. It never touches the job."""

import time
from dataclasses import dataclass

from stepscope import _names as names
from stepscope._diagnostics import locations, stacks
from stepscope._export.record import SpanRecord
from stepscope._metrics.own import OwnMetrics
from stepscope._recording.events import Role
from stepscope._recording.loop import Loop
from stepscope._runtime import settings
from stepscope._runtime.guard import warn

MIN_SECONDS = 60.0
USUAL_STEPS = 20
_WORKING_SHARE = 0.25  # of a core
_MAY_TAKE_LONG = (names.COMPILE, *names.PAUSES)


@dataclass
class _Stall:
    since: float
    counted_until: float
    metrics: OwnMetrics
    labels: tuple[str, ...]

    def count(self, until: float) -> None:
        if until > self.counted_until:
            seconds, self.counted_until = until - self.counted_until, until
            self.metrics.counter(names.STALL_TIME, *self.labels).increase_by(seconds)
        self.metrics.gauge(names.STALL_AGE).set(round(until - self.since, 1))


class StallDetector:
    """Any event is progress; so is work on the CPU, in the phases that may rightly take long."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._runtime = loop, loop.runtime
        self._fixed_seconds = settings.STALL_SECONDS.get()
        self._stall: _Stall | None = None
        self._worked_at = self._progress_at = 0.0
        self._suspensions: list[tuple[float, float]] = []
        self._cpu = (loop.runtime.clock(), time.process_time())

    @property
    def is_stalled(self) -> bool:
        return self._stall is not None

    def check(self, now: float) -> None:
        progress_at = max(self._loop.position().since, self._last_work(now))
        if self._loop.inference and not self._loop.position().inside:
            progress_at = now  # a server or a prompt may wait for its next request for ever
        if progress_at > self._progress_at:
            if self._stall:
                self._end(self._stall, progress_at)
            self._progress_at = progress_at
        self._suspensions = [(a, b) for a, b in self._suspensions if b > progress_at]
        since = progress_at + sum(b - max(a, progress_at) for a, b in self._suspensions)
        if self._stall:
            self._stall.count(now)
        elif now - since > self._limit():
            self._stall = self._begin(since, now)

    def excuse(self, start: float, end: float) -> None:
        """The process was suspended, so it could make no progress."""
        self._suspensions.append((start, end))
        if self._stall:
            self._stall.since += end - start
            self._stall.counted_until += end - start

    def _limit(self) -> float:
        usual = self._loop.publisher.policy.usual_seconds
        return self._fixed_seconds or max(MIN_SECONDS, USUAL_STEPS * usual)

    def _last_work(self, now: float) -> float:
        (checked_at, used), self._cpu = self._cpu, (now, time.process_time())
        activity, looping = self._loop.position().activity, self._loop.detector.looping
        first_pass = not looping and activity.phase not in (names.DATA, names.OTHER)
        patient = activity.role is not Role.WAIT and (
            activity.phase in _MAY_TAKE_LONG or first_pass
        )
        if patient and self._cpu[1] - used > (now - checked_at) * _WORKING_SHARE:
            self._worked_at = now
        return self._worked_at

    def _begin(self, since: float, now: float) -> _Stall:
        loop, runtime = self._loop, self._runtime
        runtime.start()
        activity, metrics = loop.position().activity, loop.metrics
        stack = stacks.of_thread(loop.thread.ident or 0)
        location = locations.of_stack(stack, {frame.code for frame in loop.call_stack})
        report = f"training thread:\n{locations.describe(stack)}"
        stuck = runtime.loops.loaders.stuck_workers(now)
        for worker in stuck:
            report += f"\n{worker.name}, for {now - worker.since:.0f} s:\n{worker.stack}"
        if activity.loader and stuck:
            location = stuck[0].location
        waiting, step = activity.role is Role.WAIT, loop.publisher.number + 1
        of_loop = "".join(f" of loop {label}" for _, label in metrics.labels)
        warn(
            f"stall on rank {runtime.identity.rank_and_size()[0]}: step {step}{of_loop} has made "
            f"no progress for {now - since:.0f} s, "
            f"{'waiting for other ranks' if waiting else 'stuck'} in {activity.phase}, "
            f"at {location}\n{report}"
        )
        attributes = {names.STEP: step, names.PHASE: activity.phase, names.STACKS: report}
        attributes |= {names.FUNCTION: location.function, **runtime.identity.attributes()}
        attributes |= dict(metrics.labels)
        runtime.send(SpanRecord(names.STALL_SPAN, since, now, attributes, "stall"))
        work = location.work if location.work == names.INHERITED_LOCK else ""
        labels = activity.phase, *location.labels(), "true" * waiting, work
        stall = _Stall(since, since, metrics, labels)
        stall.count(now)
        runtime.flush_soon()
        return stall

    def _end(self, stall: _Stall, at: float) -> None:
        with self._runtime.lock:
            stall.count(at)
            stall.metrics.gauge(names.STALL_AGE).set(0)
        self._stall = None
        warn(f"the stall ended after {at - stall.since:.0f} s")
