"""Keeps a pipeline's statistics by tag, in the form of TensorBoard's summaries."""

import math
import operator
from bisect import bisect_left, bisect_right
from collections import Counter
from typing import Any

from stepscope._imports import isolated
from stepscope._metrics.buckets import ExponentialBuckets
from stepscope._metrics.distribution import DBL_MAX
from stepscope._metrics.registry import REGISTRY
from stepscope._text import exportable

_POSITIVE_LIMITS = (*ExponentialBuckets(1e-12, 1.1, 774).bounds, DBL_MAX)
_LIMITS = (*(-limit for limit in reversed(_POSITIVE_LIMITS)), 0.0, *_POSITIVE_LIMITS)
_LAST = len(_LIMITS) - 1
_BATCH = 512


class Histogram:
    """TensorBoard's default buckets, which include their lower limit. A write only appends."""

    def __init__(self) -> None:
        self._pending: list[float] = []
        self._counts: Counter[int] = Counter()
        self._min, self._max = DBL_MAX, -DBL_MAX
        self._sum = self._sum_squares = 0.0

    def add(self, sample: float) -> None:
        pending = self._pending
        pending.append(sample)
        if len(pending) > _BATCH:
            self._fold()

    def fields(self) -> dict[str, Any] | None:
        """Those of a `HistogramProto`, with each run of empty buckets as one; None if empty."""
        with REGISTRY.lock:
            self._fold()
            if not self._counts:
                return None
            shown = sorted({*self._counts, *(i - 1 for i in self._counts if i), _LAST})
            return {
                "min": self._min,
                "max": self._max,
                "num": self._counts.total(),
                "sum": self._sum,
                "sum_squares": self._sum_squares,
                "bucket_limit": [_LIMITS[index] for index in shown],
                "bucket": [self._counts[index] for index in shown],
            }

    def _fold(self) -> None:
        with REGISTRY.lock:
            # Other threads may append meanwhile, so take only what has been counted.
            count = len(self._pending)
            batch = self._pending[:count]
            del self._pending[:count]
            if not math.isfinite(sum(batch)):
                batch = list(filter(math.isfinite, batch))
            if batch:
                self._absorb(sorted(batch))

    def _absorb(self, ordered: list[float]) -> None:
        self._min, self._max = min(self._min, ordered[0]), max(self._max, ordered[-1])
        self._sum += sum(ordered)
        self._sum_squares += sum(map(operator.mul, ordered, ordered))
        first = 0
        while first < len(ordered):
            index = bisect_right(_LIMITS, ordered[first], hi=_LAST)
            end = bisect_left(ordered, _LIMITS[index], first + 1)
            self._counts[index] += end - first
            first = end


class StatsAggregator:
    """Histograms, which only grow, and scalars, which keep their last value. Thread-safe."""

    def __init__(self) -> None:
        self._histograms: dict[str, Histogram] = {}
        self._scalars: dict[str, float] = {}

    def get_summary(self) -> bytes:
        """A serialized TensorBoard `Summary`: histograms, then scalars, each sorted by tag."""
        with isolated():
            from stepscope_exporters import _summary  # protobuf is slow to import

        values = [
            _summary.histogram_value(exportable(tag, len(tag)), **fields)
            for tag, histogram in sorted(self._histograms.copy().items())
            if (fields := histogram.fields())
        ]
        values += [
            _summary.scalar_value(exportable(tag, len(tag)), value)
            for tag, value in sorted(self._scalars.copy().items())
        ]
        return bytes(_summary.Summary(value=values).SerializeToString())

    def _histogram(self, tag: str) -> Histogram:
        return self._histograms.get(tag) or self._histograms.setdefault(tag, Histogram())

    def _set_scalar(self, tag: str, value: float) -> None:
        self._scalars[tag] = value
