"""Turns a stored request back into the SDK's objects.

Whatever an exporter could not encode raises here, so that it counts as a damaged line.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from opentelemetry import trace
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from stepscope import _text as text
from stepscope._readers import otlp
from stepscope._readers.otlp import attributes, exportable

T = TypeVar("T")

_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_PARENT_IS_REMOTE = 0x200  # among a span's flags
_KINDS = {kind.value + 1: kind for kind in trace.SpanKind}  # OTLP's 0 is "unspecified"

Metrics = list[tuple[InstrumentationScope, sdk.Metric]]


class Reading(NamedTuple):
    """What one process wrote at one time."""

    time: int
    resource: Resource
    metrics: Metrics


def spans(request: otlp.Request) -> Iterator[ReadableSpan]:
    for group in otlp.required(request.resource_spans):
        resource = _resource(group)
        for scoped in group.scope_spans or ():
            scope = _scope(scoped)
            yield from (_span(span, resource, scope) for span in scoped.spans or ())


def readings(request: otlp.Request) -> Iterator[Reading]:
    for group in otlp.required(request.resource_metrics):
        metrics = []
        for scoped in group.scope_metrics or ():
            scope = _scope(scoped)
            metrics += [(scope, metric) for metric in map(_metric, scoped.metrics or ()) if metric]
        if times := [point.time_unix_nano for _, m in metrics for point in m.data.data_points]:
            yield Reading(max(times), _resource(group), metrics)


def _resource(group: otlp.Group) -> Resource:
    return Resource(attributes(group.resource or otlp.Attributed()), exportable(group.schema_url))


def _scope(scoped: otlp.Scoped) -> InstrumentationScope:
    scope = scoped.scope
    name, version, url = map(exportable, (scope.name, scope.version, scoped.schema_url))
    return InstrumentationScope(name, version or None, url, attributes(scope))


def _span(span: otlp.Span, resource: Resource, scope: InstrumentationScope) -> ReadableSpan:
    code = trace.StatusCode(span.status.code)
    failure = exportable(span.status.message) if code is trace.StatusCode.ERROR else ""
    remote = bool(span.flags & _PARENT_IS_REMOTE)
    return ReadableSpan(
        exportable(span.name),
        _context(span, span.span_id),
        _context(span, span.parent_span_id, remote) if span.parent_span_id else None,
        resource,
        attributes(span),
        [Event(exportable(e.name), attributes(e), _count(e.time_unix_nano)) for e in span.events],
        [trace.Link(_context(link, link.span_id), attributes(link)) for link in span.links],
        _KINDS.get(span.kind, trace.SpanKind.INTERNAL),
        status=trace.Status(code, failure or None),
        start_time=_count(span.start_time_unix_nano),
        end_time=_count(span.end_time_unix_nano),
        instrumentation_scope=scope,
    )


def _context(owner: otlp.Link, span_id: str, remote: bool = False) -> trace.SpanContext:
    if (len(bytes.fromhex(owner.trace_id)), len(bytes.fromhex(span_id))) != (16, 8):
        raise ValueError("an id has the wrong length")
    state = trace.TraceState.from_header([owner.trace_state]) if owner.trace_state else None
    return trace.SpanContext(int(owner.trace_id, 16), int(span_id, 16), remote, _SAMPLED, state)


def _metric(metric: otlp.Metric) -> sdk.Metric | None:
    stored: otlp.Data[Any] | None
    data: sdk.Sum | sdk.Gauge | sdk.Histogram | sdk.ExponentialHistogram
    if stored := metric.gauge:
        data = sdk.Gauge(_points(stored, _number))
    elif stored := metric.sum:
        data = sdk.Sum(_points(stored, _number), _temporality(stored), stored.is_monotonic)
    elif stored := metric.histogram:
        data = sdk.Histogram(_points(stored, _histogram), _temporality(stored))
    elif stored := metric.exponential_histogram:
        data = sdk.ExponentialHistogram(_points(stored, _exponential), _temporality(stored))
    else:  # a summary, which the SDK neither makes nor exports
        return None
    name, description, unit = map(exportable, (metric.name, metric.description, metric.unit))
    return sdk.Metric(name, description, unit, data)


def _temporality(data: otlp.Data[Any]) -> sdk.AggregationTemporality:
    return sdk.AggregationTemporality(data.aggregation_temporality)


def _points(data: otlp.Data[Any], convert: Callable[[Any], T]) -> list[T]:
    return [*map(convert, data.data_points or ())]


def _labels_and_times(point: otlp.Point) -> tuple[dict[str, Any], int, int]:
    return attributes(point), _count(point.start_time_unix_nano), _count(point.time_unix_nano)


def _number(point: otlp.NumberPoint) -> sdk.NumberDataPoint:
    return sdk.NumberDataPoint(*_labels_and_times(point), text.number(point.value()))


def _histogram(point: Any) -> sdk.HistogramDataPoint:
    counts, bounds = tuple(map(_count, point.bucket_counts or ())), point.explicit_bounds
    totals = _count(point.count), point.sum
    return sdk.HistogramDataPoint(
        *_labels_and_times(point), *totals, counts, bounds, point.min, point.max
    )


def _exponential(point: Any) -> sdk.ExponentialHistogramDataPoint:
    return sdk.ExponentialHistogramDataPoint(
        *_labels_and_times(point),
        _count(point.count),
        point.sum,
        point.scale,
        _count(point.zero_count),
        sdk.Buckets(point.positive.offset, [*map(_count, point.positive.bucket_counts)]),
        sdk.Buckets(point.negative.offset, [*map(_count, point.negative.bucket_counts)]),
        point.flags,
        point.min,
        point.max,
    )


def _count(stored: int | str | None) -> int:
    number = 0 if stored is None else int(stored)
    if not 0 <= number <= text.INT64_MAX:
        raise ValueError(number)
    return number
