"""The run store as a pair of OTel exporters, registered under the name `stepscope`."""

import dataclasses
import io
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opentelemetry.exporter.otlp.json.file.metric_exporter import FileMetricExporter
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.metrics import Counter, Histogram, ObservableCounter
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    MetricExporter,
    MetricExportResult,
    MetricsData,
)
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from stepscope_exporters import _layout

__all__ = ["StoreMetricExporter", "StoreSpanExporter"]

_OUR_SCOPE = "stepscope"

# The writer of the exporters that were given a run by name, as stepscope's own pipeline does.
_named: _layout.RunWriter | None = None
_unnamed: _layout.RunWriter | None = None


def _ours(writer: _layout.RunWriter | None) -> _layout.RunWriter | None:
    return writer if writer and writer.pid == os.getpid() else None


class _Target:
    """Where an exporter writes. Given no run, it joins the process's, or makes one up."""

    def __init__(self, signal: str, root: str | Path | None, run: str | None) -> None:
        global _named
        self._signal = signal
        root = root or os.environ.get("STEPSCOPE_DIR") or _layout.DEFAULT_ROOT
        self._root = Path(root).absolute()
        self._writer = None
        if run:
            if not (_named and _ours(_named) and (_named.root, _named.run) == (self._root, run)):
                _named = _layout.RunWriter(self._root, run)
            self._writer = _named

    def repeats(self, scope: Any) -> bool:
        """Whether stepscope's own pipeline already stores what comes from this scope."""
        return bool(not self._writer and _ours(_named) and scope and scope.name == _OUR_SCOPE)

    def recreate_deleted(self) -> bool:
        return bool(self._writer and self._writer.recreate_deleted(self._signal))

    def replace_tail(self, line: str | None) -> None:
        if self._writer:
            self._writer.replace_tail(self._signal, line)

    def append(self, line: str) -> bool:
        global _unnamed
        writer = self._writer or _ours(_named) or _ours(_unnamed)
        if not writer:
            made_up = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.getpid()}"
            run = os.environ.get("STEPSCOPE_RUN") or made_up
            writer = _unnamed = _layout.RunWriter(self._root, run)
        return not line or writer.append(self._signal, line)


class StoreSpanExporter(SpanExporter):
    """Writes spans to the run `run` under `root`; both default to stepscope's settings."""

    def __init__(self, *, root: str | Path | None = None, run: str | None = None) -> None:
        self._target = _Target("traces", root, run)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        line = io.StringIO()
        new = [span for span in spans if not self._target.repeats(span.instrumentation_scope)]
        encoded = FileSpanExporter(stream=line).export(new)
        return encoded if self._target.append(line.getvalue()) else SpanExportResult.FAILURE


class StoreMetricExporter(MetricExporter):
    """Writes metrics, as deltas, to the run `run` under `root`."""

    def __init__(self, *, root: str | Path | None = None, run: str | None = None) -> None:
        totals = (Counter, ObservableCounter, Histogram)
        super().__init__(dict.fromkeys(totals, AggregationTemporality.DELTA))
        self._target = _Target("metrics", root, run)

    def export(
        self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any
    ) -> MetricExportResult:
        line = io.StringIO()
        new = [
            dataclasses.replace(resource, scope_metrics=[scope])
            for resource in metrics_data.resource_metrics
            for scope in resource.scope_metrics
            if not self._target.repeats(scope.scope)
        ]
        encoded = FileMetricExporter(stream=line).export(MetricsData(new))
        return encoded if self._target.append(line.getvalue()) else MetricExportResult.FAILURE

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        """No file is held open."""

    def _replace_tail(self, metrics_data: MetricsData | None) -> None:
        """For stepscope's own pipeline: what the next export would hold, if it came now."""
        line = io.StringIO()
        if metrics_data:
            FileMetricExporter(stream=line).export(metrics_data)
        self._target.replace_tail(line.getvalue())

    def _remove_tail(self) -> None:
        self._target.replace_tail(None)

    def _recreate_deleted(self) -> bool:
        """For stepscope's own pipeline, which then writes its totals again."""
        return self._target.recreate_deleted()
