"""The one decoder of the store's OTLP JSON. A line of the wrong shape raises.

Attribute lists are half of a line and seldom differ, so they stay undecoded until they are asked
for. A field that an exporter would never leave out is None when missing: see `required`.
"""

import base64
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from stepscope import _names as names
from stepscope import _text as text
from stepscope._readers.totals import Labels

T = TypeVar("T")

Writer = tuple[int, Labels]  # a process's rank, and the rest of its resource

DELTA = 1
# OTLP asks for the number, but protobuf's own printers write the name.
_TEMPORALITIES = {"AGGREGATION_TEMPORALITY_DELTA": DELTA, "AGGREGATION_TEMPORALITY_CUMULATIVE": 2}
_BOOLS = {"False": 0, "True": 1}  # as the first release wrote a setting that was given as one


class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class Attributed(_Message):
    attributes: msgspec.Raw = msgspec.Raw(b"[]")


class Point(Attributed):
    start_time_unix_nano: int | str = 0
    time_unix_nano: int | None = None


class NumberPoint(Point):
    as_int: int | None = None
    as_double: float | None = None

    def value(self) -> float:
        return required(self.as_double) if self.as_int is None else self.as_int


class Buckets(_Message):
    offset: int = 0
    bucket_counts: tuple[int | str, ...] = ()


class HistogramPoint(Point):
    count: int | str = 0
    sum: float = 0.0
    min: float | None = None
    max: float | None = None
    bucket_counts: tuple[int, ...] | None = None
    explicit_bounds: tuple[float, ...] = ()


class ExponentialPoint(HistogramPoint):
    scale: int = 0
    zero_count: int | str = 0
    positive: Buckets = msgspec.field(default_factory=Buckets)
    negative: Buckets = msgspec.field(default_factory=Buckets)
    flags: int = 0


class Data(_Message, Generic[T]):
    data_points: list[T] | None = None
    aggregation_temporality: int = 0
    is_monotonic: bool = False


class Metric(_Message):
    name: str | None = None
    description: str = ""
    unit: str = ""
    gauge: Data[NumberPoint] | None = None
    sum: Data[NumberPoint] | None = None
    histogram: Data[HistogramPoint] | None = None
    exponential_histogram: Data[ExponentialPoint] | None = None


class Event(Attributed):
    name: str = ""
    time_unix_nano: int | str = 0


class Link(Attributed, kw_only=True):
    trace_id: str
    span_id: str
    trace_state: str = ""


class Status(_Message):
    code: int = 0
    message: str = ""


class Span(Link):
    parent_span_id: str = ""
    name: str = ""
    kind: int = 0
    flags: int = 0
    start_time_unix_nano: int | str | None = None
    end_time_unix_nano: int | str | None = None
    events: tuple[Event, ...] = ()
    links: tuple[Link, ...] = ()
    status: Status = msgspec.field(default_factory=Status)


class Scope(Attributed):
    name: str = ""
    version: str = ""


class Scoped(_Message):
    """The metrics or the spans of one scope."""

    scope: Scope = msgspec.field(default_factory=Scope)
    schema_url: str = ""
    metrics: list[Metric] | None = None
    spans: list[Span] | None = None


class Group(_Message):
    """The metrics or the spans of one resource."""

    resource: Attributed | None = None
    schema_url: str = ""
    scope_metrics: list[Scoped] | None = None
    scope_spans: list[Scoped] | None = None


class Request(_Message):
    resource_metrics: list[Group] | None = None
    resource_spans: list[Group] | None = None


_DECODER = msgspec.json.Decoder(Request, strict=False)


class Stamp(NamedTuple):
    """What tells a request from all others, whatever its spelling."""

    writer: Writer
    time: int  # of its metrics
    digest: int  # holds within this process only


def decode(line: str) -> Request:
    try:
        return _DECODER.decode(line)
    except ValueError:  # also for a lone surrogate, a bare NaN and a number's name
        return msgspec.convert(json.loads(line, object_hook=_as_declared), Request, strict=False)


def _as_declared(message: dict[str, Any]) -> dict[str, Any]:
    if "attributes" in message:
        message["attributes"] = msgspec.Raw(json.dumps(message["attributes"]))
    for key, numbers in ("aggregationTemporality", _TEMPORALITIES), ("asInt", _BOOLS):
        if isinstance(name := message.get(key), str):
            message[key] = numbers.get(name, name)
    return message


def metrics(request: Request) -> Iterator[Metric]:
    for group in required(request.resource_metrics):
        for scoped in required(group.scope_metrics):
            yield from required(scoped.metrics)


def spans(request: Request) -> Iterator[Span]:
    for group in required(request.resource_spans):
        for scoped in required(group.scope_spans):
            yield from required(scoped.spans)


def stamp(request: Request) -> Stamp:
    """By its spans' ids, or by its time and what it counts, since a job may stop its clock."""
    marks: list[object] = []
    time = 0
    for group in request.resource_metrics or ():
        for scoped in group.scope_metrics or ():
            counted = 0.0
            for metric in scoped.metrics or ():
                if metric.sum and (points := metric.sum.data_points):
                    counted += points[0].value()
                time = time or _time(metric)
            marks += len(scoped.metrics or ()), counted.hex()  # a NaN has no fixed hash
    for group in request.resource_spans or ():
        for scoped in group.scope_spans or ():
            marks += [(span.trace_id, span.span_id) for span in scoped.spans or ()]
    return Stamp(writer_of(request), time, hash((time, *marks)))


def _time(metric: Metric) -> int:
    data = metric.sum or metric.gauge or metric.histogram or metric.exponential_histogram
    return (data and data.data_points and data.data_points[0].time_unix_nano) or 0


def writer_of(request: Request) -> Writer:
    group, *_ = request.resource_metrics or request.resource_spans or [Group()]
    return rank_and_labels(bytes((group.resource or Attributed()).attributes))


def required(field: T | None) -> T:
    if field is None:
        raise ValueError("a field is missing")
    return field


@functools.lru_cache(4096)
def rank_and_labels(attributes: bytes) -> tuple[int, Labels]:
    """The labels are text, and leave out the run and the rank."""
    rank, labels = 0, []
    for pair in json.loads(attributes):
        if pair["key"] == names.RANK:
            (value,) = pair["value"].values()
            rank = int(value)
        elif pair["key"] != names.RUN:
            value = next(iter(pair["value"].values()), "")
            labels.append((str(pair["key"]), "true" if value is True else str(value)))
    return rank, tuple(labels)


def attributes(message: Attributed) -> dict[str, Any]:
    """With values of their own types, which any exporter can encode."""
    return _mapping(json.loads(bytes(message.attributes)))


def exportable(stored: str | None) -> str:
    return text.exportable(stored, len(stored)) if stored else ""


def _mapping(pairs: Any) -> dict[str, Any]:
    return {exportable(pair.get("key")): _value(pair.get("value", {})) for pair in pairs}


def _value(stored: Any) -> Any:
    return next((_VALUES[kind](value) for kind, value in stored.items() if kind in _VALUES), None)


_VALUES: dict[str, Callable[[Any], Any]] = {
    "stringValue": exportable,
    "boolValue": bool,
    "intValue": lambda value: text.number(int(value)),
    "doubleValue": float,
    "bytesValue": base64.b64decode,
    "arrayValue": lambda array: tuple(map(_value, array.get("values", ()))),
    "kvlistValue": lambda pairs: _mapping(pairs.get("values", ())),
}
