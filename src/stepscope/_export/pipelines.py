"""Private pipelines to the exporters that the `OTEL_*` variables name."""

import math
import os
import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    Exemplar,
    Histogram,
    MeterProvider,
    ObservableCounter,
    TraceBasedExemplarFilter,
)
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    MetricExporter,
    MetricExportResult,
    MetricReader,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import Resource

from stepscope import _names as names
from stepscope._export import sdk_logs
from stepscope._export.destinations import Destination, Failures
from stepscope._export.encoding import DELTA_KINDS, Encoder
from stepscope._export.meters import MeterBinding
from stepscope._export.tracers import SpanQueue, configured_sampler, private_tracer
from stepscope._metrics.registry import Changes, Labels, Stream
from stepscope._runtime import settings
from stepscope._runtime.scheduler import Schedule

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

_PROGRESS = (names.STEPS, names.SAMPLES, names.PHASE_TIME, names.COMMUNICATION_TIME)


class MetricPipeline:
    """OTLP gets the registry's points directly. Other exporters get a provider's, as they wish."""

    def __init__(
        self,
        runtime: "Runtime",
        exporters: list[Any],
        resource: Resource,
        in_use: Callable[[], bool],
        failures: Failures,
    ) -> None:
        self._runtime, self._in_use, self._failures = runtime, in_use, failures
        self._exemplar_filter = settings.EXEMPLARS.get()
        self._deltas = DELTA_KINDS.get(settings.TEMPORALITY.get(), ())
        if settings.AGGREGATION.get() == settings.EXPONENTIAL:
            self._exemplar_filter = "always_off"  # the SDK picks theirs by the job's `random`
            exporters = [
                _AsExporter(e, self._deltas) if isinstance(e, Destination) else e for e in exporters
            ]
        self._direct: list[Any] = [e for e in exporters if isinstance(e, Destination)]
        self._encoder = Encoder(resource, runtime.identity, self._deltas)
        self._changes = Changes()
        self._exemplars: dict[tuple[Stream, Labels], dict[int, Exemplar]] = {}  # one a bucket
        never = math.inf, math.inf  # its own interval and time-out: our thread collects
        self._readers = [
            e if isinstance(e, MetricReader) else PeriodicExportingMetricReader(e, *never)
            for e in exporters
            if e not in self._direct
        ]
        self.binding = self._bind(resource) if self._readers else None
        interval = settings.METRIC_INTERVAL_MS.get() / 1000
        self._interval: Callable[[], float] = lambda: interval
        self._young = Schedule(runtime.clock, interval)
        self._may_hurry = bool(self._direct) and not _is_set(settings.METRIC_INTERVAL_MS)
        self._steps = 0  # that have been sent
        self.worker = runtime.scheduler.every(lambda: self._interval(), self._export, "metrics")

    def expect_kill(self) -> None:
        """Send all more often while the run is young, and its progress in between."""
        if self._may_hurry:
            self._interval = self._young.interval
            self.worker.fill_pauses(self._export_progress)

    def record(
        self, stream: Stream, labels: Labels, samples: Sequence[float], exemplar: Context | None
    ) -> bool:
        span = exemplar and trace.get_current_span(exemplar).get_span_context()
        ids = (span.span_id, span.trace_id) if span and span.trace_flags.sampled else ()
        wanted = self._exemplar_filter
        if samples and (wanted == "always_on" or (ids and wanted != "always_off")):
            kept = self._exemplars.setdefault((stream, labels), {})
            if (bucket := bisect_left(stream.definition.bounds, samples[0])) not in kept or ids:
                kept[bucket] = Exemplar({}, samples[0], time.time_ns(), *ids)
        return not self.binding or self.binding.record(stream, labels, samples, exemplar)

    def shutdown(self) -> None:
        for part in (*self._direct, *self._readers):
            part.shutdown()

    def _bind(self, resource: Resource) -> MeterBinding:
        # The provider is not kept, or it would start threads in each forked child.
        # `always_on` would draw from the job's `random` stream for every counter.
        is_off = self._exemplar_filter == "always_off"
        exemplars = AlwaysOffExemplarFilter() if is_off else TraceBasedExemplarFilter()
        provider = MeterProvider(self._readers, resource, exemplars, shutdown_on_exit=False)
        meter = provider.get_meter(names.SCOPE_NAME)
        return MeterBinding(self._runtime, meter, lambda _: self._in_use())

    def _export(self) -> None:
        if not self._in_use():
            return
        if self._direct:
            self._export_directly()
        for reader in self._readers:
            if isinstance(reader, PeriodicExportingMetricReader):
                with sdk_logs.overheard(self._failures.overhear):
                    reader.collect()

    def _export_progress(self) -> None:
        self._runtime.loops.aggregate()
        if self._in_use() and self._runtime.loops.steps != self._steps:
            # All deltas have one start time, so none can be held back.
            self._export_directly(is_whole=bool(self._deltas))

    def _export_directly(self, is_whole: bool = True) -> None:
        self._steps = self._runtime.loops.steps
        points = self._runtime.output.sinks.detail.collect()
        exemplars: dict[tuple[Stream, Labels], dict[int, Exemplar]] = {}
        if is_whole:
            with self._runtime.lock:
                exemplars, self._exemplars = self._exemplars, exemplars
        else:
            points = [point for point in points if point.stream.definition in _PROGRESS]
        whole = [point for point in points if point.stream.definition.kind not in self._deltas]
        deltas = self._changes.of(p for p in points if p.stream.definition.kind in self._deltas)
        by_series = {series: list(kept.values()) for series, kept in exemplars.items()}
        if data := self._encoder.encode([*whole, *deltas], by_series):
            self._encoder.mark_delivered()
            for destination in self._direct:
                destination.send(data)


