"""Retimes events by an asynchronous device's clock, without ever waiting for the device.

On the host, a phase only queues work, and whichever line waits for it gets the blame. So each
event is put at the time when the device reached it. Waits that the device hides then take no
time, and what is left of `data` and `other` is time in which the device stood idle.
"""

from bisect import bisect_left
from collections import defaultdict, deque
from typing import Any, Protocol

from stepscope import _names as names
from stepscope._recording.buffer import Position
from stepscope._recording.detector import StepDetector
from stepscope._recording.events import IDLE, Activity, Authority, Kind, Role, Signal, waiting_in
from stepscope._recording.publisher import WARMUP_STEPS, Publisher
from stepscope._recording.segment import StackSample
from stepscope._runtime.guard import guarded

_LAUNCH_LATENCY = 1e-4  # seconds; an idle device reaches a mark within this
_LEVEL_SHARE = 0.05  # of a stretch, by which a device that keeps up with the host may end it later
_MOST_LEVEL_LAG = 1e-3  # a full launch queue is more, however long the stretch
_MAX_WAITING = 16_384


class DeviceClock(Protocol):
    def mark(self, on_current_stream: bool) -> Any:
        """Put a mark behind the work queued so far. None means that the host's time will do.

        Unless it is `on_current_stream`, it goes where the last one did.
        """

    def reached(self, mark: Any) -> float | None:
        """When the device got there, on the host's clock; None while it has not. Never waits."""

    def discard(self, mark: Any) -> None:
        """It will not be asked about."""


class DeviceBuffer:
    def __init__(self, clock: DeviceClock) -> None:
        self.clock = clock
        self._mark = guarded(clock.mark)
        # An event, its mark, and what the host did until then.
        self._waiting: deque[tuple[tuple[Kind, float, Any], Any, Activity]] = deque()
        self._latest = 0.0
        self._starved: dict[str, float] = defaultdict(float)  # by phase, yet to be published
        self._logged_at = 0.0
        self._open_on_host: list[Activity] = []
        self._host_activity = IDLE

    def __len__(self) -> int:
        return 3 * len(self._waiting)  # as a flat buffer's

    def log(self, event: tuple[Kind, float, Any]) -> None:
        what, at, _ = event
        opened = self._open_on_host
        # Prefetches and collectives may run on side streams, which are not the model's.
        is_models = not opened and (
            what.phase in names.MODEL_PHASES if type(what) is Activity else what is Signal.END_STEP
        )
        mark = None if what is Signal.END_LOOP else self._mark(is_models)  # any thread may end it
        self._waiting.append((event, mark, self._host_activity))
        self._logged_at = at
        if type(what) is Activity:
            opened.append(what)
        elif what is None:
            del opened[-1:]
        self._host_activity = _shown(opened)

    def backdate(self, activity: Activity, start: float, end: float) -> None:
        """A mark cannot be put in the past."""

    def last_event_at(self, detector: StepDetector) -> float:
        return self._logged_at

    def position(self, detector: StepDetector) -> Position:
        """The host's, since the detector's lags with the device."""
        activity, since = self._host_activity, max(self._logged_at, detector.last_event_at)
        return Position(activity, since, activity is not IDLE)

    def steps_waiting(self, authority: Authority, optimizers: int) -> int:
        """That the host has ended, but the device has not."""
        waiting = list(self._waiting)
        events = [event for event, _, _ in waiting]
        ends = [mark for what, _, mark in events if what is Signal.END_STEP]
        if marked := sum(mark.count for mark in ends if mark.authority is authority):
            return int(marked)
        updates = sum(type(what) is Activity and what.role is Role.UPDATE for what, _, _ in events)
        updates += any(was.role is Role.UPDATE for _, _, was in waiting[:1])  # the device is in one
        updates -= any(opened.role is Role.UPDATE for opened in self._open_on_host)  # the host is
        return max(updates, 0) // optimizers if authority is Authority.DETECTION else 0

    def take_finished(self, impatient: bool, samples: deque[StackSample]) -> list[Any]:
        """The events that the device has passed; if impatient, the rest too, by the host's time."""
        flat: list[Any] = []
        busy: list[float] = []  # starts and ends
        while self._waiting:
            (what, host_time, detail), mark, activity = self._waiting[0]
            reached = host_time if mark is None else self.clock.reached(mark)
            if reached is None and not impatient and len(self._waiting) < _MAX_WAITING:
                break
            self._waiting.popleft()
            if reached is None:
                self.clock.discard(mark)
            began, free_from = self._latest, max(self._latest, host_time)
            self._latest = end = max(free_from, reached or 0.0)
            if end - free_from > _LAUNCH_LATENCY:
                flat += (Signal.DEVICE_BUSY, free_from, None, Signal.DEVICE_IDLE, end, None)
            flat += (what, end, detail)
            in_model = activity.phase in names.MODEL_PHASES and activity.role is not Role.WAIT
            allowed = min((end - began) * _LEVEL_SHARE, _MOST_LEVEL_LAG) if in_model else 0.0
            if end - host_time > max(allowed, _LAUNCH_LATENCY):
                busy += (began if in_model else free_from, end)
            elif in_model and mark and reached and activity.role is not Role.INFER:
                self._starved[activity.phase] += free_from - began
        if busy and samples:
            _excuse(samples, busy)
        return flat

    def publish(self, publisher: Publisher) -> None:
        """Call it before the steps that were last taken are published."""
        if publisher.steps >= WARMUP_STEPS:
            for phase, seconds in self._starved.items():
                publisher.metrics.counter(names.STARVED_TIME, phase).increase_by(seconds)
        self._starved.clear()


def _shown(opened: list[Activity]) -> Activity:
    outermost = opened[0] if opened else IDLE
    if len(opened) < 2:
        return outermost
    if any(activity.role is Role.WAIT for activity in opened):
        return waiting_in(outermost.phase)
    return outermost if outermost.opaque else opened[-1]


def _excuse(samples: deque[StackSample], busy: list[float]) -> None:
    """What the host does while the device is busy costs nothing, unless it waits for the device."""
    taken = list(samples)
    samples.clear()
    for at, seconds, location in taken:
        if bisect_left(busy, at) % 2 == 0 or (location and location.work in names.BLOCKING):
            samples.append((at, seconds, location))
        elif location:  # its time still counts, so that the others' shares stay true
            samples.append((at, seconds, type(location)("")))
