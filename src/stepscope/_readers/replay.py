"""Streams a stored run as the SDK's spans and metrics, for any OpenTelemetry exporter."""

import functools
import heapq
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from stepscope import _names as names
from stepscope._readers import to_sdk
from stepscope._readers.cumulative import Totals
from stepscope._readers.files import Lines, run_name
from stepscope._readers.for_otlp import AsLive
from stepscope._readers.store import read_run
from stepscope._runtime import settings
from stepscope_exporters._layout import signal_files

T = TypeVar("T")

_POINTS_PER_BATCH = 1000


class Replay:
    """Memory follows the number of processes and series, not the length of the run."""

    def __init__(self, folder: Path, warn: Callable[[str], object]) -> None:
        run_name(folder)  # refuses a newer format
        self.lines_read = 0
        self._folder = folder
        self._warn = warn

    def count_lines(self, signal: str) -> int:
        """How far `lines_read` will advance for `traces` or `metrics`."""
        return sum(map(_count_lines, signal_files(self._folder, signal)))

    def spans(self) -> Iterator[list[ReadableSpan]]:
        files = signal_files(self._folder, "traces")
        spans = (span for path in files for span in self._read(path, to_sdk.spans))
        size = min(settings.SPAN_BATCH.get(), sys.maxsize)
        while batch := list(itertools.islice(spans, size)):
            yield batch

    def metrics(self) -> Iterator[sdk.MetricsData]:
        """What each process would have exported, under its resource and in time order."""
        return self._cumulative(lambda resource: resource, _POINTS_PER_BATCH, AsLive)

    def metrics_by_rank(self) -> Iterator[sdk.MetricsData]:
        """Every total, summed over each rank's processes, and one batch for each point in time.

        A rank that trains starts at step 0, so that what it recorded beforehand has a step too.
        """
        run = read_run(self._folder)
        yield from (_step_zero(rank.number, run.started) for rank in run.ranks if rank.steps)
        yield from self._cumulative(_only_rank, sys.maxsize, lambda: list)

    def _cumulative(
        self,
        owner: Callable[[Resource], Resource],
        max_points: int,
        adapter: Callable[[], Callable[[to_sdk.Metrics], to_sdk.Metrics]],
    ) -> Iterator[sdk.MetricsData]:
        totals = functools.cache(lambda resource: Totals(resource, adapter()))
        files = [self._read(p, to_sdk.readings) for p in signal_files(self._folder, "metrics")]
        for reading in heapq.merge(*files, key=lambda reading: reading.time):
            yield from totals(owner(reading.resource)).after(reading, max_points)

    def _read(self, path: Path, decode: Callable[[bytes], Iterator[T]]) -> Iterator[T]:
        """Holds no file open between lines, since a run may have more than a process may open."""
        lines = Lines(path, self._warn)
        while (decoded := next(lines.read(decode), None)) is not None:
            self.lines_read += 1
            yield from decoded
        if tail := lines.tail(decode):
            yield from tail[1]


def _step_zero(rank: int, time: float) -> sdk.MetricsData:
    point = sdk.NumberDataPoint({}, int(time * 1e9), int(time * 1e9), 0)
    data = sdk.Sum([point], sdk.AggregationTemporality.CUMULATIVE, is_monotonic=True)
    metric = sdk.Metric(names.STEPS.name, names.STEPS.description, names.STEPS.unit, data)
    scope = sdk.ScopeMetrics(InstrumentationScope(names.SCOPE_NAME), [metric], "")
    return sdk.MetricsData([sdk.ResourceMetrics(Resource({names.RANK: rank}), [scope], "")])


def _only_rank(resource: Resource) -> Resource:
    return Resource({key: value for key, value in resource.attributes.items() if key == names.RANK})


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(1 << 20), b""))
