"""One pass over a `DataLoader`: its settings, the depth of its queue and the work for a batch."""

import sys
from time import perf_counter
from typing import Any

from stepscope.instrumentation import guarded
from stepscope.instrumentation._internal import (
    fields,
    has,
    loader_for,
    locations,
    names,
    seconds_wanting_core,
    stacks,
)
from stepscope_instrumentation.torch import _batches, _datasets, _workers

_SLOW_FETCH = 0.0005  # seconds
# Reading a thread's CPU time is too dear for every fetch.
_FETCHES_PER_TIMING = {True: 8, False: 512}
_QUEUE = ("_task_info", "_data_queue", "_workers_status")
_MAKERS = ("transformers", "skorch", "fastai")  # of loaders, from settings of their own


class Pass:
    def __init__(self, source: Any, dataset: Any) -> None:
        settings = fields(source)
        self.loader = loader_for(source, type(dataset).__name__)
        self.batch_size: int | None = settings.get("batch_size")
        self.workers: int = settings.get("num_workers", 0)
        self.persistent = bool(settings.get("persistent_workers"))
        resumes = self.persistent and settings.get("_iterator") is not None
        self.starting = bool(self.workers) and not resumes
        self.capacity = self.workers * (settings.get("prefetch_factor") or 0)
        self.until_timing = 1
        self.measure = _batches.measuring(self.batch_size)
        self._waits = self._active = 0
        self._shows_queue: bool | None = None

    def describe(self, source: Any, dataset: Any) -> None:
        self.loader.maker = _maker()
        self.loader.describe(
            num_workers=self.workers,
            prefetch_factor=fields(source).get("prefetch_factor") or 0,
            persistent_workers=int(self.persistent),
            pin_memory=int(bool(fields(source).get("pin_memory"))),
            batch_size=self.batch_size or 0,
            **_datasets.facts(dataset),
        )
        if self.starting:
            self.loader.metrics.counter(names.LOADER_PASSES, self.loader.name).increase_by(1)

    @guarded
    def before_waiting(self, iterator: Any) -> bool:
        """Note the queue's depth; returns whether this wait starts or stops the workers."""
        starting, self.starting = self.starting, False
        if self._shows_queue is None:
            self._shows_queue = bool(self.capacity) and _shows_queue(iterator)
        if not self._shows_queue:
            return starting
        tasks = iterator._task_info
        if not tasks:
            return not self.persistent
        if self.loader.settings.get("stream"):
            self._note_active(sum(iterator._workers_status))
        if sys.platform != "darwin":  # where a queue does not know its size
            depth = iterator._data_queue.qsize() + sum(len(task) == 2 for task in tasks.values())
            queue = self.loader.metrics.sampler(names.LOADER_QUEUE, self.loader.name)
            queue.add(min(depth / self.capacity, 1.0))
        return starting

    @guarded
    def time_work(self, started: tuple[float, float] | None) -> tuple[float, float]:
        """Without workers, learn from a few fetches whether the dataset computes or waits."""
        now = (perf_counter(), seconds_wanting_core())
        if started:
            seconds, on_core = now[0] - started[0], now[1] - started[1]
            self.loader.count_batch(names.BATCHES, seconds, on_core)
            self.until_timing = _FETCHES_PER_TIMING[seconds > _SLOW_FETCH]
        return now

    def _note_active(self, workers: int) -> None:
        """The mean of those that have not run out of samples, which shows after a batch each."""
        self._waits += 1
        if (counted := self._waits - self.workers) > 0:
            self._active += workers
            gauge = self.loader.metrics.gauge(
                names.LOADER_SETTING, self.loader.name, "active_workers"
            )
            gauge.set(round(self._active / counted))


def _shows_queue(iterator: Any) -> bool:
    """A library's iterator need not have what PyTorch's has."""
    if not type(iterator).__module__.startswith("torch."):
        return fields(iterator).keys() >= set(_QUEUE)
    has(iterator, *_workers.STARTING, otherwise=f"{_workers.PART} is not measured")
    return has(iterator, *_QUEUE, otherwise="the depth of a loader's queue is not measured")


def _maker() -> str:
    """The library that reads the loader, unless the user's own code does."""
    for frame in filter(locations.is_worth_naming, stacks.from_frame(sys._getframe())):
        if (package := frame.module.partition(".")[0]) in _MAKERS:
            return package
        if locations.is_users(frame.code):
            break
    return ""
