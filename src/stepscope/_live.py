"""The process's own run so far, kept in memory, and its findings as a gauge."""

import functools
import threading
import time
from collections import deque
from types import ModuleType
from typing import TYPE_CHECKING

from stepscope import _names as names
from stepscope._imports import isolated
from stepscope._metrics.registry import Changes, Point
from stepscope._readers.attempts import OF_A_PROCESS, Process
from stepscope._readers.builder import RunBuilder
from stepscope._run import Histogram, Run

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

_SECONDS_BETWEEN_FINDINGS = 2.0
_SHARE_OF_A_CORE = 0.002
_OUTSIDE = (names.OUTSIDE_TIME, names.OUTSIDE_FUNCTION_TIME)
_EVENTS = (names.SPIKE_TIME, names.GC_LONGEST, names.OUT_OF_MEMORY_STEP, names.PROCESS_MEMORY)


class LiveRun:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._part: _Reading | None = None
        self._lock = threading.Lock()
        self._reported: set[str] = set()
        self._advice_due = 0.0

    def prepare(self, will_advise: bool) -> None:
        if will_advise:
            _advisor()

    def observe(self, last: bool) -> None:
        self._update()
        if (last or time.monotonic() >= self._advice_due) and self._runtime.output.is_exporting():
            worked = time.thread_time()
            self._publish_findings()
            pause = (time.thread_time() - worked) / _SHARE_OF_A_CORE  # many loops take longer
            self._advice_due = time.monotonic() + max(pause, _SECONDS_BETWEEN_FINDINGS)

    def current(self) -> Run:
        self._update()
        with self._lock:
            return self._whole.builder.build([self._whole.process])

    def begin_part(self) -> None:
        """Keep apart what is recorded from now on, as for one cell of a notebook."""
        with self._lock:
            self._part = _Reading(self._runtime, since_now=True)

    def end_part(self) -> Run:
        self._update()
        with self._lock:
            part, self._part = self._part, None
            return (part or self._whole).builder.build()

    @functools.cached_property
    def _whole(self) -> "_Reading":
        return _Reading(self._runtime)

    def _update(self) -> None:
        with self._lock:
            points = list(self._runtime.registry.collect())
            for reading in filter(None, (self._whole, self._part)):
                reading.add(points)

    def _publish_findings(self) -> None:
        """Those of the loops that are running, or else of the latest."""
        loops, levels = self._runtime.loops, dict.fromkeys(self._reported, 0)
        present = [loop.metrics for loop in loops.all() if loop.is_running]
        labels = {
            dict(each.labels).get(names.LOOP, "1") for each in present or [loops.latest_metrics()]
        }
        run, gauge = self.current(), self._runtime.metrics.gauge
        findings = _advisor().advise(run)
        if (goodput := run.goodput) is not None:
            gauge(names.GOODPUT).set(goodput)
            gauge(names.LOST_TIME).set(_advisor().time_lost(findings))
        for finding in findings:
            if finding.loop is None or str(finding.loop) in labels:
                level = names.SEVERITIES.index(finding.severity)
                levels[finding.id] = max(levels.get(finding.id, 0), level)
        self._reported.update(levels)
        for finding_id, level in levels.items():
            gauge(names.FINDING_SEVERITY, finding_id).set(level)


class _Reading:
    def __init__(self, runtime: "Runtime", since_now: bool = False) -> None:
        self.builder = RunBuilder(runtime.identity.run())
        self.process = Process()
        self._identity, self._changes = runtime.identity, Changes()
        self._left_out = _OUTSIDE if since_now else ()
        if since_now:
            # Other gauges, such as a loader's settings, still hold if they are not set anew.
            points = [point for point in runtime.registry.collect() if _is_of_the_past(point)]
            deque(self._changes.of(points, self._identity.rank_and_size()[0]), maxlen=0)

    def add(self, points: list[Point]) -> None:
        builder, rank, now = self.builder, self._identity.rank_and_size()[0], time.time()
        for stream, labels, value in self._changes.of(points, rank):
            if stream.definition in self._left_out:
                continue
            kind, name = stream.definition.kind, stream.name
            pairs = tuple((key, "true" if text is True else str(text)) for key, text in labels)
            builder.set_unit(name, stream.unit)
            if kind == "counter":
                builder.add_delta(rank, now, name, pairs, value)
            elif kind == "histogram":
                added = Histogram(stream.definition.bounds, value.buckets, value.sum)
                builder.add_histogram(rank, now, name, pairs, added)
            else:
                if kind == "text":
                    pairs, value = (*pairs, (names.TEXT, value)), 1
                builder.set_gauge(rank, now, name, pairs, value)
            if name in OF_A_PROCESS:
                self.process.hear(rank, now, name, pairs, value)


def _is_of_the_past(point: Point) -> bool:
    definition = point.stream.definition
    return definition.kind in ("counter", "histogram") or definition in _EVENTS


@functools.cache
def _advisor() -> ModuleType:
    """Only a job that exports loads it."""
    with isolated():
        from stepscope.advisor import _rules

    return _rules
