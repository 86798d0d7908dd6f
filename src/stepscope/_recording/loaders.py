"""What is known of each source of batches, and of the workers behind it."""

import socket
from typing import TYPE_CHECKING, Any, NamedTuple

from stepscope import _names as names
from stepscope._export.worker_channel import Inbox
from stepscope._metrics.own import OwnMetrics
from stepscope._recording.events import Activity, Role
from stepscope._runtime.descriptors import Descriptor
from stepscope._runtime.guard import guarded
from stepscope._runtime.objects import Notes

if TYPE_CHECKING:
    from stepscope._diagnostics.locations import Location
    from stepscope._runtime.runtime import Runtime

MAX_LOADERS = 8
_NEWS_SECONDS = 1.0  # a stuck worker repeats itself more often than this


class Loader:
    """The activities of one source of batches, under the name that the metrics give it."""

    def __init__(self, name: str, metrics: OwnMetrics) -> None:
        self.name = name
        self.metrics = metrics  # of the loop that it works for
        self.settings: dict[str, float] = {}
        self.maker = ""  # the library whose settings make it
        self.owners: Notes[bool] = Notes()
        self.fetch = Activity(names.DATA, Role.FETCH, name, names.BATCHES, opaque=True)
        self.open = Activity(names.DATA, Role.OPEN, name, names.BATCHES, opaque=True)
        # The same, while workers start or shut down.
        self.first_fetch = Activity(names.DATA, Role.FETCH, name, names.STARTING, opaque=True)
        self.start_workers = Activity(names.DATA, Role.OPEN, name, names.STARTING, opaque=True)

    def describe(self, **settings: float) -> None:
        self.settings = settings
        for setting, value in settings.items():
            self.metrics.gauge(names.LOADER_SETTING, self.name, setting).set(value)
        if self.maker:
            self.metrics.text(names.LOADER_INFO, self.name).set(self.maker)

    def count_batch(self, part: str, seconds: float, on_core: float) -> None:
        counter = self.metrics.counter
        counter(names.LOADER_WORK, self.name, part).increase_by(seconds)
        counter(names.LOADER_CPU, self.name, part).increase_by(min(max(on_core, 0.0), seconds))
        counter(names.LOADER_BATCHES, self.name, part).increase_by(1)


class Assignment(NamedTuple):
    """What a parent tells a new worker."""

    address: Descriptor
    loader: str
    loop_is_waiting: bool  # so look for what is slow from the first instant


class StuckWorker(NamedTuple):
    name: str
    since: float
    location: "Location"
    stack: str


class Loaders:
    def __init__(self, runtime: "Runtime") -> None:
        self.are_waited_for = True
        # Threads other than the training one that are fetching now, as a prefetcher's does.
        self.fetching_threads: dict[int, Loader] = {}
        self._runtime = runtime
        self._by_name: dict[str, Loader] = {}
        self._inbox: Inbox | None = None
        self._stuck: dict[str, tuple[float, StuckWorker]] = {}

    def get(self, owner: Any, kind: str, metrics: OwnMetrics) -> Loader:
        """A name stays with its owner, and passes to the next of that kind once it is gone."""
        loaders = self._by_name
        with self._runtime.lock:
            loader = next((known for known in loaders.values() if known.owners.get(owner)), None)
            if not loader:
                number = 1
                while (name := kind if number == 1 else f"{kind} #{number}") in loaders:
                    if not loaders[name].owners:
                        break
                    number += 1
                if name not in loaders and len(loaders) >= MAX_LOADERS:
                    name = "other loaders"
                loader = loaders.setdefault(name, Loader(name, metrics))
                loader.owners.set(owner, True)
                loader.settings, loader.maker = {}, ""
            loader.metrics = metrics
            return loader

    def credit(self, name: str, metrics: OwnMetrics) -> None:
        """That loop has waited for the loader, which could not know it when its pass began."""
        if (loader := self._by_name.get(name)) and loader.metrics is not metrics:
            loader.metrics = metrics
            loader.describe(**loader.settings)

    def assignment_for(self, loader: Loader) -> Assignment | None:
        """None on a platform where workers have no way to report."""
        with self._runtime.lock:
            if self._inbox and not self._inbox.is_open():
                self._inbox.close()
                self._inbox = None
            if not self._inbox and hasattr(socket, "AF_UNIX"):
                self._inbox = Inbox(self._runtime.registry)
        inbox = self._inbox
        return Assignment(inbox.address, loader.name, self.are_waited_for) if inbox else None

    @guarded
    def receive(self) -> None:
        if inbox := self._inbox:
            notes = inbox.receive(lambda loader: self._by_name[loader].metrics.labels)
            for name, seconds, location, stack in notes:
                now = self._runtime.clock()
                self._stuck[name] = (now, StuckWorker(name, now - seconds, location, stack))

    def stuck_workers(self, now: float) -> list[StuckWorker]:
        """The longest stuck first."""
        current = [worker for heard, worker in self._stuck.values() if now - heard < _NEWS_SECONDS]
        return sorted(current, key=lambda worker: worker.since)
