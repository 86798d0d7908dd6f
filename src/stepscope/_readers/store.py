"""Reads a stored run's metrics into a `Run`.

It takes the few fields that it needs from the parsed JSON. Building OTLP message objects first
would take several times as long, which a run of many ranks or days cannot afford.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from stepscope import _names as names
from stepscope._readers.builder import RunBuilder
from stepscope._readers.files import Lines, run_name
from stepscope._readers.ranks import Labels
from stepscope._run import KILLED, Histogram, Rank, Run
from stepscope._runtime import identity
from stepscope_exporters._layout import signal_files

_DELTA = 1

Progress = Callable[[list[Path]], Iterable[Path]]


class _Point(NamedTuple):
    add: Callable[..., None]
    rank: int
    time: float
    name: str
    labels: Labels
    value: Any


@dataclasses.dataclass
class _Process:
    host: str
    pid: str
    trains: bool = False
    heard_at: float = 0.0
    last_word: str = ""

    @property
    def state(self) -> str:
        """A killed process cannot say so, but one on this host can be looked for."""
        is_here = self.host == identity.host() and self.pid.isdecimal()
        if self.last_word == names.RUNNING and is_here and not psutil.pid_exists(int(self.pid)):
            return KILLED
        return self.last_word


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._builder = RunBuilder(run_name(folder))
        self._files: dict[Path, Lines] = {}
        self._processes: dict[int, dict[tuple[str, str], _Process]] = defaultdict(dict)  # by rank

    def read(self, progress: Progress = iter) -> Run:
        """The run so far. A later call reads only what has been added."""
        builder = self._builder
        for path in progress(signal_files(self._folder, "metrics")):
            lines = self._files.setdefault(path, Lines(path, builder.notes.append))
            for points in lines.read(self._parse):
                for add, rank, time, name, labels, value in points:
                    add(rank, time, name, labels, value)
        run = builder.build()
        ranks = tuple(map(self._with_state, run.ranks))
        return dataclasses.replace(run, ranks=ranks, is_partial=bool(builder.notes))

    def _parse(self, request: Any) -> list[_Point]:
        points = []
        for resource in request["resourceMetrics"]:
            for scope in resource["scopeMetrics"]:
                for metric in scope["metrics"]:
                    points += self._parse_metric(metric)
            for point in points:
                if point.name in (names.STATE.name, names.STEPS.name):
                    self._hear_from(resource["resource"], point)
        return points

    def _hear_from(self, resource: Any, point: _Point) -> None:
        about = dict(_labels(resource["attributes"])[1])
        where = about.get("host.name", ""), about.get("process.pid", "")
        process = self._processes[point.rank].setdefault(where, _Process(*where))
        if point.name == names.STEPS.name:
            process.trains = True
        elif point.value == 1 and point.time >= process.heard_at:
            process.heard_at, process.last_word = point.time, dict(point.labels).get(names.TEXT, "")

    def _parse_metric(self, metric: Any) -> list[_Point]:
        builder, name = self._builder, str(metric["name"])
        builder.set_unit(name, str(metric.get("unit", "")))
        add: Callable[..., None]
        read: Callable[[Any], Any] = _number
        if data := metric.get("histogram"):
            add, read = builder.add_histogram, _histogram
        elif data := metric.get("sum") or metric.get("gauge"):
            is_delta = data.get("aggregationTemporality") == _DELTA
            add = builder.add_delta if is_delta else builder.set_gauge
        else:  # another library's exponential histogram or summary
            return []
        points = []
        for point in data["dataPoints"]:
            rank, labels = _labels(point.get("attributes", ()))
            time, value = int(point["timeUnixNano"]) / 1e9, read(point)
            if math.isfinite(value.sum if isinstance(value, Histogram) else value):
                points.append(_Point(add, rank, time, name, labels, value))
        return points

    def _with_state(self, rank: Rank) -> Rank:
        """That of the latest process to train: a helper's ending says nothing of the job's."""
        processes = self._processes[rank.number].values()
        latest = max(processes, key=lambda p: (p.trains, p.heard_at), default=None)
        return dataclasses.replace(rank, state=latest.state) if latest else rank


def read_run(folder: Path, progress: Progress = iter) -> Run:
    return StoredRun(folder).read(progress)


def _labels(attributes: Any) -> tuple[int, Labels]:
    rank, labels = 0, []
    for attribute in attributes:
        key = attribute["key"]
        if key == names.RANK:
            (value,) = attribute["value"].values()
            rank = int(value)
        elif key != names.RUN:
            value = next(iter(attribute["value"].values()), "")
            labels.append((str(key), "true" if value is True else str(value)))
    return rank, tuple(labels)


def _number(point: Any) -> float:
    return int(point["asInt"]) if "asInt" in point else float(point.get("asDouble", 0))


def _histogram(point: Any) -> Histogram:
    bounds = tuple(map(float, point.get("explicitBounds", ())))
    return Histogram(bounds, tuple(map(int, point["bucketCounts"])), float(point.get("sum", 0)))
