"""The run store's private pipeline.

It reads the streams directly, as deltas. Going through a meter would cost a `record` call of
some microseconds for each sample, which a short step cannot afford.
"""

import itertools
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from stepscope import _names as names
from stepscope._telemetry import identity
from stepscope._telemetry.distribution import DBL_MAX
from stepscope._telemetry.export import load_exporter, private_tracer
from stepscope._telemetry.meters import as_number
from stepscope._telemetry.pace import Pace
from stepscope._telemetry.pump import Pump, SpanQueue
from stepscope._telemetry.streams import Changes, Point, Stream

_DELTA = sdk.AggregationTemporality.DELTA
_SCOPE = InstrumentationScope(names.SCOPE_NAME)
_PATIENCE_SECONDS = 10.0  # with files that are missing, and may be back


def exporter_factories() -> list[Callable[..., Any]]:
    loaded = [load_exporter(signal, names.SCOPE_NAME) for signal in ("metrics", "traces")]
    return [factory for factory in loaded if factory]


class Store:
    def __init__(self, root: Path, resource: Resource, changes: Changes) -> None:
        self._metric_exporter, self._span_exporter = (
            factory(root=root, run=identity.run()) for factory in exporter_factories()
        )
        self._resource = resource
        self._changes = changes
        self._described: set[Stream] = set()
        self._written_ns = time.time_ns()
        self._queue = SpanQueue("store", lambda: self.pump.wake())
        self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        self.tracer = private_tracer(ALWAYS_ON, resource, self._queue)
        self.pump: Pump = Pump("store", self.write, Pace().interval)

    def write(self) -> None:
        """What cannot be written now is kept for the next time."""
        if self._write_metrics():
            self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        elif time.monotonic() > self._patient_until and self._metric_exporter._recreate_deleted():
            self._changes.start_over()
            self._described.clear()
            self._write_metrics()
        for batch in self._queue.batches():
            if self._span_exporter.export(batch) is not SpanExportResult.SUCCESS:
                self._queue.put_back(batch)
                return

    def hurry(self) -> None:
        """The next write may be the last."""
        self._patient_until = 0.0

    def _write_metrics(self) -> bool:
        by_stream = itertools.groupby(self._changes.read(), lambda point: point.stream)
        now_ns = time.time_ns()
        metrics = {stream: self._metric(stream, points, now_ns) for stream, points in by_stream}
        if metrics:
            scope = sdk.ScopeMetrics(_SCOPE, list(metrics.values()), "")
            data = sdk.MetricsData([sdk.ResourceMetrics(self._resource, [scope], "")])
            if self._metric_exporter.export(data) is not sdk.MetricExportResult.SUCCESS:
                self._changes.put_back()
                return False
        self._written_ns = now_ns
        self._described.update(metrics)
        return True

    def _metric(self, stream: Stream, points: Iterable[Point], now_ns: int) -> sdk.Metric:
        times = (self._written_ns, now_ns)
        data: sdk.Sum | sdk.Gauge | sdk.Histogram
        if stream.definition.kind == "histogram":
            data = sdk.Histogram([_histogram_point(point, *times) for point in points], _DELTA)
        elif stream.definition.kind == "counter":
            data = sdk.Sum([_number_point(point, *times) for point in points], _DELTA, True)
        else:
            data = sdk.Gauge([_number_point(point, 0, now_ns) for point in points])
        description = "" if stream in self._described else stream.description
        return sdk.Metric(stream.name, description, stream.unit, data)


def _number_point(point: Point, start_ns: int, end_ns: int) -> sdk.NumberDataPoint:
    labels, value = as_number(point)
    return sdk.NumberDataPoint({**labels, **identity.attributes()}, start_ns, end_ns, value)


def _histogram_point(point: Point, start_ns: int, end_ns: int) -> sdk.HistogramDataPoint:
    added = point.value
    lowest, highest = (None if abs(x) == DBL_MAX else x for x in (added.min, added.max))
    return sdk.HistogramDataPoint(
        {**dict(point.labels), **identity.attributes()},
        start_ns,
        end_ns,
        sum(added.buckets),
        added.sum,
        added.buckets,
        point.stream.definition.bounds,
        lowest,  # type: ignore[arg-type]  # optional in OTLP
        highest,  # type: ignore[arg-type]
    )
