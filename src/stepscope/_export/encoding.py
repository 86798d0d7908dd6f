"""Turns the registry's points into the SDK's records, for the store and for OTLP alike.

Going through a meter would cost a `record` call of some microseconds for each sample, which a
short step cannot afford.
"""

import itertools
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from opentelemetry.sdk.metrics import Exemplar
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from stepscope import _names as names
from stepscope import _text as text
from stepscope._metrics.distribution import DBL_MAX
from stepscope._metrics.registry import Labels, Point, Stream
from stepscope._runtime.identity import Identity

SCOPE = InstrumentationScope(names.SCOPE_NAME)
# The kinds of metric that are sent as deltas, by the preferred temporality
DELTA_KINDS = {"delta": ("counter", "histogram"), "lowmemory": ("histogram",)}
Exemplars = Mapping[tuple[Stream, Labels], Sequence[Exemplar]]


def as_number(point: Point) -> tuple[dict[str, str | bool], float]:
    """The attributes and the value of a counter's or a gauge's point."""
    if isinstance(point.value, str):
        return {**dict(point.labels), names.TEXT: point.value}, 1
    return dict(point.labels), text.number(point.value)


class Encoder:
    """`deltas` are the kinds of metric whose points hold only what is new."""

    def __init__(self, resource: Resource, identity: Identity, deltas: Collection[str]) -> None:
        self.described: set[Stream] = set()  # whose descriptions need no repeating
        self._resource, self._identity, self._deltas = resource, identity, deltas
        self._born_ns = self._delivered_ns = self._now_ns = time.time_ns()

    def encode(self, points: Iterable[Point], exemplars: Exemplars) -> sdk.MetricsData | None:
        """The points of one stream must be next to each other."""
        self._now_ns = time.time_ns()
        by_stream = itertools.groupby(points, lambda point: point.stream)
        if metrics := [self._metric(stream, group, exemplars) for stream, group in by_stream]:
            scope = sdk.ScopeMetrics(SCOPE, metrics, "")
            return sdk.MetricsData([sdk.ResourceMetrics(self._resource, [scope], "")])
        return None

    def mark_delivered(self) -> None:
        self._delivered_ns = self._now_ns

    def _metric(self, stream: Stream, points: Iterable[Point], exemplars: Exemplars) -> sdk.Metric:
        kind, ours = stream.definition.kind, self._identity.attributes()
        temporality, start_ns = sdk.AggregationTemporality.CUMULATIVE, self._born_ns
        if kind in self._deltas:
            temporality, start_ns = sdk.AggregationTemporality.DELTA, self._delivered_ns
        data: sdk.Sum | sdk.Gauge | sdk.Histogram
        if kind == "histogram":
            histograms = [
                sdk.HistogramDataPoint(
                    {**dict(labels), **ours},
                    start_ns,
                    self._now_ns,
                    sum(value.buckets),
                    value.sum,
                    value.buckets,
                    stream.definition.bounds,
                    None if value.min == DBL_MAX else value.min,  # type: ignore[arg-type]
                    None if value.max == -DBL_MAX else value.max,  # type: ignore[arg-type]
                    exemplars.get((stream, labels), ()),
                )
                for _, labels, value in points
            ]
            data = sdk.Histogram(histograms, temporality)
        else:
            start_ns *= kind == "counter"
            numbers = [
                sdk.NumberDataPoint({**labels, **ours}, start_ns, self._now_ns, value)
                for labels, value in map(as_number, points)
            ]
            data = sdk.Sum(numbers, temporality, True) if kind == "counter" else sdk.Gauge(numbers)
        description = "" if stream in self.described else stream.description
        return sdk.Metric(stream.name, description, stream.unit, data)
