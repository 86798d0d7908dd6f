"""Says that a loop hangs, while it hangs. It never touches the job."""

import sys
import threading
import time
import traceback
from dataclasses import dataclass
from typing import Any

from stepscope import _names as names
from stepscope._diagnostics import locations, peers, stacks
from stepscope._export.record import SpanRecord
from stepscope._metrics.own import OwnMetrics
from stepscope._recording.events import Activity, Role, Signal
from stepscope._recording.loop import Loop
from stepscope._runtime import settings
from stepscope._runtime.guard import warn

MIN_SECONDS = 60.0
USUAL_STEPS = 20
_WORKING_SHARE = 0.25  # of a core
_SECONDS_TO_UNWIND = 15.0  # from a signal that breaks a wait to the end of the process
_MAY_TAKE_LONG = (names.COMPILE, *names.PAUSES)
_STATES = {
    peers.WAITS: "waiting for other ranks",
    names.PERHAPS: "perhaps waiting for other ranks",
    "": "stuck",
}


@dataclass
class _Stall:
    since: float
    counted_until: float
    metrics: OwnMetrics
    labels: tuple[str, ...] = ()
    attributes: dict[str, Any] | None = None
    frame: stacks.Frame | None = None  # the user's innermost
    next_event_at: float | None = None
    went_on: bool = False
    earlier_events: int = 0  # to come, which a device may have reached after the stall began

    def observe(self, flat: list[Any]) -> None:
        """An exception that breaks the wait makes events too, but starts no work on the model."""
        for kind, at, detail in zip(flat[::3], flat[1::3], flat[2::3], strict=True):
            if kind is Signal.DEVICE_BUSY or kind is Signal.DEVICE_IDLE:
                continue
            if self.earlier_events:
                self.earlier_events -= 1
            elif at > self.since and not self.went_on:
                self.next_event_at = self.next_event_at or at
                is_work = isinstance(kind, Activity) and kind.phase in names.MODEL_PHASES
                self.went_on = is_work or (kind is Signal.END_STEP and detail.count > 0)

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
        self._latest: _Stall | None = None  # until the loop has gone on
        self._worked_at = self._progress_at = 0.0
        self._suspensions: list[tuple[float, float]] = []
        self._cpu = (loop.runtime.clock(), time.process_time())

    @property
    def has_stalled(self) -> bool:
        """And has not gone on since."""
        return self._latest is not None

    def check(self, now: float) -> None:
        progress_at = max(self._loop.position().since, self._last_work(now))
        if self._loop.inference and not self._loop.position().inside:
            progress_at = now  # a server or a prompt may wait for its next request for ever
        if progress_at > self._progress_at:
            if self._stall:
                self._end(self._stall, self._stall.next_event_at or progress_at)
            self._progress_at = progress_at
        if self._latest and self._latest.went_on and not self._stall:
            self._latest = self._loop.detector.observer = None
        self._suspensions = [(a, b) for a, b in self._suspensions if b > progress_at]
        since = progress_at + sum(b - max(a, progress_at) for a, b in self._suspensions)
        if self._stall:
            self._stall.count(now)
        elif self._loop.is_running and now - since > self._limit():
            self._stall = self._latest = self._begin(since, now)

    def settle(self, state: str) -> None:
        """The process ends."""
        if not (stall := self._latest):
            return
        loop, now = self._loop, self._runtime.clock()
        loop.aggregate(impatient=True)
        if self._ends_stuck(stall, state, now):
            stall.count(now if self._stall else stall.counted_until)
        elif self._stall:
            self._end(stall, stall.next_event_at or now)

    def _ends_stuck(self, stall: _Stall, state: str, now: float) -> bool:
        thread = self._loop.thread
        is_free = thread is threading.current_thread() or not thread.is_alive()
        if stall.went_on or (state == names.FINISHED and is_free):
            return False
        if (unwound := getattr(sys, "last_traceback", None)) and stall.frame and is_free:
            lines = {(frame.f_code, line) for frame, line in traceback.walk_tb(unwound)}
            return (stall.frame.code, stall.frame.line) in lines
        return bool(self._stall) or now - stall.counted_until < _SECONDS_TO_UNWIND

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
        is_busy = self._cpu[1] - used > (now - checked_at) * _WORKING_SHARE
        # CUDA keeps a core busy while it waits.
        if patient and is_busy and peers.waiting(self._loop, self._stack()) != peers.WAITS:
            self._worked_at = now
        return self._worked_at

    def _stack(self) -> stacks.Stack:
        return stacks.of_thread(self._loop.thread.ident or 0)

    def _begin(self, since: float, now: float) -> _Stall:
        loop, runtime = self._loop, self._runtime
        activity, metrics = loop.position().activity, loop.metrics
        stall = _Stall(since, since, metrics)
        with runtime.lock:  # first, since the loop may go on at any time
            stall.earlier_events = loop.unread_events if loop.clock else 0
            loop.detector.observer = stall.observe
        runtime.start()
        stack = self._stack()
        location = locations.of_stack(stack, {frame.code for frame in loop.call_stack})
        report = f"training thread:\n{locations.describe(stack)}"
        stuck = runtime.loops.loaders.stuck_workers(now)
        for worker in stuck:
            report += f"\n{worker.name}, for {now - worker.since:.0f} s:\n{worker.stack}"
        waiting, (_, step, _) = peers.waiting(loop, stack), loop.coming_step()
        if activity.loader and stuck:
            location, waiting = stuck[0].location, ""
        of_loop = "".join(f" of loop {label}" for _, label in metrics.labels)
        warn(
            f"stall on rank {runtime.identity.rank_and_size()[0]}: step {step}{of_loop} has made "
            f"no progress for {now - since:.0f} s, {_STATES[waiting]} in {activity.phase}, "
            f"at {location}\n{report}"
        )
        attributes = {names.STEP: step, names.PHASE: activity.phase}
        attributes |= {names.FUNCTION: location.function, **runtime.identity.attributes()}
        attributes |= dict(metrics.labels)
        work = location.work if location.work == names.INHERITED_LOCK else ""
        labels = activity.phase, *location.labels(), waiting, work
        frame = next((frame for frame in stack if locations.is_users(frame.code)), None)
        stall.labels, stall.attributes, stall.frame = labels, attributes, frame
        with_stacks = {**attributes, names.STACKS: report}
        self._send(SpanRecord(names.STALL_SPAN, since, now, with_stacks, "stall"))
        metrics.gauge(names.STALL_STEP).set(step)
        stall.count(now)
        runtime.output.flush_soon()
        return stall

    def _end(self, stall: _Stall, at: float) -> None:
        with self._runtime.lock:
            stall.count(at)
            stall.metrics.gauge(names.STALL_AGE).set(0)
        self._stall = None
        self._send(SpanRecord(names.RECOVERED_SPAN, stall.since, at, stall.attributes))
        self._runtime.output.flush_soon()
        warn(f"the stall ended after {at - stall.since:.0f} s")

    def _send(self, record: SpanRecord) -> None:
        (self._runtime.run_trace or self._runtime.output).send(record)
