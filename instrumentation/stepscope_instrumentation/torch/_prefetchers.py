"""Finds the wait for data when the user's own thread reads the loader and fills a queue."""

import queue
import threading
from typing import TYPE_CHECKING, Any

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import NO_BATCH, Function, Loop, Notes, local

if TYPE_CHECKING:
    from stepscope_instrumentation.torch._epochs import Pass


class Prefetchers:
    """`queue.Queue` is patched only once such a thread has shown itself."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._patched = False
        self._reading = threading.local()
        self._queues: Notes[Pass] = Notes()

    @guarded
    def is_prefetching(self, loop: Loop, current: "Pass") -> bool:
        may_train = loop.trains or loop.thread is threading.main_thread()
        if may_train or not any(other.is_running for other in loop.runtime.loops.all()):
            return False
        self._reading.current = current
        if not self._patched:
            self._patched = True
            self._patches.wrap(queue, "Queue.put", self._put, "a prefetching thread")
            self._patches.wrap(queue, "Queue.get", self._get, "a prefetching thread")
        return True

    @guarded
    def _note_queue(self, filled: Any) -> None:
        if current := getattr(self._reading, "current", None):
            self._queues.set(filled, current)

    def _put(self, original: Function) -> Function:
        def call(filled: Any, *args: Any, **kwargs: Any) -> Any:
            self._note_queue(filled)
            return original(filled, *args, **kwargs)

        return call

    def _get(self, original: Function) -> Function:
        find = guarded(self._queues.get)

        def call(emptied: Any, *args: Any, **kwargs: Any) -> Any:
            loop = local.loop
            if not (loop.is_running and (current := find(emptied))):
                return original(emptied, *args, **kwargs)

            def measure(item: Any) -> tuple[int, int] | None:
                return NO_BATCH if item is None else current.measure(item)

            source = current.loader
            return loop.fetch(
                source.fetch, source, measure, lambda q: original(q, *args, **kwargs), emptied
            )

        return call
