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
from stepscope._metrics.registry import Changes, Point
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
        self._has_tail = self._is_behind = False
        self._steps = 0  # that the files hold at least
        self.tracer = private_tracer(
            ALWAYS_ON, resource, self._queue, runtime.output.sinks.spans.ids
        )
        self.worker = runtime.scheduler.every(Schedule(runtime.clock).interval, self.write, "store")

    def expect_kill(self) -> None:
        """Keep the changes since the last line in a file that is replaced, so that none grows."""
        self._has_tail = True
        self.worker.fill_pauses(self._catch_up)

    def write(self) -> None:
        """What cannot be written now is kept for the next time."""
        if self._write_metrics():
            self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        elif time.monotonic() > self._patient_until and self._metric_exporter._recreate_deleted():
            self._changes.start_over()
            self._encoder.described.clear()
            self._write_metrics()
        self._write_spans()

    def hurry(self) -> None:
        """The next write may be the last."""
        self._patient_until = 0.0

    def shutdown(self) -> None:
        """No file is open between writes."""
        if self._has_tail and not self._is_behind:
            self._metric_exporter._remove_tail()

    def _catch_up(self) -> None:
        self._runtime.loops.aggregate()
        if self._runtime.loops.steps != self._steps:
            points = self._news()
            self._changes.put_back()
            self._metric_exporter._replace_tail(self._encoder.encode(points, {}))
        self._write_spans()

    def _news(self) -> list[Point]:
        runtime = self._runtime
        self._steps, rank = runtime.loops.steps, runtime.identity.rank_and_size()[0]
        return list(self._changes.of(runtime.registry.collect(), rank))

    def _write_spans(self) -> None:
        for batch in self._queue.batches():
            if self._span_exporter.export(batch) is not SpanExportResult.SUCCESS:
                self._queue.put_back(batch)
                return

    def _write_metrics(self) -> bool:
        points = self._news()
        data = self._encoder.encode(points, {})
        is_written = not data or self._metric_exporter.export(data) is MetricExportResult.SUCCESS
        self._is_behind = not is_written
        if self._is_behind:
            self._changes.put_back()
            return False
        self._encoder.mark_delivered()
        self._encoder.described.update(point.stream for point in points)
        if self._has_tail:  # empty, but it tells that the process lives
            self._metric_exporter._replace_tail(None)
        return True
