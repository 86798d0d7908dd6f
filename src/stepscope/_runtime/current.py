"""The process's runtime and each thread's loop, both made on first use."""

import functools
import threading
from typing import TYPE_CHECKING

from stepscope._imports import isolated

if TYPE_CHECKING:
    from stepscope._recording.loop import Loop
    from stepscope._runtime.runtime import Runtime

_made: "dict[None, Runtime]" = {}


@functools.cache
def load() -> "type[Runtime]":
    """The public modules call it as they are imported: later, no file may be free to open."""
    with isolated():
        from stepscope._runtime.runtime import Runtime

    return Runtime


def runtime() -> "Runtime":
    # With no lock, which a fork could leave held. A runtime is inert until it is attached.
    if not _made and _made.setdefault(None, candidate := load()()) is candidate:
        candidate.attach()
    return _made[None]


class _MadeOnFirstUse:
    """The thread's own attribute hides it from then on, so later reads run no Python."""

    def __get__(self, thread: object, owner: type) -> "Loop":
        if thread is None:  # as when a tool lists the class
            raise AttributeError("loop")
        loops = runtime().loops
        if borrowed := loops.borrow():
            return borrowed
        loop = vars(thread)["loop"] = loops.create()
        return loop


class _Local(threading.local):
    """Hooks read `local.loop`, which costs less than a call."""

    loop = _MadeOnFirstUse()


local = _Local()
