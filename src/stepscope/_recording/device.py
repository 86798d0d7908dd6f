"""Retimes events by an asynchronous device's clock, without ever waiting for the device.

On the host, a phase only queues work, and whichever line waits for it gets the blame. So each
event is put at the time when the device reached it. Waits that the device hides then take no
time, and what is left of `data` and `other` is time in which the device stood idle.
"""

from collections import deque
from typing import Any, Protocol

from stepscope._recording.events import Activity, Authority, Kind, Role, Signal
from stepscope._runtime.guard import guarded

_LAUNCH_LATENCY = 1e-4  # seconds; an idle device reaches a mark within this
_MAX_WAITING = 16_384


class DeviceClock(Protocol):
    def mark(self) -> Any:
        """Put a mark behind the work queued so far. None means that the host's time will do."""

    def reached(self, mark: Any, marked_at: float) -> float | None:
        """When the device got there, on the host's clock; None while it has not. Never waits.

        Marks are asked about in the order in which they were made.
        """


class DeviceBuffer:
    def __init__(self, clock: DeviceClock) -> None:
        self._mark = guarded(clock.mark)
        self._reached = clock.reached
        self._waiting: deque[tuple[tuple[Kind, float, Any], Any]] = deque()
        self._latest = 0.0
        self.logged_at = 0.0
        self.open_on_host: list[Activity] = []

    def __len__(self) -> int:
        return 3 * len(self._waiting)  # as a flat buffer's

    def append(self, event: tuple[Kind, float, Any]) -> None:
        self._waiting.append((event, self._mark()))
        what, self.logged_at, _ = event
        if type(what) is Activity:
            self.open_on_host.append(what)
        elif what is None:
            del self.open_on_host[-1:]

    def steps_waiting(self, authority: Authority, optimizers: int) -> int:
        """That the host has ended, but the device has not."""
        events = [event for event, _ in list(self._waiting)]
        ends = [mark for what, _, mark in events if what is Signal.END_STEP]
        if marked := sum(mark.count for mark in ends if mark.authority is authority):
            return int(marked)
        updates = sum(type(what) is Activity and what.role is Role.UPDATE for what, _, _ in events)
        return updates // optimizers if authority is Authority.DETECTION else 0

    def take_finished(self, impatient: bool) -> list[Any]:
        """The events that the device has passed; if impatient, the rest too, by the host's time."""
        flat: list[Any] = []
        while self._waiting:
            (what, host_time, detail), mark = self._waiting[0]
            reached = host_time if mark is None else self._reached(mark, host_time)
            if reached is None and not impatient and len(self._waiting) < _MAX_WAITING:
                break
            self._waiting.popleft()
            free_from = max(self._latest, host_time)
            self._latest = max(free_from, reached or 0.0)
            if self._latest - free_from > _LAUNCH_LATENCY:
                flat += (
                    Signal.DEVICE_BUSY,
                    free_from,
                    None,
                    Signal.DEVICE_IDLE,
                    self._latest,
                    None,
                )
            flat += (what, self._latest, detail)
        return flat
