"""Finds the wait for data when the user's own thread reads the loader and fills a queue."""

import queue
import threading
from typing import TYPE_CHECKING, Any

from stepscope._steps.track import Track, local, recorder
from stepscope._telemetry.guard import guarded
from stepscope._telemetry.objects import Notes
from stepscope_instrumentation._patches import Function, Patches
from stepscope_instrumentation.torch import _batches

if TYPE_CHECKING:
    from stepscope_instrumentation.torch._loaders import Pass


class Prefetchers:
    """`queue.Queue` is patched only once such a thread has shown itself."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._patched = False
        self._reading = threading.local()
        self._queues: Notes[Pass] = Notes()

    @guarded
    def is_prefetching(self, track: Track, current: "Pass") -> bool:
        if track.thread is threading.main_thread() or not any(t.armed for t in recorder.watched()):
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
            track = local.track
            if not (track.armed and (current := find(emptied))):
                return original(emptied, *args, **kwargs)
            size = None
            track.enter(current.loader.fetch, current.loader)
            try:
                item = original(emptied, *args, **kwargs)
                size = None if item is None else _batches.measure(item, current.batch_size)
                return item
            finally:
                track.leave(size)

        return call
