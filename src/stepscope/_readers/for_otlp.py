"""Makes of a process's totals what it would have sent live: fewer series, or deltas."""

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from opentelemetry.sdk.metrics import export as sdk

from stepscope import _names as names
from stepscope._export.brief import Brief, Row, is_brief, is_detail
from stepscope._export.encoding import DELTA_KINDS
from stepscope._readers.to_sdk import Metrics
from stepscope._runtime import settings

_IDENTITY = (names.RUN, names.RANK)


class AsLive:
    """Of one process."""

    def __init__(self) -> None:
        self._briefs: dict[Any, Brief] = defaultdict(Brief)  # by rank, which it may learn late
        self._deltas = DELTA_KINDS.get(settings.TEMPORALITY.get(), ())
        self._sent: dict[Hashable, Any] = {}

    def __call__(self, totals: Metrics) -> Metrics:
        return [(scope, self._as_preferred(scope, metric)) for scope, metric in self._few(totals)]

    def _few(self, totals: Metrics) -> Metrics:
        kept: Metrics = []
        rows: dict[int, list[Row]] = defaultdict(list)
        sources: dict[tuple[int, str], tuple[Any, sdk.Metric, Any]] = {}  # with the oldest point
        for scope, metric in totals:
            if scope.name != names.SCOPE_NAME or not is_detail(metric.name):
                kept.append((scope, metric))
                continue
            in_full = []
            for point in metric.data.data_points:
                rank = (point.attributes or {}).get(names.RANK)
                if isinstance(rank, int) and is_brief(rank):
                    rows[rank] += _as_row(metric.name, point)
                    sources.setdefault((rank, metric.name), (scope, metric, point))
                else:
                    in_full.append(point)
            kept.append((scope, _with_points(metric, in_full)))
        for rank, found in rows.items():
            chosen = defaultdict(list)
            for row in self._briefs[rank].choose(found):
                chosen[row.name].append(_as_point(row, sources[rank, row.name][2]))
            for name, points in chosen.items():
                scope, metric, _ = sources[rank, name]
                kept.append((scope, _with_points(metric, points)))
        return kept

    def _as_preferred(self, scope: Any, metric: sdk.Metric) -> sdk.Metric:
        data = metric.data
        is_counter = isinstance(data, sdk.Sum) and data.is_monotonic
        kind = "counter" if is_counter else isinstance(data, sdk.Histogram) and "histogram"
        if kind not in self._deltas:
            return metric
        points: list[Any] = []
        for point in data.data_points:
            labels = repr(sorted((point.attributes or {}).items()))
            key = (scope.name, metric.name, kind, labels, getattr(point, "explicit_bounds", None))
            before, self._sent[key] = self._sent.get(key), point
            points += _since(before, point) if before else [point]
        return _with_points(
            metric, points, aggregation_temporality=sdk.AggregationTemporality.DELTA
        )


def _with_points(metric: Any, points: list[Any], **changes: Any) -> sdk.Metric:
    data = dataclasses.replace(metric.data, data_points=points, **changes)
    return sdk.Metric(metric.name, metric.description, metric.unit, data)


def _as_row(name: str, point: Any) -> Iterator[Row]:
    if isinstance(point, sdk.NumberDataPoint) and point.value is not None:
        labels = (pair for pair in (point.attributes or {}).items() if pair[0] not in _IDENTITY)
        yield Row(name, tuple((k, v if v is True else str(v)) for k, v in labels), point.value)


def _as_point(row: Row, like: Any) -> sdk.NumberDataPoint:
    identity = {key: value for key, value in like.attributes.items() if key in _IDENTITY}
    times = like.start_time_unix_nano, like.time_unix_nano
    return sdk.NumberDataPoint({**dict(row.labels), **identity}, *times, row.value)


def _since(before: Any, point: Any) -> Iterator[Any]:
    """The change, if there was one."""
    new = dataclasses.replace(point, start_time_unix_nano=before.time_unix_nano)
    if isinstance(point, sdk.NumberDataPoint):
        if point.value > before.value:
            yield dataclasses.replace(new, value=point.value - before.value)
    elif point.count > before.count:
        yield dataclasses.replace(
            new,
            count=point.count - before.count,
            sum=point.sum - before.sum,
            bucket_counts=tuple(map(operator.sub, point.bucket_counts, before.bucket_counts)),
            min=None if point.min == before.min else point.min,
            max=None if point.max == before.max else point.max,
        )
