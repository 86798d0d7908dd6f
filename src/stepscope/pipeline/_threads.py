"""The helper threads of the stages that work ahead of their consumer."""

import sys
import threading
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from time import monotonic
from typing import Any, NamedTuple

from stepscope import _names as names
from stepscope._recording.events import Activity
from stepscope._runtime.current import local

Elements = Generator[Any, None, None]

AUTOTUNE = -1
END: Any = object()
_STOP_SECONDS = 1.0
# Hides a helper's own loaders and forward passes from the step recorder.
_HELPING = Activity(names.DATA, loader="Pipeline", opaque=True)


class _ThisThread(threading.local):
    in_pipeline = False  # it is making an element, so any pipeline that it reads is an inner one


this_thread = _ThisThread()


class Pool(ThreadPoolExecutor):
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, size: int) -> None:
        self._helpers: list[threading.Thread] = []
        super().__init__(size, "stepscope-pipeline", _become_helper, (self._helpers,))

    def stop(self) -> bool:
        """Wait a little for the calls in progress; returns whether all have ended."""
        if self._is_finalizing():  # the threads have gone, and so may the modules that this needs
            return False
        self.shutdown(wait=False, cancel_futures=True)
        # The garbage collector can call this on any thread and under any lock.
        deadline = monotonic() + _STOP_SECONDS
        for helper in self._helpers:
            if helper is not threading.current_thread():
                helper.join(max(deadline - monotonic(), 0))
        return not any(helper.is_alive() for helper in self._helpers)


def _become_helper(helpers: list[threading.Thread]) -> None:
    helpers.append(threading.current_thread())
    this_thread.in_pipeline = True
    local.loop.enter(_HELPING)


def _nothing() -> Elements:
    yield from ()


class _Failure(NamedTuple):
    error: BaseException


class ReadAhead:
    """Reads up to `capacity` elements ahead on a helper thread. An error keeps its place.

    Each element is a task of its own, so a full buffer or the process's exit finds the thread idle.
    """

    def __init__(self, elements: Elements, capacity: int) -> None:
        self.capacity = capacity
        self.made = self.taken = 0  # each is written by one thread
        self._elements: Elements = elements
        self._ready: SimpleQueue[Any] = SimpleQueue()
        self._pool = Pool(1)
        self._scheduled = self._ended = False
        self._schedule()

    @property
    def size(self) -> int:
        return self.made - self.taken

    def wait(self) -> Any:
        """The next element or `END`. It counts as in the buffer until `release()`."""
        item = self._ready.get()
        if type(item) is _Failure:
            raise item.error
        return item

    def release(self) -> None:
        self.taken += 1
        self._schedule()

    def close(self) -> None:
        # A generator that is still running is closed when its helper lets go of it.
        elements, self._elements = self._elements, _nothing()
        if self._pool.stop():
            elements.close()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._pool.submit(self._read).add_done_callback(self._pass_on_failure)

    def _read(self) -> None:
        self._scheduled = False
        if self._ended or self.size >= self.capacity:
            return
        self._ended = True  # unless an element comes
        element = next(self._elements, END)
        if element is not END:
            self._ended = False
            self.made += 1
        self._ready.put(element)
        if self.size < self.capacity:
            self._schedule()

    def _pass_on_failure(self, reading: "Future[None]") -> None:
        if not reading.cancelled() and (error := reading.exception()) is not None:
            self._ready.put(_Failure(error))
