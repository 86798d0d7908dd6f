"""Metrics as TensorBoard event files."""

import os
import socket
import struct
import sys
import threading
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import google_crc32c
from google.protobuf.message import Message
from opentelemetry.sdk.metrics.export import (
    ExponentialHistogramDataPoint,
    HistogramDataPoint,
    MetricExporter,
    MetricExportResult,
    MetricsData,
    NumberDataPoint,
)

from stepscope_exporters import _summary

__all__ = ["TensorBoardExporter"]

_RUN = "stepscope.run"
_RANK = "stepscope.rank"
_STEPS = "stepscope.steps"


class _Point(NamedTuple):
    metric: str
    rank: str | None
    data: NumberDataPoint | HistogramDataPoint | ExponentialHistogramDataPoint


class TensorBoardExporter(MetricExporter):
    """Writes cumulative metrics under `logdir`: sums and gauges as scalars, and histograms."""

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        super().__init__()
        self._logdir = Path(logdir).absolute()
        self._logdir.mkdir(parents=True, exist_ok=True)
        self._file_name = (
            f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{uuid.uuid4().hex}"
        )
        self._lock = threading.Lock()
        self._steps: dict[str | None, int] = {}
        self._exports = 0

    def export(
        self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any
    ) -> MetricExportResult:
        by_rank = defaultdict(list)
        steps: Counter[str | None] = Counter()
        for point in _points(metrics_data):
            by_rank[point.rank].append(point)
            if point.metric == _STEPS and isinstance(point.data, NumberDataPoint):
                steps[point.rank] += int(point.data.value)
        with self._lock:
            self._exports += 1
            self._steps.update(steps)
            for rank, points in by_rank.items():
                event = _summary.Event(
                    wall_time=max(point.data.time_unix_nano for point in points) / 1e9,
                    step=self._steps.get(rank, self._exports),
                    summary=_summary.Summary(value=map(_value, points)),
                )
                self._append(rank, event)
        return MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        """Nothing is held open, since a run may have more ranks than a process has descriptors."""

    def _append(self, rank: str | None, event: Any) -> None:
        folder = self._logdir if rank is None else self._logdir / f"rank_{quote(rank, safe='')}"
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / self._file_name).open("ab") as file:
            if file.tell() == 0:
                header = _summary.Event(wall_time=event.wall_time, file_version="brain.Event:2")
                file.write(_record(header))
            file.write(_record(event))


def _points(metrics_data: MetricsData) -> Iterator[_Point]:
    for resource_metrics in metrics_data.resource_metrics:
        resource_rank = resource_metrics.resource.attributes.get(_RANK)
        for scope_metrics in resource_metrics.scope_metrics:
            for metric in scope_metrics.metrics:
                for data in metric.data.data_points:
                    if isinstance(data, NumberDataPoint) or data.count:
                        rank = (data.attributes or {}).get(_RANK, resource_rank)
                        yield _Point(metric.name, None if rank is None else str(rank), data)


def _value(point: _Point) -> Message:
    data = point.data
    attributes = sorted((data.attributes or {}).items())
    labels = [str(value) for key, value in attributes if key not in (_RUN, _RANK)]
    # Protobuf refuses the lone surrogates that stand for undecodable bytes in file names.
    tag = "/".join([point.metric, *labels]).encode(errors="backslashreplace").decode()
    if isinstance(data, NumberDataPoint):
        return _summary.scalar_value(tag, float(data.value))
    if isinstance(data, HistogramDataPoint):
        limits, counts = [*data.explicit_bounds, sys.float_info.max], list(data.bucket_counts)
    else:
        limits, counts = _exponential_buckets(data)
    return _summary.histogram_value(
        tag,
        min=data.min,
        max=data.max,
        num=data.count,
        sum=data.sum,
        sum_squares=0,  # OTel does not keep it, and TensorBoard does not draw it
        bucket_limit=limits,
        bucket=counts,
    )


def _exponential_buckets(data: ExponentialHistogramDataPoint) -> tuple[list[float], list[int]]:
    """The upper limit and the count of each bucket, from the most negative."""

    def edge(index: int) -> float:
        exponent = index * 2.0**-data.scale
        return float(2.0**exponent) if exponent < sys.float_info.max_exp else sys.float_info.max

    negative = list(enumerate(data.negative.bucket_counts, data.negative.offset))
    positive = list(enumerate(data.positive.bucket_counts, data.positive.offset))
    buckets = [(-edge(index), count) for index, count in reversed(negative)]
    buckets.append((0.0, data.zero_count))
    if positive:
        buckets.append((edge(data.positive.offset), 0))
    buckets += [(edge(index + 1), count) for index, count in positive]
    return [limit for limit, _ in buckets], [count for _, count in buckets]


def _record(event: Message) -> bytes:
    """The TFRecord framing: the length and the data, each followed by its checksum."""
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
