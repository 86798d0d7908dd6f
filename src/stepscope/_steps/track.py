"""One thread's log of events: the hot path, on which a hook only appends a timestamp."""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

from stepscope._steps import operators, sending, stacks
from stepscope._steps.activities import (
    IDLE,
    Activity,
    Authority,
    Event,
    Mark,
    Role,
    Signal,
    waiting_in,
)
from stepscope._steps.device import DeviceClock, DeviceLog
from stepscope._steps.iterators import publish_fetches
from stepscope._steps.publisher import Publisher
from stepscope._steps.suspension import Heartbeat
from stepscope._steps.timeline import Timeline
from stepscope._telemetry import session
from stepscope._telemetry.guard import guarded
from stepscope._telemetry.record import SpanRecord
from stepscope._telemetry.streams import LOCK

_MAX_EVENTS = 1024
_STEPS_A_FOLD = 64


class Whereabouts(NamedTuple):
    activity: Activity
    since: float  # the last event
    inside: bool  # of any activity


class Track:
    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.timeline = Timeline()
        self.loop_stack: stacks.Stack = []  # where the thread stood when a step last ended
        self.kept: deque[SpanRecord] = deque()  # scopes that wait for their step to end
        self.keeps_scopes = False
        self.armed = False
        self.in_forward = False
        self.is_opening = False  # the destinations, which can take seconds on a busy host
        # The outermost open `step`. Weak, since an interrupt can keep it from ever being left.
        self.marked: weakref.ref[Any] | None = None
        self.marked_depth = 0
        self.steps_until_fold = 0
        self._events: deque[Event] | DeviceLog = deque()
        self._log = self._events.append
        self._profilers: list[operators.OperatorProfiler] = []
        self._profiled_step = 0
        self._has_destinations = self._is_announced = False
        self._held: list[sending.Outgoing] = []

    def enter(self, activity: Activity, detail: Any = None) -> None:
        self._log((activity, perf_counter(), detail))

    def leave(self, result: Any = None) -> None:
        self._log((None, perf_counter(), result))
        if len(self._events) > _MAX_EVENTS:
            self.fold()

    @guarded
    def backdate(self, activity: Activity, seconds: float) -> None:
        """The last `seconds`, or all since the last event if that is less, were `activity`."""
        with LOCK:
            events, now = self._events, perf_counter()
            if not isinstance(events, DeviceLog):
                last = events[-1][1] if events else self.timeline.last_event_at
                events.extend([(activity, max(now - seconds, last), None), (None, now, None)])

    def leave_update(self, only_optimizer: bool) -> None:
        """Leave an `UPDATE`, which may have ended a step."""
        self._log((None, perf_counter(), only_optimizer))
        self.steps_until_fold -= 1
        if self.steps_until_fold <= 0:
            self._catch_up()

    def begin_step(self, authority: Authority) -> None:
        """Optional for frameworks: it keeps forward passes in a step from reading as evaluation."""
        if not self.armed:
            self.arm()
        self._log((Signal.BEGIN_STEP, perf_counter(), authority))

    def end_step(self, mark: Mark) -> None:
        self._log((Signal.END_STEP, perf_counter(), mark))
        self.steps_until_fold -= mark.count
        if self.steps_until_fold <= 0:
            self._catch_up()

    def setting_up(self) -> None:
        """What the thread did so far is no part of its first step."""
        session.prepare()
        self._log((Signal.SET_UP, perf_counter(), None))

    def end_loop(self) -> None:
        self._log((Signal.END_LOOP, perf_counter(), None))
        self.armed = self.keeps_scopes = False
        self.steps_until_fold = 0
        self.fold(impatient=True)
        if self._profilers and self.thread is threading.current_thread():
            self._send_profiled()

    @guarded
    def arm(self) -> None:
        """A training loop is starting on this thread: watch it, and keep its scopes for it."""
        if session.in_worker:
            return
        self.armed = self.keeps_scopes = True
        self.loop_stack = stacks.from_frame(sys._getframe(1))
        with LOCK:
            recorder.tracks.add(self)
        for listener in on_arm:
            listener()
        self._is_announced = True
        self._profile_step(recorder.publisher.number + 1)

    def use_clock(self, clock: DeviceClock) -> None:
        """Time later events by an asynchronous device. Call it on the track's own thread."""
        self.fold(impatient=True)
        self._events = DeviceLog(clock)
        self._log = self._events.append

    @property
    def in_marked_step(self) -> bool:
        marked = self.marked
        return marked is not None and marked() is not None

    @property
    def has_clock(self) -> bool:
        return isinstance(self._events, DeviceLog)

    def whereabouts(self) -> Whereabouts:
        """Call it after a fold. A device's timeline lags, so then this asks the host's log."""
        log, timeline = self._events, self.timeline
        if not isinstance(log, DeviceLog):
            return Whereabouts(timeline.activity, timeline.last_event_at, timeline.inside_activity)
        outermost, *inner = log.open_on_host[:] or [IDLE]
        waiting = any(activity.role is Role.WAIT for activity in (outermost, *inner))
        shown = outermost if outermost.absorbs or not inner else inner[-1]
        return Whereabouts(
            waiting_in(outermost.phase) if waiting else shown,
            max(log.logged_at, timeline.last_event_at),
            outermost is not IDLE,
        )

    @guarded
    def fold(self, impatient: bool = False, then: Callable[[Timeline], None] | None = None) -> None:
        if not (impatient or then) and recorder.heartbeat.is_overdue():
            return  # until it is known whether the process was suspended
        with LOCK:
            timeline = self.timeline
            timeline.feed(self._drain(impatient))
            if then:
                then(timeline)
            if timeline.closed and not (self._has_destinations or impatient):
                return  # the first step's own thread is still opening them
            closed, timeline.closed = timeline.closed, []
            traced = recorder.publisher.publish(closed) if closed else []
            if session.started:
                publish_fetches(timeline.fetches)
            trees = sending.gather(self.kept, closed, traced, flush=not self.armed)
            if self._profilers:
                self._held += trees
                return
        sending.send(trees)

    def _drain(self, impatient: bool) -> Iterator[Event]:
        events = self._events
        if isinstance(events, DeviceLog):
            return events.finished(impatient)
        # One at a time, so that an interrupt in the middle of a fold loses no more than one.
        return (events.popleft() for _ in range(len(events)))

    @guarded
    def _catch_up(self) -> None:
        if not (self.armed and self._is_announced):
            self.arm()
        if not session.started:
            self.is_opening = True
            try:
                session.start()
            finally:
                self.is_opening = False
        self._has_destinations = True
        self.loop_stack = stacks.from_frame(sys._getframe(1))
        self.fold()
        publisher = recorder.publisher
        if publisher.policy.profiled:
            self._profile_step(publisher.number + 1)
        session.keep_up()
        self.steps_until_fold = min(
            _STEPS_A_FOLD, publisher.policy.steps_to_next_trace(publisher.number)
        )

    def _profile_step(self, coming: int) -> None:
        """A profiled step's trace is held back until its operators have been read."""
        if self._profilers and coming > self._profiled_step:
            self._send_profiled()
        if not self._profilers and coming in recorder.publisher.policy.profiled:
            self._profiled_step, self._profilers = coming, operators.start()

    def _send_profiled(self) -> None:
        running, self._profilers = self._profilers, []
        held, self._held = self._held, []
        records = operators.finish(running)
        for tree in held:
            if tree.step and tree.step.number == self._profiled_step:
                tree.records.extend(records)
        sending.send(held)


class _Local(threading.local):
    def __init__(self) -> None:
        self.track = Track()


class Recorder:
    """The process's recording state."""

    def __init__(self) -> None:
        self.tracks: set[Track] = set()  # those that have been armed
        self.heartbeat = Heartbeat()
        self._publisher: Publisher | None = None

    @property
    def publisher(self) -> Publisher:
        """Made at the first step, because it reads the settings."""
        self._publisher = self._publisher or Publisher()
        return self._publisher

    def watched(self) -> list[Track]:
        with LOCK:
            return list(self.tracks)

    def reset(self) -> None:
        """Forget all steps, so that the next is the first."""
        with LOCK:
            self.tracks, self._publisher = set(), None
            self.heartbeat.stop()
            local.track = Track()


local = _Local()
recorder = Recorder()
on_arm: list[Callable[[], None]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=recorder.reset)