class _AsExporter(MetricExporter):
    """Only the SDK makes exponential histograms, so for those OTLP gets a provider's points."""

    def __init__(self, destination: Destination, deltas: Collection[str]) -> None:
        kinds = {"counter": ObservableCounter, "histogram": Histogram}
        super().__init__(
            {kinds[kind]: AggregationTemporality.DELTA for kind in deltas},
            {Histogram: ExponentialBucketHistogramAggregation()},
        )
        self._destination = destination

    def export(
        self, metrics_data: MetricsData, timeout_millis: float = 0, **_: Any
    ) -> MetricExportResult:
        self._destination.send(metrics_data)
        return MetricExportResult.SUCCESS  # it has dealt with any failure

    def force_flush(self, timeout_millis: float = 0) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 0, **_: Any) -> None:
        self._destination.shutdown()


class SpanPipeline:
    def __init__(
        self, runtime: "Runtime", exporters: list[Destination], resource: Resource
    ) -> None:
        self._destinations = exporters
        sizes = settings.SPAN_QUEUE.get(), settings.SPAN_BATCH.get()
        self._queue = SpanQueue(runtime.registry, "export", lambda: self.worker.wake(), *sizes)
        self.sampler = configured_sampler()
        self.tracer = private_tracer(
            self.sampler, resource, self._queue, runtime.output.sinks.spans.ids
        )
        interval = settings.SPAN_INTERVAL_MS.get() / 1000
        self._may_hurry = not _is_set(settings.SPAN_INTERVAL_MS)
        self.worker = runtime.scheduler.every(lambda: interval, self._export, "traces")

    def expect_kill(self) -> None:
        if self._may_hurry:
            self.worker.fill_pauses(self._export)

    def shutdown(self) -> None:
        for destination in self._destinations:
            destination.shutdown()

    def _export(self) -> None:
        for batch in self._queue.batches():
            for destination in self._destinations:
                destination.send(batch)


def _is_set(interval: settings.Setting[float]) -> bool:
    """One that the user has chosen is kept to."""
    return bool(os.environ.get(interval.variable, "").strip())
