"""Counts a batch's spans or points, and splits it into requests that a collector will take."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.trace import ReadableSpan

T = TypeVar("T")
Batch = Sequence[ReadableSpan] | sdk.MetricsData
Placed = tuple[sdk.ResourceMetrics, sdk.ScopeMetrics, sdk.Metric, Any]  # the last is a point

# A gRPC server takes 4 MiB by default. Sizes are estimated, because encoding twice is dear, and
# the truth is at most three times as much: for a list of short floats.
_MAX_BYTES = 1 << 20
_ITEM_BYTES = 100  # for ids, times and sums
_ATTRIBUTE_BYTES = 8
_BUCKET_BYTES = 16


def count_items(batch: Batch) -> int:
    return sum(1 for _ in _points(batch)) if isinstance(batch, sdk.MetricsData) else len(batch)


def split(batch: Batch) -> Iterator[Batch]:
    if isinstance(batch, sdk.MetricsData):
        return map(_metrics_data, _runs(_points(batch), _point_bytes))
    return _runs(batch, _span_bytes)


def _runs(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    run: list[T] = []
    filled = 0
    for item in items:
        if (filled := filled + (size := size_of(item))) > _MAX_BYTES and run:
            yield run
            run, filled = [], size
        run.append(item)
    if run:
        yield run


def _bytes(item: Any) -> int:
    attributes = dict(item.attributes or {})
    return _ITEM_BYTES + len(ascii(attributes)) + _ATTRIBUTE_BYTES * len(attributes)


def _span_bytes(span: ReadableSpan) -> int:
    texts = [span.name, span.status.description, *(event.name for event in span.events)]
    return len(ascii(texts)) + sum(map(_bytes, (span, *span.events, *span.links)))


def _point_bytes(placed: Placed) -> int:
    metric, point = placed[2:]
    sides = (point.positive, point.negative) if hasattr(point, "positive") else (point,)
    buckets = sum(len(getattr(side, "bucket_counts", ())) for side in sides)
    about = len(ascii([metric.name, metric.description])) * (point is metric.data.data_points[0])
    return about + _bytes(point) + _BUCKET_BYTES * buckets + _ITEM_BYTES * len(point.exemplars)


def _points(data: sdk.MetricsData) -> Iterator[Placed]:
    for resource in data.resource_metrics:
        for scope in resource.scope_metrics:
            for metric in scope.metrics:
                yield from ((resource, scope, metric, point) for point in metric.data.data_points)


def _metrics_data(points: list[Placed]) -> sdk.MetricsData:
    def grouped(rows: list[Placed], level: int) -> Iterator[tuple[Any, list[Placed]]]:
        groups = (list(group) for _, group in itertools.groupby(rows, lambda row: id(row[level])))
        return ((group[0][level], group) for group in groups)

    def metric(whole: Any, rows: list[Placed]) -> Any:
        data = dataclasses.replace(whole.data, data_points=[row[3] for row in rows])
        return dataclasses.replace(whole, data=data)

    def scope(whole: Any, rows: list[Placed]) -> Any:
        return dataclasses.replace(whole, metrics=[metric(*it) for it in grouped(rows, 2)])

    def resource(whole: Any, rows: list[Placed]) -> Any:
        return dataclasses.replace(whole, scope_metrics=[scope(*it) for it in grouped(rows, 1)])

    return sdk.MetricsData([resource(*it) for it in grouped(points, 0)])
