"""Sends what is recorded to memory, and reads it back."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from stepscope import _names as names
from stepscope._metrics.registry import REGISTRY, Stream
from stepscope._runtime.current import runtime
from stepscope.testing._fresh_start import Totals, earlier_records_set_aside, end_loops, series_key

_Tree = list[tuple[str, "_Tree"]]


class Point(NamedTuple):
    """One series. Its value is a number, a text or the SDK's `HistogramDataPoint`."""

    labels: dict[str, Any]
    value: Any


class Capture:
    """What was recorded since `capture()` began. It can be read during the block and after it."""

    def __init__(self) -> None:
        self._exporter = InMemorySpanExporter()
        self._reader = sdk.InMemoryMetricReader()
        resource = Resource.get_empty()
        self.tracer_provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.meter_provider = MeterProvider([self._reader], resource, shutdown_on_exit=False)
        self._metrics: dict[str, sdk.Metric] = {}
        self._totals_before: Totals = {}

    def spans(self, name: str | None = None) -> list[ReadableSpan]:
        """The spans that have ended, or those of one name, in the order that they began."""
        if _open[-1:] == [self]:
            runtime().catch_up()
        ended = [s for s in self._exporter.get_finished_spans() if name in (None, s.name)]
        return sorted(ended, key=lambda span: (span.start_time, -(span.end_time or 0)))

    def span_tree(self) -> _Tree:
        """The spans' names, nested as `[("outer", [("inner", [])])]`."""
        spans = self.spans()
        children: dict[int, _Tree] = {span.context.span_id: [] for span in spans}
        roots: _Tree = []
        for span in spans:
            siblings = children.get(span.parent.span_id, roots) if span.parent else roots
            siblings.append((span.name, children[span.context.span_id]))
        return roots

    def metric(self, name: str, /) -> sdk.Metric:
        """The SDK's record of a metric, for its exported name, unit and description."""
        if not (metric := self._find(name)):
            raise LookupError(f"nothing was recorded for {name!r}")
        return metric

    def points(self, name: str, /, **labels: object) -> list[Point]:
        """The series of a metric that were written to, and that have these label values."""
        metric = self._find(name)
        return [p for p in self._points(metric) if _matches(p.labels, labels)] if metric else []

    def value(self, name: str, /, **labels: object) -> Any:
        """A counter's growth, summed over the series that match, or a gauge's latest value."""
        points = self.points(name, **labels)
        metric = self._metrics.get(self._exported_name(name))
        kinds = {stream.definition.kind for stream in _streams_named(name)}
        if isinstance(metric.data, sdk.Sum) if metric else "counter" in kinds:
            return sum(point.value for point in points)
        if metric and isinstance(metric.data, sdk.Histogram):
            raise TypeError(f"{name!r} is a histogram; read it with histogram()")
        return _only(points, name).value

    def histogram(self, name: str, /, **labels: object) -> sdk.HistogramDataPoint:
        """The one series that matches, with `count`, `sum`, `min`, `max` and `bucket_counts`."""
        value = _only(self.points(name, **labels), name).value
        if not isinstance(value, sdk.HistogramDataPoint):
            raise TypeError(f"{name!r} is not a histogram; read it with value()")
        return value

    def _find(self, name: str) -> sdk.Metric | None:
        if _open[-1:] == [self]:
            runtime().catch_up()
            self._collect()
        if name not in self._metrics and not _streams_named(name):
            raise LookupError(f"there is no metric named {name!r}")
        return self._metrics.get(self._exported_name(name))

    def _exported_name(self, name: str) -> str:
        """Of several metrics that were declared under one name, the one that was written to."""
        exported = [s.name for s in _streams_named(name) if s.name in self._metrics]
        written = [each for each in exported if any(self._points(self._metrics[each]))]
        if len(written) > 1 and name not in written:
            raise LookupError(f"{name!r} is exported as each of {written}; ask for one of those")
        return name if name in written else next(iter(written or exported), name)

    def _points(self, metric: sdk.Metric) -> Iterator[Point]:
        is_text = (metric.name, "text") in {(s.name, s.definition.kind) for s in REGISTRY.streams()}
        for point in metric.data.data_points:
            labels = _labels(point.attributes)
            if not isinstance(point, sdk.NumberDataPoint):
                yield Point(labels, point)
            elif is_text:
                text = labels.pop(names.TEXT)
                yield Point(labels, text)
            elif not isinstance(metric.data, sdk.Sum):
                yield Point(labels, point.value)
            elif grown := point.value - self._totals_before.get(series_key(metric.name, labels), 0):
                yield Point(labels, grown)

    def _listen(self) -> tuple[Any, Any]:
        replaced = runtime().use_providers(self.tracer_provider, self.meter_provider)
        runtime().start()
        return replaced

    def _collect(self) -> None:
        if runtime().output.sinks.explicit[1] is not self.meter_provider:
            self._listen()  # the test has called `uninstrument()`
        data = self._reader.get_metrics_data()
        self._metrics = {
            metric.name: metric
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
        }


_open: list[Capture] = []


@contextlib.contextmanager
def capture() -> Iterator[Capture]:
    """Send everything that stepscope records in this block to memory, from a fresh start."""
    had_destination = bool(runtime().output.tracers()) or runtime().output.is_exporting()
    end_loops()
    captured = Capture()
    traced_run, runtime().traces_run = runtime().traces_run, False
    with earlier_records_set_aside() as captured._totals_before:
        replaced = captured._listen()
        _open.append(captured)
        try:
            yield captured
        finally:
            end_loops()
            captured._collect()
            _open.remove(captured)
            if not had_destination:
                runtime().withdraw()
            runtime().use_providers(*replaced)
            runtime().traces_run = traced_run
            runtime().output.sinks.release(captured.tracer_provider, captured.meter_provider)


def _streams_named(name: str) -> list[Stream]:
    return [
        stream for stream in REGISTRY.streams() if name in (stream.name, stream.definition.name)
    ]


def _labels(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    return {k: v for k, v in (attributes or {}).items() if k not in (names.RUN, names.RANK)}


def _matches(labels: dict[str, Any], wanted: dict[str, object]) -> bool:
    return all(labels.get(k, labels.get(f"stepscope.{k}")) == v for k, v in wanted.items())


def _only(points: list[Point], name: str) -> Point:
    if not points:
        raise LookupError(f"nothing was recorded for {name!r} with those labels")
    if len(points) > 1:
        found = [point.labels for point in points]
        raise LookupError(f"{name!r} has {len(found)} such series; choose by labels from {found}")
    return points[0]
