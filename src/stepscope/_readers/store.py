"""Reads a stored run's metrics into a `Run`."""

import copy
import dataclasses
import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from stepscope import _names as names
from stepscope._readers import otlp
from stepscope._readers.attempts import OF_A_PROCESS, Process
from stepscope._readers.builder import OUR_METRICS, RunBuilder
from stepscope._readers.files import run_name
from stepscope._readers.otlp import rank_and_labels, required
from stepscope._readers.requests import Requests
from stepscope._readers.totals import Labels
from stepscope._run import KILLED, UNTOLD, Histogram, Run
from stepscope._runtime import identity
from stepscope._wording import count

_SILENT_AFTER_SECONDS = 120.0  # a line or a tail is written every 14 s at least, and clocks differ
_UNTOLD_NOTE = (
    "A process that trained off its main thread left no ending. Workers such as Ray's are killed "
    "when they finish, so it may have finished or failed. Up to a second of its steps is missing."
)
_ORIGIN = ("host.name", "process.pid", "service.instance.id")

Progress = Callable[[list[Path]], Iterable[Path]]
_Point = tuple[int, float, Labels, Any]  # its rank, time, labels and value


class _Origin(NamedTuple):
    """In a container, a restarted process often has the same host and pid."""

    host: str
    pid: str
    instance: str

    def is_here(self) -> bool:
        return self.host == identity.host() and self.pid.isdecimal()

    def is_gone(self) -> bool:
        """A killed process cannot say so, but one on this host can be looked for."""
        return self.is_here() and not psutil.pid_exists(int(self.pid))


class _Metric(NamedTuple):
    add: Callable[..., None]  # the builder's method that takes its points
    name: str
    unit: str
    origin: _Origin | None  # where it tells of its process
    points: list[_Point]


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._heard = _Heard(run_name(folder))
        self._damage: list[str] = []
        self._metrics = Requests(folder, "metrics", self._damage.append)

    def read(self, progress: Progress = iter, is_last: bool = False) -> Run:
        """The run so far. A later call reads only what has been added."""
        traces = Requests(self._folder, "traces", lambda _: None)
        traced = traces.paths()  # first, since a live process writes its metrics first
        heard, paths = self._heard, self._metrics.paths()
        for path in progress(paths):
            for metrics in self._metrics.read(path, _parse):
                heard.add(metrics)
        tails = self._metrics.tails(_parse)
        if not is_last and any(tail.news for tail in tails.values()):
            heard = copy.deepcopy(heard)  # a line may yet replace a tail
        for tail in tails.values():
            heard.add(tail.news)
        alive_at = {_origin(writer): tail.written for writer, tail in tails.items()}
        processes = {o: _now(o, process, alive_at) for o, process in heard.processes.items()}
        run = heard.builder.build([*processes.values()])
        if any(rank.state == UNTOLD for rank in run.ranks):
            run = dataclasses.replace(run, notes=(*run.notes, _UNTOLD_NOTE))
        gaps = [*self._damage, *self._metrics.unread(), *self._without_metrics(traces, traced)]
        if not (gaps or paths):
            gaps.append(f"{self._folder} has no metrics-*.jsonl file")
        return run.with_gaps([*gaps, *_cut_short(run, processes)])

    def _without_metrics(self, traces: Requests, traced: list[Path]) -> Iterator[str]:
        """A process that has traced a step has counted it too."""
        counted = self._metrics.writers
        known = {_origin(writer) for writers in counted.values() for writer in writers}
        for path in traced:
            twin = path.with_name(path.name.replace("traces", "metrics", 1))
            has_steps = twin not in counted and any(map(any, traces.read(path, _are_steps)))
            if has_steps and (unknown := set(map(_origin, traces.writers[path])) - known):
                known |= unknown
                yield f"{twin} is missing, though that process's traces are there"


def read_run(folder: Path, progress: Progress = iter) -> Run:
    return StoredRun(folder).read(progress, is_last=True)


class _Heard:
    """What the lines so far come to."""

    def __init__(self, name: str) -> None:
        self.builder = RunBuilder(name)
        self.processes: dict[_Origin, Process] = defaultdict(Process)

    def add(self, metrics: list[_Metric]) -> None:
        builder = self.builder
        for add, name, unit, origin, points in metrics:
            builder.set_unit(name, unit)
            for rank, at, labels, value in points:
                add(builder, rank, at, name, labels, value)
                if origin:
                    self.processes[origin].hear(rank, at, name, labels, value)


def _parse(request: otlp.Request) -> Iterator[_Metric]:
    origin = _origin(otlp.writer_of(request))
    for metric in otlp.metrics(request):
        name = required(metric.name)
        total = metric.histogram or metric.sum
        is_delta = total and total.temporality == otlp.DELTA
        if total and not is_delta and name in OUR_METRICS:
            raise ValueError("the store keeps changes, not totals")
        if metric.histogram:
            yield _Metric(
                RunBuilder.add_histogram, name, metric.unit, None, _points(metric.histogram)
            )
        elif data := metric.sum or metric.gauge:  # else another library's exponential histogram
            add = RunBuilder.add_delta if is_delta else RunBuilder.set_gauge
            process = origin if name in OF_A_PROCESS else None
            yield _Metric(add, name, metric.unit, process, _points(data))


def _points(data: otlp.Data[Any]) -> list[_Point]:
    points = []
    value: float | Histogram
    for stored in required(data.data_points):
        rank, labels = rank_and_labels(bytes(stored.attributes))
        at = required(stored.time_unix_nano) / 1e9
        if isinstance(stored, otlp.NumberPoint):
            size = value = stored.as_double if stored.as_int is None else stored.as_int
        else:
            size = stored.sum
            value = Histogram(stored.explicit_bounds, required(stored.bucket_counts), size)
        if math.isfinite(size):
            points.append((rank, at, labels, value))
    return points


def _are_steps(request: otlp.Request) -> Iterator[bool]:
    return (span.name == names.STEP_SPAN for span in otlp.spans(request))


def _now(origin: _Origin, process: Process, alive_at: dict[_Origin, float]) -> Process:
    """With the state that it has now. `alive_at` has those that keep a tail."""
    if process.state != names.RUNNING:
        return process
    if origin not in alive_at:
        return dataclasses.replace(process, state=KILLED) if origin.is_gone() else process
    state = UNTOLD if _is_long_ago(alive_at[origin]) or origin.is_gone() else process.state
    return dataclasses.replace(process, state=state, if_gone=UNTOLD)


def _cut_short(run: Run, processes: dict[_Origin, Process]) -> Iterator[str]:
    """Of processes that are on another host, and said to run, but have long been silent."""
    latest = run.attempts[-1].started if run.attempts else math.inf
    silent = {
        process.rank
        for origin, process in processes.items()
        if process.state == names.RUNNING and process.trains and process.if_gone == KILLED
        if not origin.is_here()
        and process.last_heard >= latest
        and _is_long_ago(process.last_heard)
    }
    if silent:
        others = f" and {count(len(silent) - 1, 'other')}" * (len(silent) > 1)
        yield (
            f"The data of rank {min(silent)}{others} stops minutes ago or more, with no ending: "
            "the process is idle or was killed, or its file was cut short."
        )


def _is_long_ago(then: float) -> bool:
    return time.time() - then > _SILENT_AFTER_SECONDS


@functools.lru_cache(64)
def _origin(writer: otlp.Writer) -> _Origin:
    about = dict(writer[1])
    return _Origin(*(about.get(key, "") for key in _ORIGIN))
