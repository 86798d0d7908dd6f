"""The run store's writer."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.metrics.export import MetricExportResult
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from stepscope._export.encoding import Encoder
from stepscope._export.tracers import SpanQueue, private_tracer
from stepscope._metrics.registry import Changes
from stepscope._runtime.scheduler import Schedule

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

_PATIENCE_SECONDS = 10.0  # with files that are missing, and may be back


class Store:
    """`changes` outlives it, so that a process that starts recording again repeats nothing."""

    def __init__(
        self,
        runtime: "Runtime",
        root: Path,
        resource: Resource,
        changes: Changes,
        exporters: list[Callable[..., Any]],
    ) -> None:
        self._metric_exporter, self._span_exporter = (
            make(root=root, run=runtime.identity.run()) for make in exporters
        )
        self._runtime = runtime
        self._changes = changes
        self._encoder = Encoder(resource, runtime.identity, deltas=("counter", "histogram"))
        self._queue = SpanQueue(runtime.registry, "store", lambda: self.worker.wake())
        self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        self.tracer = private_tracer(ALWAYS_ON, resource, self._queue, runtime.sinks.spans.ids)
        self.worker = runtime.scheduler.every(Schedule().interval, self.write, "store")

    def write(self) -> None:
        """What cannot be written now is kept for the next time."""
        if self._write_metrics():
            self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        elif time.monotonic() > self._patient_until and self._metric_exporter._recreate_deleted():
            self._changes.start_over()
            self._encoder.described.clear()
            self._write_metrics()
        for batch in self._queue.batches():
            if self._span_exporter.export(batch) is not SpanExportResult.SUCCESS:
                self._queue.put_back(batch)
                return

    def hurry(self) -> None:
        """The next write may be the last."""
        self._patient_until = 0.0

    def shutdown(self) -> None:
        """No file is open between writes."""

    def _write_metrics(self) -> bool:
        rank = self._runtime.identity.rank_and_size()[0]
        points = list(self._changes.of(self._runtime.registry.collect(), rank))
        data = self._encoder.encode(points, {})
        if data and self._metric_exporter.export(data) is not MetricExportResult.SUCCESS:
            self._changes.put_back()
            return False
        self._encoder.mark_delivered()
        self._encoder.described.update(point.stream for point in points)
        return True
