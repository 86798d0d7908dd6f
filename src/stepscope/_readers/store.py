"""Reads a stored run's metrics into a `Run`."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from stepscope import _names as names
from stepscope._readers import otlp
from stepscope._readers.attempts import OF_A_PROCESS, Process
from stepscope._readers.builder import RunBuilder
from stepscope._readers.files import Lines, run_name
from stepscope._readers.otlp import rank_and_labels, required
from stepscope._readers.totals import Labels
from stepscope._run import KILLED, Histogram, Run
from stepscope._runtime import identity
from stepscope_exporters._layout import signal_files

_DELTA = 1
_ORIGIN = ("host.name", "process.pid", "service.instance.id")

Progress = Callable[[list[Path]], Iterable[Path]]
# The method that takes a point, then its rank, time, name, labels and value.
_Point = tuple[Callable[..., None], int, float, str, Labels, Any]


class _Origin(NamedTuple):
    """In a container, a restarted process often has the same host and pid."""

    host: str
    pid: str
    instance: str

    def is_gone(self) -> bool:
        """A killed process cannot say so, but one on this host can be looked for."""
        is_here = self.host == identity.host() and self.pid.isdecimal()
        return is_here and not psutil.pid_exists(int(self.pid))


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._builder = RunBuilder(run_name(folder))
        self._files: dict[Path, Lines] = {}
        self._processes: dict[_Origin, Process] = defaultdict(Process)

    def read(self, progress: Progress = iter) -> Run:
        """The run so far. A later call reads only what has been added."""
        builder = self._builder
        for path in progress(signal_files(self._folder, "metrics")):
            lines = self._files.setdefault(path, Lines(path, builder.notes.append))
            for points in lines.read(self._parse):
                for add, rank, time, name, labels, value in points:
                    add(rank, time, name, labels, value)
        return dataclasses.replace(builder.build(self._present()), is_partial=bool(builder.notes))

    def _parse(self, line: bytes) -> Iterator[_Point]:
        builder = self._builder
        add: Callable[..., None]
        data: otlp.Data[Any] | None
        value: float | Histogram
        for group, metric in otlp.metrics(line):
            name = required(metric.name)
            builder.set_unit(name, metric.unit)
            if data := metric.histogram:
                add = builder.add_histogram
            elif data := metric.sum or metric.gauge:
                is_delta = data.aggregation_temporality == _DELTA
                add = builder.add_delta if is_delta else builder.set_gauge
            else:  # another library's exponential histogram or summary
                continue
            process = None
            if name in OF_A_PROCESS:
                process = self._processes[_origin(bytes(required(group.resource).attributes))]
            for stored in required(data.data_points):
                rank, labels = rank_and_labels(bytes(stored.attributes))
                time = required(stored.time_unix_nano) / 1e9
                if isinstance(stored, otlp.NumberPoint):
                    size = value = stored.as_double if stored.as_int is None else stored.as_int
                else:
                    size = stored.sum
                    value = Histogram(stored.explicit_bounds, required(stored.bucket_counts), size)
                if math.isfinite(size):
                    yield add, rank, time, name, labels, value
                    if process:
                        yield process.hear, rank, time, name, labels, size

    def _present(self) -> list[Process]:
        return [
            dataclasses.replace(process, state=KILLED)
            if process.state == names.RUNNING and origin.is_gone()
            else process
            for origin, process in self._processes.items()
        ]


@functools.lru_cache(64)
def _origin(resource: bytes) -> _Origin:
    about = dict(rank_and_labels(resource)[1])
    return _Origin(*(about.get(key, "") for key in _ORIGIN))


def read_run(folder: Path, progress: Progress = iter) -> Run:
    return StoredRun(folder).read(progress)
