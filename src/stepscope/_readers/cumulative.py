"""Adds the store's changes back up to the totals that a live export would have sent."""

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from stepscope import _names as names
from stepscope import _text as text
from stepscope._readers.to_sdk import Metrics, Reading

_DELTA = sdk.AggregationTemporality.DELTA
_CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE

_BUCKETS_PER_POINT = 64  # about a kilobyte


class _Stream:
    """One metric's series."""

    def __init__(self, scope: InstrumentationScope, first: sdk.Metric) -> None:
        self.scope = scope
        self._first = first
        self._description = ""
        self._points: dict[Hashable, Any] = {}

    def add(self, metric: sdk.Metric) -> None:
        self._description = self._description or metric.description or ""
        is_delta = getattr(metric.data, "aggregation_temporality", None) is _DELTA
        for point in metric.data.data_points:
            key = self._identity(point)
            before = self._points.get(key)
            self._points[key] = _plus(before, point) if before and is_delta else point

    def at(self, time: int) -> sdk.Metric:
        points = [dataclasses.replace(p, time_unix_nano=time) for p in self._points.values()]
        first: Any = self._first.data
        data = dataclasses.replace(first, data_points=points)
        if not isinstance(data, sdk.Gauge):
            data = dataclasses.replace(data, aggregation_temporality=_CUMULATIVE)
        return sdk.Metric(self._first.name, self._description, self._first.unit, data)

    def _identity(self, point: Any) -> Hashable:
        """A text gauge's new text replaces the old, or a run would be both running and finished."""
        is_text = (
            isinstance(self._first.data, sdk.Gauge)
            and self.scope.name == names.SCOPE_NAME
            and point.value == 1
        )
        labels = [pair for pair in point.attributes.items() if not is_text or pair[0] != names.TEXT]
        return repr(sorted(labels)), getattr(point, "explicit_bounds", None)


class Totals:
    """Of one process, or of several that are to be summed."""

    def __init__(self, resource: Resource, adapt: Callable[[Metrics], Metrics]) -> None:
        self._resource, self._adapt = resource, adapt
        self._streams: dict[tuple[Any, ...], _Stream] = {}

    def after(self, reading: Reading, max_points: int) -> Iterator[sdk.MetricsData]:
        """Every series at the reading's time, in parts of at most `max_points`."""
        passed_on: Metrics = []
        for scope, metric in reading.metrics:
            if isinstance(metric.data, sdk.ExponentialHistogram):
                passed_on.append((scope, metric))
                continue
            key = (scope.name, scope.version, metric.name, metric.unit, type(metric.data))
            self._streams.setdefault(key, _Stream(scope, metric)).add(metric)
        metrics = [(stream.scope, stream.at(reading.time)) for stream in self._streams.values()]
        return map(self._data, _parts(self._adapt(metrics + passed_on), max_points))

    def _data(self, metrics: Metrics) -> sdk.MetricsData:
        by_scope = defaultdict(list)
        for scope, metric in metrics:
            by_scope[scope].append(metric)
        scoped = [sdk.ScopeMetrics(s, found, s.schema_url or "") for s, found in by_scope.items()]
        resource = self._resource
        return sdk.MetricsData([sdk.ResourceMetrics(resource, scoped, resource.schema_url)])


def _plus(before: Any, added: Any) -> Any:
    if isinstance(before, sdk.NumberDataPoint):
        return dataclasses.replace(before, value=text.number(before.value + added.value))
    return dataclasses.replace(
        before,
        count=before.count + added.count,
        sum=before.sum + added.sum,
        bucket_counts=tuple(map(operator.add, before.bucket_counts, added.bucket_counts)),
        # The store has an extreme only where it set a record.
        min=min((x for x in (before.min, added.min) if x is not None), default=None),
        max=max((x for x in (before.max, added.max) if x is not None), default=None),
    )


def _parts(metrics: Metrics, max_points: int) -> Iterator[Metrics]:
    part: Metrics = []
    room = max_points
    for scope, metric in metrics:
        points: Any = metric.data.data_points
        while points:
            weight = 1 + len(getattr(points[0], "bucket_counts", ())) // _BUCKETS_PER_POINT
            fitting = max(room // weight, 1)
            data = dataclasses.replace(metric.data, data_points=points[:fitting])
            part.append((scope, dataclasses.replace(metric, data=data)))
            points, room = points[fitting:], room - weight * len(data.data_points)
            if room < weight:
                yield part
                part, room = [], max_points
    if part:
        yield part
