"""When the device finished each call, learnt by looking at one of its results."""

import contextlib
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from stepscope.instrumentation import guarded
from stepscope.instrumentation._internal import is_interruption, threads

_MAX_HELD_ELEMENTS = 16_384  # a larger result is watched only while the job itself holds it
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.05
_RESOLUTION = 1 / 20  # of a call's time on the device
_LEAP = 0.85  # of the way to a call's expected end; each look costs a thread's waking
_IDLE_SECONDS = 2.0


@dataclass(slots=True)
class Duration:
    """How long one function takes on the device."""

    seconds: float = 0.0


class Token:
    """A call that was still running when it returned."""

    __slots__ = ("_result", "busy_at", "dispatched_at", "done_by", "duration", "ended_at")

    def __init__(self, result: Any, duration: Duration) -> None:
        self._result: Callable[[], Any] = (
            (lambda: result) if result.size <= _MAX_HELD_ELEMENTS else weakref.ref(result)
        )
        self.duration = duration
        self.dispatched_at = self.busy_at = perf_counter()
        self.done_by: float | None = None
        self.ended_at: float | None = None

    def look(self) -> None:
        if self.done_by is None:
            now, ready = perf_counter(), is_ready(self._result())
            if ready is False:
                self.busy_at = now
            else:
                # A result that has gone says no more; a later call's shows the rest of the wait.
                self.done_by = perf_counter() if ready else self.busy_at
                self._result = _nothing


def _nothing() -> None:
    return None


def is_ready(array: Any) -> bool | None:
    """None for an array that was donated, deleted or dropped."""
    try:  # not `tolerate`, which would cost three calls on each of a step's looks
        return None if array is None or array.is_deleted() else bool(array.is_ready())
    except RuntimeError as error:  # deleted by another thread meanwhile, or the job's device error
        if is_interruption(error):
            raise
        return None


class JaxClock:
    """A `DeviceClock` whose thread polls, most often around the time when a call should end.

    It never sits in `block_until_ready`, which would race with the job's own `delete()`, and
    would abort the process if it returned while the interpreter shuts down.
    """

    def __init__(self) -> None:
        self._running: deque[Token] = deque()
        self._unmarked: Token | None = None
        self._newest: Token | None = None
        self._free_at = 0.0
        self._settling = threading.Lock()
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._stopped: threading.Event | None = None

    def dispatched(self, result: Any, duration: Duration) -> None:
        if is_ready(result) is not False:
            return
        self._unmarked = self._newest = token = Token(result, duration)
        self._running.append(token)
        if len(self._running) == 1:
            self._wake.put(True)
        if self._stopped is None:
            self._stopped = stopped = threading.Event()
            self._thread = threads.start("jax", lambda: self._run(stopped))

    def look(self) -> None:
        """Call it before a dispatch, which may donate the last one's results."""
        if self._newest:
            self._newest.look()

    def mark(self, on_current_stream: bool) -> Token | None:
        # Later events need no mark: the log keeps them behind this one.
        token, self._unmarked = self._unmarked, None
        return token

    def reached(self, mark: Token) -> float | None:
        if mark.ended_at is None:
            self._settle()
        return mark.ended_at

    def discard(self, mark: Token) -> None:
        """The thread drops it once it is done."""

    def stop(self) -> None:
        stopped, self._stopped = self._stopped, None
        if stopped and (thread := self._thread):
            stopped.set()
            self._wake.put(True)
            thread.join(_IDLE_SECONDS)

    @guarded
    def _run(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            if pause := self._settle():
                time.sleep(pause)
                continue
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=_IDLE_SECONDS)

    def _settle(self) -> float:
        """End the calls that are done. Returns when to look again, or 0 if none is left."""
        if not self._settling.acquire(blocking=False):
            return _SHORTEST_PAUSE
        try:
            while self._running:
                token = self._running[0]
                token.look()
                start, duration = max(token.dispatched_at, self._free_at), token.duration
                if token.done_by is None:
                    return _pause(token.busy_at - start, duration.seconds)
                # Two looks can lie far apart, when the job holds the GIL. Earlier calls fill in.
                end = min(max(start + duration.seconds, token.busy_at), token.done_by)
                token.ended_at = self._free_at = max(end, start)
                duration.seconds = self._free_at - start
                self._running.popleft()
            return 0.0
        finally:
            self._settling.release()


def _pause(elapsed: float, expected: float) -> float:
    wanted = max((expected - elapsed) * _LEAP, max(elapsed, expected) * _RESOLUTION)
    return min(max(wanted, _SHORTEST_PAUSE), _LONGEST_PAUSE)
