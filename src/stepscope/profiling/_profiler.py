"""The profiler's buffer of events."""

import operator
import sys
import threading
import time

from stepscope._metrics.cells import as_float, as_text
from stepscope._metrics.registry import REGISTRY
from stepscope._runtime import clock
from stepscope._runtime.guard import warn
from stepscope.profiling._events import EventType, ProfileEvent

INVALID_EVENT_HANDLE = 2**32 - 2
IGNORED = EventType.GENERAL_RUNTIME_INSTRUMENTATION_EVENT
_OPERATOR = EventType.OPERATOR_INVOKE_EVENT


class Profiler:
    """Keeps the earliest `capacity` events in begin order, or all of them with `allow_growth`.

    It starts stopped, and can be shared by threads and tasks.
    """

    def __init__(self, capacity: int = 1024, allow_growth: bool = False) -> None:
        if operator.index(capacity) < 0:
            raise ValueError(f"a profiler's capacity cannot be negative, but is {capacity}")
        self._capacity = capacity
        self._allow_growth = allow_growth
        self._enabled = self._warned = False
        self._events: list[ProfileEvent] = []
        self._first_handle = self._dropped = self._epoch_ns = 0

    @property
    def dropped_events(self) -> int:
        """How many events did not fit since the last reset."""
        return self._dropped

    def start_profiling(self) -> None:
        """Record from now on, after the events that are already there."""
        if not self._events:
            # One buffer has one offset, so a step of the wall clock cannot bend a duration.
            self._epoch_ns = clock.epoch_ns()
        self._enabled = True

    def stop_profiling(self) -> None:
        self._enabled = False

    def reset(self) -> None:
        """Stop, and forget the events. Their handles will end nothing."""
        with REGISTRY.lock:
            self._enabled = False
            self._first_handle += len(self._events)
            self._events, self._dropped = [], 0

    def get_profile_events(self) -> list[ProfileEvent]:
        """The events in begin order, open ones included."""
        return list(self._events)

    def begin_event(
        self,
        tag: str,
        event_type: EventType = EventType.DEFAULT,
        metadata1: int = 0,
        metadata2: int = 0,
    ) -> int:
        """Open an event and return its handle, which is invalid if nothing was recorded."""
        event = _checked_event(tag, event_type, metadata1, metadata2)
        if not self._enabled or event.event_type is IGNORED:
            return INVALID_EVENT_HANDLE
        return self._begin(event)

    def end_event(
        self, handle: int, metadata1: int | None = None, metadata2: int | None = None
    ) -> None:
        """End an event, and replace the metadata that is given."""
        with REGISTRY.lock:
            index = handle - self._first_handle
            if not self._enabled or not 0 <= index < len(self._events):
                return
            event = self._events[index]
        self._end(event)
        if metadata1 is not None:
            event.event_metadata = operator.index(metadata1)
        if metadata2 is not None:
            event.extra_event_metadata = operator.index(metadata2)

    def add_event(
        self,
        tag: str,
        event_type: EventType,
        elapsed_us: float,
        metadata1: int = 0,
        metadata2: int = 0,
    ) -> None:
        """Record a finished event that something else has timed. Its begin time is 0."""
        event = _checked_event(tag, event_type, metadata1, metadata2)
        if not 0 <= (elapsed := as_float(elapsed_us, "elapsed_us")) < 2**63:
            raise ValueError(f"elapsed_us must be finite and not negative, but is {elapsed}")
        event.end_timestamp_us = round(elapsed)
        if self._enabled and event.event_type is not IGNORED:
            with REGISTRY.lock:
                self._append(event)

    def _begin(self, event: ProfileEvent) -> int:
        with REGISTRY.lock:
            handle = self._append(event)
            if handle != INVALID_EVENT_HANDLE:
                event._lane = _lane()
                if event.event_type is not _OPERATOR:
                    event.begin_mem_usage = _peak_memory()
                event.begin_timestamp_us = (self._epoch_ns + time.perf_counter_ns()) // 1000
        return handle

    def _end(self, event: ProfileEvent) -> None:
        if self._enabled and event.begin_timestamp_us:
            event.end_timestamp_us = (self._epoch_ns + time.perf_counter_ns()) // 1000
            if event.event_type is not _OPERATOR:
                event.end_mem_usage = _peak_memory()

    def _append(self, event: ProfileEvent) -> int:
        if len(self._events) >= self._capacity:
            self._warn_of_full_buffer()
            if not self._allow_growth:
                self._dropped += 1
                REGISTRY.count_dropped("events", "profiler")
                return INVALID_EVENT_HANDLE
        self._events.append(event)
        return self._first_handle + len(self._events) - 1

    def _warn_of_full_buffer(self) -> None:
        if not self._warned:
            self._warned = True
            outcome = "it will grow" if self._allow_growth else "later events are dropped"
            warn(f"the profiler's buffer of {self._capacity} events is full; {outcome}")


def _checked_event(tag: str, kind: EventType, metadata1: int, metadata2: int) -> ProfileEvent:
    first, second = operator.index(metadata1), operator.index(metadata2)
    return ProfileEvent(as_text(tag, "a tag"), EventType(kind), 0, 0, first, second)


def _lane() -> int:
    """Events nest only within one task, or one thread."""
    asyncio = sys.modules.get("asyncio")
    try:
        task = asyncio and asyncio.current_task()
    except (RuntimeError, AttributeError):  # no loop runs here, or asyncio is half imported
        task = None
    return id(task) if task else threading.get_ident()


if sys.platform == "win32":

    def _peak_memory() -> int:
        return 0

else:
    import resource

    _RSS_UNIT = 1 if sys.platform == "darwin" else 1024

    def _peak_memory() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
