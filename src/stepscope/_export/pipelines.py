"""Private pipelines to the exporters that the `OTEL_*` variables name."""

import math
import os
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    Exemplar,
    MeterProvider,
    TraceBasedExemplarFilter,
)
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import SpanExportResult

from stepscope import _names as names
from stepscope._export.encoding import Encoder
from stepscope._export.exporter_client import Client
from stepscope._export.exporters import OTLP, warn_of_failure
from stepscope._export.meters import MeterBinding
from stepscope._export.tracers import SpanQueue, configured_sampler, private_tracer
from stepscope._metrics.registry import Changes, Labels, Stream
from stepscope._runtime import settings

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

_DELTA_KINDS = {"delta": ("counter", "histogram"), "lowmemory": ("histogram",)}
_AGGREGATION = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"


class MetricPipeline:
    """OTLP gets the registry's points directly. Other exporters get a provider's, as they wish."""

    def __init__(
        self,
        runtime: "Runtime",
        exporters: dict[str, Any],
        resource: Resource,
        in_use: Callable[[], bool],
    ) -> None:
        self._runtime, self._in_use = runtime, in_use
        # `always_on` would draw from the job's `random` stream for every counter.
        self._has_exemplars = os.environ.get("OTEL_METRICS_EXEMPLAR_FILTER") != "always_off"
        # Only the SDK makes exponential histograms, and only for an exporter in this process.
        direct = () if "exponential" in os.environ.get(_AGGREGATION, "") else OTLP
        self._direct = [e for n, e in exporters.items() if n in direct or isinstance(e, Client)]
        self._deltas = _DELTA_KINDS.get(settings.TEMPORALITY.get().lower(), ())
        self._encoder = Encoder(resource, runtime.identity, self._deltas)
        self._changes = Changes()
        self._exemplars: dict[tuple[Stream, Labels], dict[int, Exemplar]] = {}  # one a bucket
        self._readers = [
            e if isinstance(e, MetricReader) else PeriodicExportingMetricReader(e, math.inf)
            for e in exporters.values()
            if e not in self._direct
        ]
        self.binding = self._bind(resource) if self._readers else None
        interval = settings.METRIC_INTERVAL_MS.get() / 1000
        self.worker = runtime.scheduler.every(lambda: interval, self._export, "metrics")

    def record(
        self, stream: Stream, labels: Labels, samples: Sequence[float], exemplar: Context | None
    ) -> bool:
        span = exemplar and trace.get_current_span(exemplar).get_span_context()
        if span and span.trace_flags.sampled and self._has_exemplars:
            bucket = bisect_left(stream.definition.bounds, samples[0])
            kept = Exemplar({}, samples[0], time.time_ns(), span.span_id, span.trace_id)
            self._exemplars.setdefault((stream, labels), {})[bucket] = kept
        return not self.binding or self.binding.record(stream, labels, samples, exemplar)

    def shutdown(self) -> None:
        for part in (*self._direct, *self._readers):
            part.shutdown()

    def _bind(self, resource: Resource) -> MeterBinding:
        # The provider is not kept, or it would start threads in each forked child.
        exemplars = TraceBasedExemplarFilter() if self._has_exemplars else AlwaysOffExemplarFilter()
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
                reader.collect()

    def _export_directly(self) -> None:
        points = self._runtime.registry.collect()
        with self._runtime.lock:
            exemplars, self._exemplars = self._exemplars, {}
        whole = [point for point in points if point.stream.definition.kind not in self._deltas]
        deltas = self._changes.of(p for p in points if p.stream.definition.kind in self._deltas)
        by_series = {series: list(kept.values()) for series, kept in exemplars.items()}
        if data := self._encoder.encode([*whole, *deltas], by_series):
            self._encoder.mark_delivered()
            with suppress_instrumentation():
                for exporter in self._direct:
                    exporter.export(data)


class SpanPipeline:
    def __init__(self, runtime: "Runtime", exporters: dict[str, Any], resource: Resource) -> None:
        self._registry, self._exporters = runtime.registry, list(exporters.values())
        self._queue = SpanQueue(runtime.registry, "export", lambda: self.worker.wake())
        self.sampler = configured_sampler()
        self.tracer = private_tracer(self.sampler, resource, self._queue, runtime.sinks.spans.ids)
        interval = settings.SPAN_INTERVAL_MS.get() / 1000
        self.worker = runtime.scheduler.every(lambda: interval, self._export, "traces")

    def shutdown(self) -> None:
        for exporter in self._exporters:
            exporter.shutdown()

    def _export(self) -> None:
        for batch in self._queue.batches():
            for exporter in self._exporters:
                if not _sent(exporter, batch):
                    self._registry.count_dropped("spans", "export", len(batch))


def _sent(exporter: Any, batch: list[Any]) -> bool:
    try:
        with suppress_instrumentation():
            return exporter.export(batch) is SpanExportResult.SUCCESS
    except OSError as error:  # some exporters, such as Zipkin's, raise when nobody listens
        warn_of_failure(str(error))
        return False
