"""Reads a stored run's metrics into a `Run`."""

import dataclasses
import functools
import math
import pickle
import time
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
from stepscope._run import KILLED, UNTOLD, Histogram, Run
from stepscope._runtime import identity
from stepscope_exporters._layout import signal_files, tail_file

_DELTA = 1
_SILENT_AFTER_SECONDS = 120.0  # a tail is written every 14 s at least, and clocks differ
_UNTOLD_NOTE = (
    "A process that trained off its main thread left no ending. Workers such as Ray's are killed "
    "when they finish, so it may have finished or failed. Up to a second of its steps is missing."
)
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
        self._files: dict[Path, Lines] = {}
        self._heard = _Heard(RunBuilder(run_name(folder)))

    def read(self, progress: Progress = iter) -> Run:
        """The run so far. A later call reads only what has been added."""
        heard = self._heard
        for path in progress(signal_files(self._folder, "metrics")):
            lines = self._files.setdefault(path, Lines(path, heard.builder.notes.append))
            for points in lines.read(functools.partial(heard.parse, path)):
                _add(points)
        tailed = {path: lines for path, lines in self._files.items() if tail_file(path).exists()}
        if tailed:  # a line may yet replace a tail, so they go into a copy
            heard = pickle.loads(pickle.dumps(heard))
        alive_at = {}
        for path, lines in tailed.items():
            if tail := lines.tail(functools.partial(heard.parse, path)):
                alive_at[heard.origins.get(path)] = tail[0]
                _add(tail[1])
        run = heard.builder.build([_now(*pair, alive_at) for pair in heard.processes.items()])
        untold = [_UNTOLD_NOTE] * any(rank.state == UNTOLD for rank in run.ranks)
        notes = (*run.notes, *untold)
        return dataclasses.replace(run, notes=notes, is_partial=bool(heard.builder.notes))


class _Heard:
    """What the lines so far come to."""

    def __init__(self, builder: RunBuilder) -> None:
        self.builder = builder
        self.processes: dict[_Origin, Process] = defaultdict(Process)
        self.origins: dict[Path, _Origin] = {}

    def parse(self, path: Path, line: bytes) -> Iterator[_Point]:
        builder = self.builder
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
                self.origins[path] = _origin(bytes(required(group.resource).attributes))
                process = self.processes[self.origins[path]]
            for stored in required(data.data_points):
                rank, labels = rank_and_labels(bytes(stored.attributes))
                at = required(stored.time_unix_nano) / 1e9
                if isinstance(stored, otlp.NumberPoint):
                    size = value = stored.as_double if stored.as_int is None else stored.as_int
                else:
                    size = stored.sum
                    value = Histogram(stored.explicit_bounds, required(stored.bucket_counts), size)
                if math.isfinite(size):
                    yield add, rank, at, name, labels, value
                    if process:
                        yield process.hear, rank, at, name, labels, size


def _add(points: list[_Point]) -> None:
    for add, rank, at, name, labels, value in points:
        add(rank, at, name, labels, value)


def _now(origin: _Origin, process: Process, alive_at: dict[_Origin | None, float]) -> Process:
    """With the state that it has now. `alive_at` has those that keep a tail."""
    if process.state != names.RUNNING:
        return process
    if origin not in alive_at:
        return dataclasses.replace(process, state=KILLED) if origin.is_gone() else process
    is_silent = time.time() - alive_at[origin] > _SILENT_AFTER_SECONDS
    state = UNTOLD if is_silent or origin.is_gone() else process.state
    return dataclasses.replace(process, state=state, if_gone=UNTOLD)


@functools.lru_cache(64)
def _origin(resource: bytes) -> _Origin:
    about = dict(rank_and_labels(resource)[1])
    return _Origin(*(about.get(key, "") for key in _ORIGIN))


def read_run(folder: Path, progress: Progress = iter) -> Run:
    return StoredRun(folder).read(progress)
