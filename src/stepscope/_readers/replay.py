"""Streams a stored run as the SDK's spans and metrics, for any OpenTelemetry exporter."""

import functools
import heapq
import itertools
import sys
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from stepscope import _names as names
from stepscope._readers import to_sdk
from stepscope._readers.cumulative import Totals
from stepscope._readers.files import run_name
from stepscope._readers.for_otlp import AsLive
from stepscope._readers.requests import Parse, Requests
from stepscope._readers.store import read_run
from stepscope._runtime import settings

T = TypeVar("T")

_POINTS_PER_BATCH = 1000


class Replay:
    """Memory follows the number of processes and series; a stored line adds eight bytes."""

    def __init__(self, folder: Path, warn: Callable[[str], object]) -> None:
        run_name(folder)  # refuses a newer format
        self.lines_read = 0
        self._folder = folder
        self._warn = warn

    def count_lines(self, signal: str) -> int:
        """How far `lines_read` will advance for `traces` or `metrics`."""
        return Requests(self._folder, signal, self._warn).count_lines()

    def spans(self) -> Iterator[list[ReadableSpan]]:
        stored = Requests(self._folder, "traces", self._warn)
        spans = (span for path in stored.paths() for span in self._read(stored, path, to_sdk.spans))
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
        for reading in self._readings():
            yield from totals(owner(reading.resource)).after(reading, max_points)

    def _readings(self) -> Iterator[to_sdk.Reading]:
        stored, by_time = Requests(self._folder, "metrics", self._warn), attrgetter("time")
        files = [self._read(stored, path, to_sdk.readings) for path in stored.paths()]
        yield from heapq.merge(*files, key=by_time)
        tails = stored.tails(to_sdk.readings).values()
        yield from sorted((reading for tail in tails for reading in tail.news), key=by_time)
        for gap in stored.unread():
            self._warn(gap)

    def _read(self, stored: Requests, path: Path, parse: Parse[T]) -> Iterator[T]:
        for parsed in stored.read(path, parse, among_many=True):
            self.lines_read += 1
            yield from parsed


def _step_zero(rank: int, time: float) -> sdk.MetricsData:
    point = sdk.NumberDataPoint({}, int(time * 1e9), int(time * 1e9), 0)
    data = sdk.Sum([point], sdk.AggregationTemporality.CUMULATIVE, is_monotonic=True)
    metric = sdk.Metric(names.STEPS.name, names.STEPS.description, names.STEPS.unit, data)
    scope = sdk.ScopeMetrics(InstrumentationScope(names.SCOPE_NAME), [metric], "")
    return sdk.MetricsData([sdk.ResourceMetrics(Resource({names.RANK: rank}), [scope], "")])


def _only_rank(resource: Resource) -> Resource:
    return Resource({key: value for key, value in resource.attributes.items() if key == names.RANK})
