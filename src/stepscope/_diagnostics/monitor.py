"""The periodic task that looks after training loops between their own events."""

import sys
import threading
from typing import TYPE_CHECKING

from stepscope import _names as names
from stepscope._diagnostics import blocking, control_flow, locations, parts, stacks, work
from stepscope._diagnostics.locations import Location
from stepscope._diagnostics.losses import Losses
from stepscope._diagnostics.resources import Resources
from stepscope._diagnostics.sampler import Moment, StackSampler
from stepscope._diagnostics.stalls import StallDetector
from stepscope._diagnostics.suspension import Heartbeat
from stepscope._recording import probes
from stepscope._recording.detector import StepDetector
from stepscope._recording.events import Authority
from stepscope._recording.functions import FunctionTable
from stepscope._recording.loop import Loop
from stepscope._runtime.guard import guarded
from stepscope._runtime.scheduler import PeriodicWorker, Schedule
from stepscope._wording import duration

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

_LONGEST_TICK = 1.0
_IDLE_SECONDS = 1.0  # with no event for this long, see whether the loop has ended


class Monitor:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._resources = Resources(runtime)
        self._sampler = StackSampler(runtime.switch_interval)
        self._locator = locations.Locator()
        self._heartbeat = Heartbeat()
        self._ticks, self._readings = (
            Schedule(runtime.clock, _LONGEST_TICK),
            Schedule(runtime.clock),
        )
        self._stalls: dict[Loop, StallDetector] = {}
        self._losses: dict[Loop, Losses] = {}
        self._sampled: list[Loop] = []
        self._progressed: set[Loop] = set()  # since the last reading
        self._prefetched = FunctionTable(runtime.metrics, "thread")
        self._suspended_seconds = 0.0
        self._stop = threading.Event()
        self._worker: PeriodicWorker | None = None

    def start(self) -> None:
        self._resources.record_use([])
        self._runtime.loops.collector.start()
        self._runtime.outside.watch()
        self._worker = self._runtime.scheduler.every(lambda: 0, self._round, "monitor")

    def stop(self) -> None:
        self._runtime.loops.collector.stop()
        if self._worker:
            self._worker.stop(timeout=0)
            self._stop.set()  # only now, or rounds would follow each other with no pause
            self._worker.stop(_IDLE_SECONDS)

    def is_overdue(self) -> bool:
        return self._heartbeat.is_overdue()

    def locate(self, loop: Loop) -> None:
        """Call it on the loop's own thread, from inside the loop."""
        loop.call_stack = stacks.from_frame(sys._getframe(1))

    def has_gone_on(self, loop: Loop) -> bool:
        """Whether the calling thread has left its loop. Until the first step, that is not known."""
        if loop.in_marked_step or not loop.detector.has_steps:
            return False
        return not control_flow.still_inside(loop.call_stack, stacks.from_frame(sys._getframe(1)))

    @guarded
    def settle_stalls(self, state: str) -> None:
        """Call it when the process ends, before the loops do."""
        for stalls in list(self._stalls.values()):
            stalls.settle(state)

    def note_model_call(self, loop: Loop) -> None:
        loop.model_calls |= {parts.chain_of(stacks.from_frame(sys._getframe(1)))}

    @guarded
    def before_switch(self, loop: Loop) -> None:
        """What the process has used so far is not the next loop's."""
        self._resources.record_use({loop, *self._training()}, leaving=loop)

    @guarded
    def take_readings(self, last: bool, is_ending: bool = False) -> None:
        runtime = self._runtime
        if runtime.started and (runtime.loops.all() or self._progressed or is_ending):
            active, self._progressed = self._progressed.union(self._training()), set()
            self._resources.record_use(active)
            with runtime.lock:
                runtime.outside.record(runtime.birth.time, is_ending)
            if active:
                self._resources.record_levels()
            for listener in (*runtime.listeners.reading, runtime.live.observe):
                guarded(listener)(last)

    @guarded
    def tick(self) -> None:
        runtime, now = self._runtime, self._runtime.clock()
        for loop in runtime.loops.all():
            self._tend(loop, now)
        running = self._training()
        self._progressed.update(running)
        stalled = [loop for loop, stalls in self._stalls.items() if stalls.has_stalled]
        self._stalls = {
            loop: self._stalls.get(loop) or StallDetector(loop) for loop in (*running, *stalled)
        }
        for stalls in self._stalls.values():
            stalls.check(now)
        self._losses = {loop: self._losses_of(loop) for loop in running}
        self._sampled = [loop for loop, losses in self._losses.items() if losses.check(now)]
        is_serious = any(losses.is_serious for losses in self._losses.values())
        self._sampler.search = self._sampler.thorough if is_serious else self._sampler.brief
        if running:
            runtime.loops.loaders.are_waited_for = any(
                losses.waits_for_data for losses in self._losses.values()
            )
        runtime.output.keep_up()
        if self._readings.due():
            self.take_readings(last=False)

    def _training(self) -> list[Loop]:
        """A thread that has made no step, and is in no phase, may only look after one that has."""
        running = [loop for loop in self._runtime.loops.all() if loop.is_running]
        if not any(loop.detector.has_trained for loop in running):
            return running
        return [loop for loop in running if loop.detector.has_trained or loop.position().inside]

    def _round(self) -> None:
        at_work = Heartbeat()
        self._heartbeat.beat()
        threads = [loop.thread.ident or 0 for loop in self._sampled]
        self._sampler.spend_round(threads, self._stop, self._sample)
        self._beat()
        at_work.beat()
        self._heartbeat.stop()
        self._runtime.loops.loaders.receive()
        if self._ticks.due() and not self._stop.is_set():
            self.tick()
        # This may also be a call of ours that blocked, so the job keeps the time.
        if suspension := at_work.suspension():
            self._excuse(*suspension)

    @guarded
    def _beat(self) -> bool:
        """Returns whether the process was suspended since the last time."""
        if suspension := self._heartbeat.suspension():
            (start, end), loops = suspension, self._runtime.loops.all()
            with self._runtime.lock:
                for loop in loops:
                    loop.detector.suspensions.append(suspension)
            self._excuse(start, end)
            if any(loop.is_running for loop in loops):
                self._suspended_seconds += end - start
                lost = duration(round(self._suspended_seconds))
                note = self._runtime.metrics.text(names.NOTE, "Suspension")
                note.set(f"About {lost} is left out, when the job was suspended.")
        self._heartbeat.beat()
        return bool(suspension)

    def _excuse(self, start: float, end: float) -> None:
        for loop in self._runtime.loops.all():
            self._stalls.setdefault(loop, StallDetector(loop)).excuse(start, end)

    def _losses_of(self, loop: Loop) -> Losses:
        known = self._losses.get(loop)
        return known if known and known.publisher is loop.publisher else Losses(loop, self._sampler)

    def _tend(self, loop: Loop, now: float) -> None:
        loop.aggregate(then=StepDetector.release_evaluation)
        loop.steps_until_batch = 0  # so that the next step says where its loop is
        loop.calls_to_note = max(loop.calls_to_note, 2)
        if not loop.thread.is_alive():
            loop.end()
            with self._runtime.lock:
                self._runtime.loops.monitored.discard(loop)
            if loop.detector.has_trained:
                self._progressed.add(loop)
        elif loop.is_running and now - loop.position().since > _IDLE_SECONDS and _has_left(loop):
            loop.end(impatient=not loop.devices)

    @guarded
    def _sample(self, moment: Moment) -> None:
        if self._beat():
            return
        runtime, (at, seconds, weight, in_python, read) = self._runtime, moment
        for loop in self._sampled:
            stack = read.get(loop.thread.ident or 0, [])
            if any(frame.module == probes.__name__ for frame in stack):  # which is timed
                continue
            location = self._locate_sample(loop, stack, in_python)
            with runtime.lock:
                # The collector's time is not that of whatever allocated last.
                paused = runtime.loops.collector.seconds_since(at - seconds)
                own = seconds if location.work == names.COLLECTOR else max(seconds - paused, 0)
                loop.detector.stack_samples.append((at, own * weight, location))
        for thread_id, loader in list(runtime.loops.loaders.fetching_threads.items()):
            location = self._locator.locate(stacks.of_thread(thread_id), [])
            with runtime.lock:
                self._prefetched.metrics = loader.metrics
                self._prefetched.add(names.DATA, location, seconds * weight, loader.name)

    def _locate_sample(self, loop: Loop, stack: stacks.Stack, in_python: bool) -> Location:
        if self._runtime.loops.has_accelerator and (waiting := blocking.of_stack(stack, in_python)):
            return waiting
        location = self._locator.locate(stack, loop.call_stack)
        refined = parts.refine(location, stack, loop.model_calls, loop.updates_by_hand)
        times_any_source = loop.detector.authority is Authority.FRAMEWORK
        location = location if times_any_source and refined.part == names.INPUT else refined
        kind = location.work or work.of_stack(stack, loop.call_stack, in_python)
        return location._replace(work=kind)


def _has_left(loop: Loop) -> bool:
    if loop.position().inside or loop.in_marked_step or loop.is_opening:
        return False
    stack = stacks.of_thread(loop.thread.ident or 0)
    return bool(stack) and not control_flow.still_inside(loop.call_stack, stack)
