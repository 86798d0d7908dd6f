"""An accelerator's clock: events on the model's streams, polled later and never waited for."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from stepscope.instrumentation._internal import is_interruption

T = TypeVar("T")

# Device time is only ever pulled forward to the host's, so it must not be the faster clock.
_SECONDS_PER_MILLISECOND = 0.9999e-3


class Marks(NamedTuple):
    not_before: float  # on the host's clock
    events: list[Any]  # one for each device


class EventClock:
    """A `DeviceClock`. A mark is reached when each of the model's devices has reached it.

    Only the loop's thread polls: a query from any other could break its graph capture.
    """

    def __init__(self, now: Callable[[], float], on_failure: Callable[[], None]) -> None:
        self._now, self._on_failure = now, on_failure
        self._thread = threading.get_ident()
        self._devices: list[Timeline] = []

    def add(self, device: "Timeline") -> None:
        self._devices.append(device)

    def mark(self, on_current_stream: bool) -> Marks | None:
        # First: a time that is later than its event would put all later events late as well.
        now, devices = self._now(), self._devices
        try:
            if devices and not self._is_capturing():
                return Marks(now, [d.selected(d.record, on_current_stream) for d in devices])
        except RuntimeError as error:
            self._give_up(error)
        return None

    def reached(self, mark: Marks) -> float | None:
        if threading.get_ident() != self._thread:
            return None
        pairs, now = list(zip(self._devices, mark.events, strict=False)), self._now()
        try:
            is_reached = (d.selected(d.has_reached, event, now) for d, event in pairs)
            if self._is_capturing() or not all(is_reached):
                return None
            times = [d.selected(d.time_of, event, mark.not_before) for d, event in pairs]
        except RuntimeError as error:
            self._give_up(error)
            return mark.not_before
        return max(times, default=mark.not_before)

    def discard(self, mark: Marks) -> None:
        for device, event in zip(self._devices, mark.events, strict=False):
            device.take_back(event)

    def _is_capturing(self) -> bool:
        return any(device.selected(device.is_capturing) for device in self._devices)

    def _give_up(self, error: RuntimeError) -> None:
        """The back end cannot time events; or it is the job's own error, which it will meet too."""
        if is_interruption(error):
            raise error
        if not all(device.has_timed for device in self._devices):
            self._devices = []
            self._on_failure()


class Timeline:
    """One device's events, each timed from the one that was asked about before it."""

    def __init__(self, device: Any) -> None:
        self.has_timed = False
        self._device, self._index = device, device.index
        self._module = torch.get_device_module(device)
        self.is_capturing = getattr(self._module, "is_current_stream_capturing", bool)
        self._stream: Any = None
        self._spare: list[Any] = []
        self._last: tuple[Any, float] | None = None
        self._awaited: tuple[Any, float] = None, 0.0  # an event, and when it was still to come

    def selected(self, call: Callable[..., T], *args: Any) -> T:
        """An event's methods open a context on the current device, which the job may not use."""
        if torch.accelerator.current_device_index() == self._index:
            return call(*args)
        with self._module.device(self._index):
            return call(*args)

    def record(self, on_current_stream: bool) -> Any:
        if on_current_stream or self._stream is None:
            self._stream = torch.accelerator.current_stream(self._index)
        event = self._spare.pop() if self._spare else self._new_event()
        event.record(self._stream)
        return event

    def has_reached(self, event: Any, now: float) -> bool:
        if not (is_done := bool(event.query())):
            self._awaited = event, now
        return is_done

    def time_of(self, event: Any, marked_at: float) -> float:
        # The device cannot be ahead of the host, and is level with it whenever it idles. One that
        # never idles is placed by the times at which it was seen to be behind.
        at = max(marked_at, self._awaited[1] if self._awaited[0] is event else 0.0)
        if self._last:
            previous, previous_at = self._last
            at = max(at, previous_at + previous.elapsed_time(event) * _SECONDS_PER_MILLISECOND)
            self.has_timed = True
            self.take_back(previous)
        self._last = event, at
        return at

    def take_back(self, event: Any) -> None:
        self._spare.append(event)

    def _new_event(self) -> Any:
        """It is never freed. That would call the driver, which can abort a forked child."""
        event = torch.Event(self._device, enable_timing=True)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(event))
        return event
