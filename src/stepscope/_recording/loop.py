"""One thread's training loop. On the hot path, a hook only appends to its event buffer."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stepscope._export.record import SpanRecord
from stepscope._metrics.own import OwnMetrics
from stepscope._recording import traces
from stepscope._recording.buffer import HostBuffer, Position
from stepscope._recording.detector import StepDetector
from stepscope._recording.device import DeviceBuffer, DeviceClock
from stepscope._recording.events import (
    DETECTED,
    NO_BATCH,
    ONE_STEP,
    Activity,
    Authority,
    Mark,
    Signal,
)
from stepscope._recording.inference import Inference
from stepscope._recording.nesting import Nesting
from stepscope._recording.operators import StepProfiler
from stepscope._recording.probes import Prober
from stepscope._recording.publisher import Publisher
from stepscope._recording.steps import Steps
from stepscope._recording.trials import Trials
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from stepscope._diagnostics.call_sites import Chain
    from stepscope._diagnostics.stacks import Stack
    from stepscope._runtime.runtime import Runtime

_MAX_BUFFERED = 3 * 4096
_FIRST_CALLS = 8  # of models, whose places are noted when a loop starts
# Only the loop's thread may poll a device. Short polls hide behind its queue, and lag little.
_SECONDS_BETWEEN_POLLS = 0.1


class Loop:
    """A thread keeps it for life. Each of its trials has another `publisher`."""

    def __init__(self, runtime: "Runtime") -> None:
        self.runtime = runtime
        self.thread = threading.current_thread()
        self.detector = StepDetector()
        self.trials = Trials(self)
        self.call_stack: Stack = []  # where the thread stood when a step last ended
        self.model_calls: frozenset[Chain] = frozenset()  # where a model was given a batch
        self.calls_to_note = 0
        # For a step whose end no hook sees. It is given the id of the model that runs next, if any.
        self.has_ended: Callable[[int | None], bool] | None = None
        self.updates_by_hand = False
        self.inference = Inference(self) if self.thread is threading.main_thread() else None
        self.kept: deque[SpanRecord] = deque()  # scopes that wait for their step to end
        self.keeps_scopes = self.is_running = self.in_forward = False
        self.trains = False  # it has, or has set up to
        self.is_opening = False  # the sinks, which can take seconds on a busy host
        # The outermost open `step`. Weak, since an interrupt can keep it from ever being left.
        self.marked: weakref.ref[Any] | None = None
        self.marked_depth = 0
        self.open_updates = self.ended_updates = 0  # kept by the instrumentors that need them
        self.devices: list[Any] = []  # a framework's asynchronous ones, which the model is on
        self.probe: Any = None  # an instrumentor's, during a probed step
        self.steps_until_batch = 0
        self._now = runtime.clock
        self._events: HostBuffer | DeviceBuffer = HostBuffer()
        self._append: Callable[[Any], None] = self._events.log
        self._publisher: Publisher | None = None
        self._profiler = StepProfiler(runtime)
        self._prober = Prober(runtime)
        self._nesting = Nesting(self)
        self.counted_until = 0.0
        self._has_sinks = self._is_announced = False

    def enter(self, activity: Activity, detail: Any = None) -> None:
        self._append((activity, self._now(), detail))

    def leave(self, result: Any = None) -> None:
        self._append((None, self._now(), result))
        if len(self._events) > _MAX_BUFFERED:
            self.aggregate()

    def leave_update(self, only_optimizer: bool) -> None:
        """Leave an `UPDATE`, which may have ended a step."""
        if self.inference:
            self.inference.end()
        self._append((None, self._now(), only_optimizer))
        self.steps_until_batch -= 1
        if self.steps_until_batch <= 0:
            self._end_batch()

    def fetch(
        self,
        activity: Activity,
        site: object,
        measure: Callable[[Any], tuple[int, int] | None],
        get: Callable[[Any], Any],
        source: Any,
    ) -> Any:
        """Time `get(source)`, a batch. `measure` is guarded, and gives samples and bytes."""
        size = None
        self._append((activity, self._now(), site))
        try:
            batch = get(source)
            size = measure(batch) or (0, 0)
            return batch
        finally:
            self.leave(None if size is NO_BATCH else size)

    def begin_step(self, authority: Authority = Authority.FRAMEWORK) -> None:
        """Optional for frameworks: it keeps forward passes in a step from reading as evaluation."""
        if self.inference:
            self.inference.end()
        if not self.is_running:
            self.start()
        elif self._nesting.step:
            self._nesting.restore()
        self._append((Signal.BEGIN_STEP, self._now(), authority))

    def end_step(self, mark: Mark = ONE_STEP) -> None:
        if self.inference:
            self.inference.end()
        self._append((Signal.END_STEP, self._now(), mark))
        self.steps_until_batch -= mark.count
        if self.steps_until_batch <= 0:
            self._end_batch(mark.authority)

    def take_back(self, ended_updates: int) -> None:
        """Another thread has worked for this one, since it had that many."""
        if self.ended_updates > ended_updates and self.steps_until_batch <= 0:
            self._end_batch()

    @guarded
    def look_back(self, next_model: int | None = None) -> None:
        """Call it before a fetch or a pass, if there is a `has_ended`."""
        if self._end_unseen_step(next_model):
            self.steps_until_batch -= 1
            if self.steps_until_batch <= 0:
                self._end_batch()

    @guarded
    def note_model_call(self) -> None:
        """Call it while there are `calls_to_note`, where a model is given its batch."""
        self.calls_to_note = max(self.calls_to_note - 1, 0)
        if monitor := self.runtime.monitor:
            monitor.note_model_call(self)

    @guarded
    def backdate(self, activity: Activity, seconds: float) -> None:
        """The last `seconds`, or all since the last event if that is less, were `activity`."""
        with self.runtime.lock:
            now = self._now()
            self._events.backdate(activity, max(now - seconds, self._last_event_at()), now)

    def leave_abandoned(self) -> None:
        """Leave an activity whose end was never told, and give it no more time than is known."""
        with self.runtime.lock:
            self._append((None, self._last_event_at(), None))

    def signal_set_up(self) -> None:
        self._append((Signal.SET_UP, self._now(), None))

    def setting_up(self) -> None:
        """What the thread did so far is no part of its first step."""
        self.runtime.prepare()
        if self.inference:
            self.inference.end()
        self.trains = True
        self._nesting.prepare()
        self.signal_set_up()

    @guarded
    def start(self, is_outside_step: bool = False) -> None:
        """Training is starting on this thread: monitor it, and keep its scopes for it."""
        runtime = self.runtime
        if runtime.outbox:
            return
        if not self.is_running:
            self.calls_to_note = _FIRST_CALLS
        self.is_running = self.keeps_scopes = self.trains = True
        with runtime.lock:
            runtime.loops.monitored.add(self)
        runtime.start_monitor()
        self._locate()
        for listener in runtime.listeners.loop_start:
            listener()
        self._is_announced = True
        self._profiler.before_step(self)
        self._nesting.begin(is_outside_step)

    def end(self, impatient: bool = True) -> None:
        """Unless `impatient`, what a device has yet to time waits for the loop's own thread."""
        self._end_unseen_step()
        self.has_ended = None
        self._append((Signal.END_LOOP, self._now(), None))
        with self.runtime.lock:
            self.runtime.loops.share_pauses()
        self.is_running = self.keeps_scopes = False
        self.steps_until_batch = 0
        self._prober.cancel()
        self._nesting.end()
        self.aggregate(impatient)
        if self.thread is threading.current_thread():
            self._profiler.finish()
        if self._publisher and (run_trace := self.runtime.run_trace):
            run_trace.end_loop(self._publisher)

    @guarded
    def start_anew(self) -> None:
        """Training goes on with another model and optimizer, so what follows is another loop."""
        if self.trials.may_begin_another():
            self.end()
            self.trials.switch_to(None)

    def start_over(self, publisher: Publisher | None = None) -> None:
        """What follows is another loop, whatever it trains."""
        if self.is_running:
            self.end()
        with self.runtime.lock:
            self._take_events(impatient=True)
            self.detector, self.trials, self._publisher = StepDetector(), Trials(self), publisher
        self.model_calls, self.has_ended = frozenset(), None
        self.steps_until_batch, self.updates_by_hand = 0, False

    def hand_over(self, publisher: Publisher | None) -> Publisher | None:
        """Give the step under way to that loop, or to a new one. Returns the one that it leaves."""
        self.aggregate(impatient=True, then=StepDetector.close_pending_step)
        if (monitor := self.runtime.monitor) and self._publisher:
            monitor.before_switch(self)
        with self.runtime.lock:
            self.detector.has_steps, self.steps_until_batch = False, 0
            return self.swap_publisher(publisher)

    def swap_publisher(self, publisher: Publisher | None) -> Publisher | None:
        """Call it under the lock. Returns the one that it leaves."""
        left, self._publisher = self._publisher, publisher
        return left

    def use_clock(self, clock: DeviceClock) -> None:
        """Time later events by an asynchronous device. Call it on the loop's own thread."""
        self.aggregate(impatient=True)
        self._events = DeviceBuffer(clock)
        self._append = self._events.log

    @property
    def publisher(self) -> Publisher:
        """The loop takes its number when this is first asked for."""
        with self.runtime.lock:
            self._publisher = self._publisher or self.runtime.loops.next_publisher()
            return self._publisher

    @property
    def metrics(self) -> OwnMetrics:
        """A thread that does not train, such as a prefetcher's, works for the latest loop."""
        if self.trains:
            return (self._publisher or self.publisher).metrics
        return self.runtime.loops.latest_metrics()

    @property
    def in_marked_step(self) -> bool:
        marked = self.marked
        return marked is not None and marked() is not None

    @property
    def clock(self) -> DeviceClock | None:
        return self._events.clock

    @property
    def steps_on_device(self) -> int:
        """That the host has ended, and a device has not. Ask after `aggregate`."""
        return self._events.steps_waiting(self.detector.authority, self._optimizers)

    @property
    def unread_events(self) -> int:
        """That the host has logged, and `aggregate` has not yet taken."""
        return len(self._events) // 3

    def position(self) -> Position:
        """Where the host is. Call it after `aggregate`."""
        return self._events.position(self.detector)

    def coming_step(self) -> tuple[int, int, int]:
        """Its ordinal and number, and how many end at once. Call it after `aggregate`."""
        with self.runtime.lock:
            publisher = self.publisher
            ahead = self.detector.has_pending_step + self.steps_on_device + 1
            return publisher.steps + ahead, publisher.number + ahead, publisher.steps_at_once

    def catch_up(self) -> None:
        if self.thread is threading.current_thread():
            self._end_unseen_step()
        self.aggregate(then=StepDetector.close_all)

    @guarded
    def aggregate(
        self, impatient: bool = False, then: Callable[[StepDetector], None] | None = None
    ) -> None:
        """Turn the buffered events into metrics and traces. Any thread may."""
        runtime, detector = self.runtime, self.detector
        if not (impatient or then) and (monitor := runtime.monitor) and monitor.is_overdue():
            return  # until it is known whether the process was suspended
        with runtime.lock:
            events = self._take_events(impatient)
            detector.feed(events)
            if then:
                then(detector)
            if detector.has_closed and not (self._has_sinks or impatient):
                return  # the first step's own thread is still opening them
            if self.inference and self.inference.is_too_short:
                return
            outgoing = [trace for steps in detector.take() for trace in self._publish(steps)]
            if runtime.started:
                runtime.loops.fetches.publish(detector.fetches)
            if self.kept and not self.is_running:
                outgoing.append(traces.all_strays(self.kept))
            for_no_step = self._nesting.keep_promises(outgoing)
            outgoing = self._profiler.pass_on(self._prober.pass_on(outgoing))
        for record in for_no_step:
            runtime.start()
            runtime.output.send(record)
        traces.send(runtime, outgoing)
        if runtime.run_trace:
            runtime.run_trace.send_finished()

    @guarded
    def _end_unseen_step(self, next_model: int | None = None) -> bool:
        """With its last event, since the time of its true end is not known."""
        with self.runtime.lock:
            if not (self.has_ended and self.has_ended(next_model)):
                return False
            self.has_ended = None
            self._append((Signal.END_STEP, self._last_event_at(), DETECTED))
            return True

    def _last_event_at(self) -> float:
        return self._events.last_event_at(self.detector)

    def _take_events(self, impatient: bool) -> list[Any]:
        self.runtime.loops.share_pauses()  # which a busy device excuses
        taken = self._events.take_finished(impatient, self.detector.stack_samples)
        self.runtime.loops.share_pauses()  # of the events that were logged meanwhile
        return taken

    def _publish(self, steps: Steps) -> list[traces.Outgoing]:
        self._events.publish(self.publisher)
        if run_trace := self.runtime.run_trace:
            run_trace.note(self.publisher, steps)
        traced = self.publisher.publish(steps)
        # What a batch leaves out between its steps is put at its end, which no loop can tell.
        start = max(steps.starts[0], self.counted_until)
        self.counted_until = start + sum(map(sum, steps.seconds.values()))
        has_step = any(mark.count for mark in steps.marks)
        self.runtime.loops.cover(self.publisher, start, self.counted_until, has_step)
        return traces.gather(self.kept, steps, traced)

    def _locate(self) -> None:
        if monitor := self.runtime.monitor:
            monitor.locate(self)

    @guarded
    def _end_batch(self, told_by: Authority = Authority.DETECTION) -> None:
        runtime = self.runtime
        if self in runtime.loops.lent:
            return  # this may be another thread, so until `take_back`
        if not (self.is_running and self._is_announced and self._has_sinks and runtime.started):
            self._wake()
        self._locate()
        self.aggregate()
        self._profiler.before_step(self)
        runtime.output.keep_up()
        runtime.output.notice_survival()
        self._prober.after_update(self, ends_step := self._ends_step(told_by))
        policy = self.publisher.policy
        steps = 1 if self._prober.is_busy else policy.steps_per_batch()
        if self.devices:
            steps = min(steps, math.ceil(_SECONDS_BETWEEN_POLLS / (policy.usual_seconds or 1.0)))
        self.steps_until_batch = min(steps, self._nesting.after_update(ends_step) or steps)

    def _wake(self) -> None:
        began = self._now()
        if not (self.is_running and self._is_announced):
            self.start()
        if not self.runtime.started:
            self.is_opening = True
            try:
                self.runtime.start()
            finally:
                self.is_opening = False
        self._has_sinks = True
        if self.inference and self.inference.batches:  # past its warm-up, where this would show
            self.detector.suspensions.append((began, self._now()))

    def _ends_step(self, told_by: Authority) -> bool:
        """As far as the host can tell at once: the detector learns it late."""
        if self.detector.authority is not Authority.DETECTION:
            return told_by is self.detector.authority
        return self.ended_updates % self._optimizers == 0

    @property
    def _optimizers(self) -> int:
        return max(len(self.trials.optimizers), 1)
