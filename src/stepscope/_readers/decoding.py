"""Turns a line of OTLP JSON back into the SDK's objects.

Whatever an exporter could not encode raises here, so that it counts as a damaged line.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.proto_json.common.v1 import common
from opentelemetry.proto_json.metrics.v1 import metrics as stored_metrics
from opentelemetry.proto_json.trace.v1 import trace as stored_traces
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from stepscope import _text as text

_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_REMOTE = stored_traces.SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_KINDS = {kind.value + 1: kind for kind in trace.SpanKind}  # OTLP's 0 is "unspecified"


class Reading(NamedTuple):
    """What one process wrote at one time."""

    time: int
    resource: Resource
    metrics: list[tuple[InstrumentationScope, sdk.Metric]]


def spans(line: Any) -> list[ReadableSpan]:
    decoded = []
    for group in stored_traces.TracesData.from_dict(_with(line, "resourceSpans")).resource_spans:
        resource = _resource(group)
        for scoped in group.scope_spans:
            scope = _scope(scoped)
            decoded += [_span(span, resource, scope) for span in scoped.spans]
    return decoded


def readings(line: Any) -> list[Reading]:
    decoded = []
    data = stored_metrics.MetricsData.from_dict(_with(line, "resourceMetrics"))
    for group in data.resource_metrics:
        metrics = []
        for scoped in group.scope_metrics:
            scope = _scope(scoped)
            metrics += [(scope, metric) for metric in map(_metric, scoped.metrics) if metric]
        times = [point.time_unix_nano for _, m in metrics for point in m.data.data_points]
        if times:
            decoded.append(Reading(max(times), _resource(group), metrics))
    return decoded


def _with(line: Any, key: str) -> dict[str, Any]:
    return {key: line[key]}


def _resource(group: Any) -> Resource:
    attributes = _attributes(group.resource.attributes) if group.resource else {}
    return Resource(attributes, _text(group.schema_url))


def _scope(scoped: Any) -> InstrumentationScope:
    scope = scoped.scope or common.InstrumentationScope()
    return InstrumentationScope(
        _text(scope.name),
        _text(scope.version) or None,
        _text(scoped.schema_url),
        _attributes(scope.attributes),
    )


def _span(span: Any, resource: Resource, scope: InstrumentationScope) -> ReadableSpan:
    status = span.status or stored_traces.Status()
    code = trace.StatusCode(int(status.code or 0))
    failure = _text(status.message) if code is trace.StatusCode.ERROR else ""
    remote = bool(span.flags & _REMOTE)
    return ReadableSpan(
        _text(span.name),
        _context(span, span.span_id),
        _context(span, span.parent_span_id, remote) if span.parent_span_id else None,
        resource,
        _attributes(span.attributes),
        [
            Event(_text(event.name), _attributes(event.attributes), _count(event.time_unix_nano))
            for event in span.events
        ],
        [
            trace.Link(_context(link, link.span_id), _attributes(link.attributes))
            for link in span.links
        ],
        _KINDS.get(span.kind, trace.SpanKind.INTERNAL),
        status=trace.Status(code, failure or None),
        start_time=_count(span.start_time_unix_nano),
        end_time=_count(span.end_time_unix_nano),
        instrumentation_scope=scope,
    )


def _context(owner: Any, span_id: bytes, remote: bool = False) -> trace.SpanContext:
    if (len(owner.trace_id), len(span_id)) != (16, 8):
        raise ValueError("an id has the wrong length")
    state = trace.TraceState.from_header([owner.trace_state]) if owner.trace_state else None
    ids = (int.from_bytes(owner.trace_id, "big"), int.from_bytes(span_id, "big"))
    return trace.SpanContext(*ids, remote, _SAMPLED, state)


def _metric(metric: Any) -> sdk.Metric | None:
    data: sdk.Sum | sdk.Gauge | sdk.Histogram | sdk.ExponentialHistogram
    if stored := metric.gauge:
        data = sdk.Gauge([*map(_number, stored.data_points)])
    elif stored := metric.sum:
        points = [*map(_number, stored.data_points)]
        data = sdk.Sum(points, _temporality(stored), stored.is_monotonic)
    elif stored := metric.histogram:
        data = sdk.Histogram([*map(_histogram, stored.data_points)], _temporality(stored))
    elif stored := metric.exponential_histogram:
        data = sdk.ExponentialHistogram(
            [*map(_exponential, stored.data_points)], _temporality(stored)
        )
    else:  # a summary, which the SDK neither makes nor exports
        return None
    return sdk.Metric(_text(metric.name), _text(metric.description), _text(metric.unit), data)


def _temporality(data: Any) -> sdk.AggregationTemporality:
    return sdk.AggregationTemporality(int(data.aggregation_temporality))


def _labels_and_times(point: Any) -> tuple[dict[str, Any], int, int]:
    start, end = _count(point.start_time_unix_nano), _count(point.time_unix_nano)
    return _attributes(point.attributes), start, end


def _number(point: Any) -> sdk.NumberDataPoint:
    value = (point.as_double or 0.0) if point.as_int is None else text.number(point.as_int)
    return sdk.NumberDataPoint(*_labels_and_times(point), value)


def _histogram(point: Any) -> sdk.HistogramDataPoint:
    return sdk.HistogramDataPoint(
        *_labels_and_times(point),
        _count(point.count),
        point.sum or 0.0,
        tuple(map(_count, point.bucket_counts)),
        tuple(point.explicit_bounds),
        point.min,
        point.max,
    )


def _exponential(point: Any) -> sdk.ExponentialHistogramDataPoint:
    positive, negative = (
        sdk.Buckets(side.offset, [*map(_count, side.bucket_counts)]) if side else sdk.Buckets(0, [])
        for side in (point.positive, point.negative)
    )
    return sdk.ExponentialHistogramDataPoint(
        *_labels_and_times(point),
        _count(point.count),
        point.sum or 0.0,
        point.scale,
        _count(point.zero_count),
        positive,
        negative,
        point.flags,
        point.min,
        point.max,
    )


def _attributes(pairs: Iterable[common.KeyValue]) -> dict[str, Any]:
    return {_text(pair.key): _value(pair.value) for pair in pairs}


def _value(value: common.AnyValue | None) -> Any:
    if value is None:
        return None
    if value.string_value is not None:
        return _text(value.string_value)
    if value.int_value is not None:
        return text.number(value.int_value)
    if value.array_value:
        return tuple(map(_value, value.array_value.values))
    if value.kvlist_value:
        return _attributes(value.kvlist_value.values)
    others = (value.bool_value, value.double_value, value.bytes_value)
    return next((other for other in others if other is not None), None)


def _count(number: int) -> int:
    if not 0 <= number <= text.INT64_MAX:
        raise ValueError(number)
    return number


def _text(stored: str | None) -> str:
    return text.exportable(stored, len(stored)) if stored else ""
