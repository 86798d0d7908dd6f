"""What the recorder knows of each source of batches, and of the workers behind it."""

import os
import socket
import time
from typing import Any, NamedTuple

from stepscope import _names as names
from stepscope._metrics import own
from stepscope._steps import places, stacks
from stepscope._steps.activities import Activity, Role
from stepscope._steps.functions import FunctionTable
from stepscope._telemetry.descriptors import Descriptor
from stepscope._telemetry.guard import guarded
from stepscope._telemetry.objects import Notes
from stepscope._telemetry.relay import Inbox
from stepscope._telemetry.streams import LOCK

MAX_LOADERS = 8
IN_WORKER = "worker"
IN_THREAD = "thread"
_NEWS_SECONDS = 1.0  # a stuck worker repeats itself more often than this


class Loader:
    """The activities of one source of batches, under the name that the metrics give it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.owners: Notes[bool] = Notes()
        self.fetch = Activity(names.DATA, Role.FETCH, name, names.BATCHES, absorbs=True)
        self.open = Activity(names.DATA, Role.OPEN, name, names.BATCHES, absorbs=True)
        # The same, while workers start or shut down.
        self.first_fetch = Activity(names.DATA, Role.FETCH, name, names.STARTING, absorbs=True)
        self.start_workers = Activity(names.DATA, Role.OPEN, name, names.STARTING, absorbs=True)

    def describe(self, **settings: float) -> None:
        for setting, value in settings.items():
            own.gauge(names.LOADER_SETTING, self.name, setting).set(value)


class Assignment(NamedTuple):
    """What a parent tells a new worker."""

    address: Descriptor
    loader: str
    loop_is_waiting: bool  # so look for what is slow from the first instant


class StuckWorker(NamedTuple):
    name: str
    since: float
    place: places.Place
    stack: str


def count_batch(loader: str, part: str, seconds: float, on_core: float) -> None:
    own.counter(names.LOADER_WORK, loader, part).increase_by(seconds)
    own.counter(names.LOADER_CPU, loader, part).increase_by(min(max(on_core, 0.0), seconds))
    own.counter(names.LOADER_BATCHES, loader, part).increase_by(1)


class _State:
    def __init__(self) -> None:
        self.inbox: Inbox | None = None
        self.stuck: dict[str, tuple[float, StuckWorker]] = {}
        self.waiting = True
        self.functions = FunctionTable(IN_THREAD)


_loaders: dict[str, Loader] = {}
_state = _State()
# Threads other than the training one that are fetching now, as a prefetcher's does.
fetching_threads: dict[int, Loader] = {}


def loader_for(owner: Any, kind: str) -> Loader:
    """A name stays with its owner, and passes to the next of that kind once the owner is gone."""
    with LOCK:
        for loader in _loaders.values():
            if loader.owners.get(owner):
                return loader
        number = 1
        while (name := kind if number == 1 else f"{kind} #{number}") in _loaders:
            if not _loaders[name].owners:
                break
            number += 1
        if name not in _loaders and len(_loaders) >= MAX_LOADERS:
            name = "other loaders"
        loader = _loaders.setdefault(name, Loader(name))
        loader.owners.set(owner, True)
        return loader


def assignment_for(loader: Loader) -> Assignment | None:
    """None on a platform where workers have no way to report."""
    with LOCK:
        if _state.inbox and not _state.inbox.is_open():
            _state.inbox.close()
            _state.inbox = None
        if not _state.inbox and hasattr(socket, "AF_UNIX"):
            _state.inbox = Inbox()
    return Assignment(_state.inbox.address, loader.name, _state.waiting) if _state.inbox else None


@guarded
def receive() -> None:
    if _state.inbox:
        for name, seconds, place, stack in _state.inbox.receive():
            now = time.perf_counter()
            _state.stuck[name] = (now, StuckWorker(name, now - seconds, place, stack))


def stuck_workers(now: float) -> list[StuckWorker]:
    """The longest stuck first."""
    current = [worker for heard, worker in _state.stuck.values() if now - heard < _NEWS_SECONDS]
    return sorted(current, key=lambda worker: worker.since)


def note_waiting(waiting: bool) -> None:
    _state.waiting = waiting


def sample_threads(seconds: float) -> None:
    for thread_id, loader in list(fetching_threads.items()):
        place = places.of_stack(stacks.of_thread(thread_id))
        with LOCK:
            _state.functions.add(names.DATA, place, seconds, loader.name)


def _leave_parent() -> None:
    global _state
    _inherited.append(_state)  # a worker still needs the parent's address
    _state = _State()
    fetching_threads.clear()


_inherited: list[_State] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parent)
