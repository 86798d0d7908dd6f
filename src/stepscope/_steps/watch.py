"""The thread that looks after training loops between their own events."""

import os
import threading
import time
from types import CodeType

from stepscope import _names as names
from stepscope._imports import isolated
from stepscope._observers import observer_factories
from stepscope._steps import loaders, loops, places, stacks
from stepscope._steps import track as tracking
from stepscope._steps.compilations import leave_note
from stepscope._steps.sampling import Bursts
from stepscope._steps.stalls import StallWatch
from stepscope._steps.suspension import Heartbeat
from stepscope._steps.timeline import Timeline
from stepscope._steps.track import Track, recorder
from stepscope._telemetry import identity, session, streams, threads
from stepscope._telemetry.guard import guarded
from stepscope._telemetry.pace import Pace
from stepscope._wording import duration

_LONGEST_TICK = 1.0
_IDLE_SECONDS = 1.0  # with no event for this long, see whether the loop has ended
# A phase is searched for a culprit once it takes this much of the time, and of each step.
_LOSS_SHARE = 0.06
_LOSS_SECONDS = 0.0005
_SERIOUS = 1.6  # times those is close to a warning; a milder loss gets only a brief look
_LOSSY_PHASES = (names.DATA, names.OTHER, names.CHECKPOINT)
_LONG_STEP = 4  # usual steps

_watch: "Watch | None" = None


class Watch:
    def __init__(self) -> None:
        from stepscope._steps.resources import Resources

        self._resources = Resources()
        self._resources.record(threading.current_thread(), counts=False)
        self._observers = [guarded(o) for make in observer_factories if (o := guarded(make)())]
        self._pace = Pace()
        self._bursts = Bursts()
        self._stalls = StallWatch()
        self._track: Track | None = None
        self._searched: set[tuple[str, bool]] = set()
        self._seen: tuple[int, dict[str, float]] = (0, {})
        self._losing = self._progressed = False
        self._stop = threading.Event()
        self._suspended_seconds = 0.0
        self._thread = threads.start("watch", self._run)

    def stop(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(_IDLE_SECONDS)

    @guarded
    def observe(self, last: bool) -> None:
        tracks = recorder.watched()
        if session.started and tracks:
            track = self._track or tracks[0]
            self._resources.record(track.thread, counts=self._progressed or track.armed)
            self._progressed = False
            for observer in self._observers:
                observer(last)

    def _run(self) -> None:
        ticks, at_work = Pace(_LONGEST_TICK), Heartbeat()
        while not self._stop.is_set():
            recorder.heartbeat.beat()
            self._bursts.spend_round(self._losing, self._stop, self._sample)
            now = time.perf_counter()
            self._beat()
            at_work.beat()
            recorder.heartbeat.stop()
            loaders.receive()
            if ticks.due() and not self._stop.is_set():
                self._tick(now)
            # This may also be a call of ours that blocked, so the job keeps the time.
            if suspension := at_work.suspension():
                self._stalls.excuse(*suspension)

    @guarded
    def _beat(self) -> bool:
        """Returns whether the process was suspended since the last time."""
        if suspension := recorder.heartbeat.suspension():
            start, end = suspension
            with streams.LOCK:
                for track in recorder.watched():
                    track.timeline.suspensions.append(suspension)
            self._stalls.excuse(start, end)
            if any(track.armed for track in recorder.watched()):
                self._suspended_seconds += end - start
                lost = duration(round(self._suspended_seconds))
                leave_note("Suspension", f"About {lost} is left out, when the job was suspended.")
        recorder.heartbeat.beat()
        return bool(suspension)

    @guarded
    def _tick(self, now: float) -> None:
        for track in recorder.watched():
            self._tend(track, now)
        training = [track for track in recorder.watched() if track.armed]
        self._track = max(training, key=lambda track: track.whereabouts().since, default=None)
        self._losing = False
        if self._track:
            self._progressed = True
            self._stalls.check(self._track, now)
            self._losing = self._is_losing(self._track, now)
        session.keep_up()
        if self._pace.due():
            self.observe(last=False)

    def _tend(self, track: Track, now: float) -> None:
        track.fold(then=Timeline.release_evaluation)
        track.steps_until_fold = 0  # so that the next step says where its loop is
        idle = now - track.whereabouts().since > _IDLE_SECONDS
        if not track.thread.is_alive():
            track.end_loop()
            with streams.LOCK:
                recorder.tracks.discard(track)
        elif track.armed and idle and not self._in_loop(track):
            track.end_loop()

    def _in_loop(self, track: Track) -> bool:
        if track.whereabouts().inside or track.in_marked_step or track.is_opening:
            return True
        stack = stacks.of_thread(track.thread.ident or 0)
        return not stack or loops.still_inside(track.loop_stack, stack)

    def _is_losing(self, track: Track, now: float) -> bool:
        """Whether the timers show a loss whose culprit is worth looking for."""
        publisher, has_peers = recorder.publisher, identity.rank_and_size()[1] > 1
        with streams.LOCK:
            steps, seconds = publisher.steps, dict(publisher.phase_seconds)
        (steps_before, before), self._seen = self._seen, (steps, seconds)
        recent = {phase: seconds[phase] - before.get(phase, 0.0) for phase in seconds}
        lossy = _lossy(steps, seconds) | _lossy(steps - steps_before, recent)
        if new := lossy - self._searched:
            self._searched |= lossy
            self._bursts.start_over(briefly=not has_peers and not any(grave for _, grave in new))
        loaders.note_waiting((names.DATA, False) in lossy or not steps)
        held_up = now - track.whereabouts().since > _LONG_STEP * publisher.policy.usual_seconds
        # A rank cannot know that it is the straggler, so each one looks.
        return (
            bool(lossy)
            or has_peers
            or (held_up and track.whereabouts().activity.phase in _LOSSY_PHASES)
        )

    @guarded
    def _sample(self, seconds: float) -> None:
        if not self._beat() and (track := self._track):
            at = time.perf_counter()
            stack = stacks.of_thread(track.thread.ident or 0)
            loop: set[CodeType] = {frame.code for frame in track.loop_stack}
            track.timeline.stack_samples.append((at, seconds, places.of_stack(stack, loop)))
            loaders.sample_threads(seconds)


def _lossy(steps: int, seconds: dict[str, float]) -> set[tuple[str, bool]]:
    """The phases that lose time; each again with True if its loss is serious."""
    least = max(sum(seconds.values()) * _LOSS_SHARE, steps * _LOSS_SECONDS)
    return {
        (phase, serious)
        for phase in _LOSSY_PHASES
        for serious in (False, True)
        if seconds.get(phase, 0.0) > least * (_SERIOUS if serious else 1)
    }


def _start() -> None:
    global _watch
    if not _watch and session.may_record():
        with isolated():
            _watch = Watch()


def catch_up() -> None:
    """Bring the metrics up to date, with the step that waits to be told that it is over."""
    loaders.receive()
    for track in recorder.watched():
        track.fold(then=_close_pending)
    if _watch:
        _watch.observe(last=True)


def _close_pending(timeline: Timeline) -> None:
    timeline.close_pending_step()
    timeline.release_evaluation()


@guarded
def _finish() -> None:
    global _watch
    watch, _watch = _watch, None
    if watch:
        watch.stop()
    loaders.receive()
    for track in recorder.watched():
        track.end_loop()
    if watch:
        watch.observe(last=True)


def _fold_all() -> None:
    for track in recorder.watched():
        track.fold()


def _forget() -> None:
    global _watch
    _watch = None


tracking.on_arm.append(_start)
streams.refreshers.append(_fold_all)
session.before_last_flush.append(_finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
