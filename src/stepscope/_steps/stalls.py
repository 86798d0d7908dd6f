"""Says that a loop hangs, while it hangs. It never touches the job."""

import time
from dataclasses import dataclass

from stepscope import _names as names
from stepscope._metrics import own
from stepscope._steps import loaders, places, sending, stacks
from stepscope._steps.activities import Role
from stepscope._steps.track import Track, recorder
from stepscope._telemetry import identity, session, settings
from stepscope._telemetry.guard import warn
from stepscope._telemetry.record import SpanRecord

MIN_SECONDS = 60.0
USUAL_STEPS = 20
_WORKING_SHARE = 0.25  # of a core
_MAY_TAKE_LONG = (names.COMPILE, *names.PAUSES)


@dataclass
class _Stall:
    since: float
    counted_until: float
    labels: tuple[str, ...]


class StallWatch:
    """Any event is progress; so is work on the CPU, in the phases that may rightly take long."""

    def __init__(self) -> None:
        self._fixed_seconds = settings.STALL_SECONDS.get()
        self._stall: _Stall | None = None
        self._worked_at = 0.0
        self._progress_at = 0.0
        self._suspensions: list[tuple[float, float]] = []
        self._cpu = (time.perf_counter(), time.process_time())

    def check(self, track: Track, now: float) -> None:
        progress_at = max(track.whereabouts().since, self._last_work(track, now))
        if progress_at > self._progress_at:
            if self._stall:
                self._end(self._stall, progress_at)
            self._progress_at = progress_at
        self._suspensions = [(a, b) for a, b in self._suspensions if b > progress_at]
        since = progress_at + sum(b - max(a, progress_at) for a, b in self._suspensions)
        if self._stall is None and now - since > self._limit():
            self._stall = self._begin(track, since, now)
        if self._stall:
            self._count(self._stall, now)
            own.gauge(names.STALL_AGE).set(round(now - since, 1))

    def excuse(self, start: float, end: float) -> None:
        """The process was suspended, so it could make no progress."""
        self._suspensions.append((start, end))
        if self._stall:
            self._stall.since += end - start
            self._stall.counted_until += end - start

    def _limit(self) -> float:
        usual = recorder.publisher.policy.usual_seconds
        return self._fixed_seconds or max(MIN_SECONDS, USUAL_STEPS * usual)

    def _last_work(self, track: Track, now: float) -> float:
        (checked_at, used), self._cpu = self._cpu, (now, time.process_time())
        activity = track.whereabouts().activity
        first_pass = not track.timeline.looping and activity.phase not in (names.DATA, names.OTHER)
        patient = (
            activity.phase in _MAY_TAKE_LONG or first_pass
        ) and activity.role is not Role.WAIT
        if patient and self._cpu[1] - used > (now - checked_at) * _WORKING_SHARE:
            self._worked_at = now
        return self._worked_at

    def _begin(self, track: Track, since: float, now: float) -> _Stall:
        session.start()
        activity = track.whereabouts().activity
        stack = stacks.of_thread(track.thread.ident or 0)
        place = places.of_stack(stack, {frame.code for frame in track.loop_stack})
        report = f"training thread:\n{places.describe(stack)}"
        stuck = loaders.stuck_workers(now)
        for worker in stuck:
            report += f"\n{worker.name}, for {now - worker.since:.0f} s:\n{worker.stack}"
        if activity.loader and stuck:
            place = stuck[0].place
        waiting = activity.role is Role.WAIT
        step = recorder.publisher.number + 1
        warn(
            f"stall on rank {identity.rank_and_size()[0]}: step {step} has made no progress for "
            f"{now - since:.0f} s, {'waiting for other ranks' if waiting else 'stuck'} in "
            f"{activity.phase}, at {place}\n{report}"
        )
        attributes = {names.STEP: step, names.PHASE: activity.phase, names.STACKS: report}
        attributes |= {names.FUNCTION: place.function, **identity.attributes()}
        sending.send_alone(SpanRecord(names.STALL_SPAN, since, now, attributes, "stall"))
        stall = _Stall(since, since, (activity.phase, *place.labels(), "true" * waiting))
        self._count(stall, now)
        own.gauge(names.STALL_AGE).set(round(now - since, 1))
        session.flush_soon()
        return stall

    def _end(self, stall: _Stall, at: float) -> None:
        self._count(stall, at)
        self._stall = None
        own.gauge(names.STALL_AGE).set(0)
        warn(f"the stall ended after {at - stall.since:.0f} s")

    def _count(self, stall: _Stall, until: float) -> None:
        if until > stall.counted_until:
            own.counter(names.STALL_TIME, *stall.labels).increase_by(until - stall.counted_until)
            stall.counted_until = until
