"""The process's metrics as they are exported: one stream a name, one series a set of labels."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from stepscope import _names as names
from stepscope._names import Definition
from stepscope._telemetry import identity, text
from stepscope._telemetry.distribution import Distribution
from stepscope._telemetry.guard import guarded, warn_once

if TYPE_CHECKING:
    from opentelemetry.context import Context

Labels = tuple[tuple[str, str | bool], ...]
OVERFLOW: Labels = ((names.OVERFLOW, True),)
MAX_BACKLOG = 4096

# Guards all recorded state. A collection holds the SDK's lock and then takes this one, so never
# create an instrument, start the session or end a span while holding it.
LOCK = threading.RLock()


class Stream:
    """The sum of all the metrics that were declared under one name."""

    def __init__(self, definition: Definition, name: str) -> None:
        self.definition = definition
        self.name = name
        self.unit = text.unit_name(definition.unit)
        self.description = text.exportable(definition.description)
        self.series: dict[Labels, Any] = {}
        self.backlog: list[tuple[Labels, float]] = []

    def add(self, labels: Labels, amount: float) -> None:
        with LOCK:
            labels = self._admit(labels)
            self.series[labels] = self.series.get(labels, 0) + amount

    def set(self, labels: Labels, value: float | str | Callable[[], str]) -> None:
        with LOCK:
            self.series[self._admit(labels)] = value

    def record(
        self,
        labels: Labels,
        samples: Sequence[float],
        summary: Distribution,
        exemplar: "Context | None" = None,
    ) -> None:
        """Take finite samples that are not negative, with their summary."""
        with LOCK:
            labels = self._admit(labels)
            before = self.series.get(labels)
            self.series[labels] = before.plus(summary) if before else summary
            if not deliver(self, labels, samples, exemplar):
                room = MAX_BACKLOG - len(self.backlog)
                self.backlog += [(labels, sample) for sample in samples[:room]]

    def take_backlog(self) -> list[tuple[Labels, float]]:
        """The first samples that came while there was no meter to take them."""
        with LOCK:
            backlog, self.backlog = self.backlog, []
        return backlog

    def _admit(self, labels: Labels) -> Labels:
        full = len(self.series) - (OVERFLOW in self.series) >= self.definition.limit
        return OVERFLOW if full and labels not in self.series else labels


class Point(NamedTuple):
    stream: Stream
    labels: Labels
    value: Any  # a number, a text or a Distribution, by the stream's kind


def _undelivered(
    stream: Stream, labels: Labels, samples: Sequence[float], exemplar: "Context | None"
) -> bool:
    return False


# Set by the session: where samples go, and who hears of a new stream.
deliver = _undelivered
on_declare: list[Callable[[Stream], object]] = []
# Run before each collection, to turn buffered events into writes.
refreshers: list[Callable[[], object]] = []


class Buffer(Protocol):
    def _drain(self) -> None: ...


# The cells that may hold writes which their stream has not seen.
unread: set[Buffer] = set()

_streams: dict[tuple[object, ...], Stream] = {}
_taken_names: set[str] = set()


def declare(definition: Definition) -> Stream:
    key = (definition.name, definition.kind, definition.bounds)
    with LOCK:
        if key in _streams:
            return _streams[key]
        wanted = text.metric_name(definition.name)
        candidates = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(2)))
        name = next(name for name in candidates if name not in _taken_names)
        _taken_names.add(name)
        stream = _streams[key] = Stream(definition, name)
    if name != wanted:
        warn_once(
            name,
            f"the metric {definition.name!r} is exported as {name!r}, because {wanted!r} is "
            "taken by one with another spelling, kind or buckets",
        )
    for listener in on_declare:
        listener(stream)
    return stream


def declared() -> list[Stream]:
    with LOCK:
        return list(_streams.values())


def drain_cells() -> None:
    with LOCK:
        while unread:
            unread.pop()._drain()


def collect() -> list[Point]:
    """The present value of every series, all from one instant."""
    for refresh in refreshers:
        refresh()
    with LOCK:
        drain_cells()
        points = [
            Point(stream, labels, value)
            for stream in _streams.values()
            for labels, value in stream.series.items()
        ]
    return [_with_text(p) if p.stream.definition.kind == "text" else p for p in points]


def _with_text(point: Point) -> Point:
    value = guarded(point.value)() if callable(point.value) else point.value
    return point._replace(value=text.exportable(str(value or "")))


class Changes:
    """Reads what changed since its last read: deltas of totals, and new values of gauges."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Stream, Labels, int | None], Any] = {}
        self._seen_before: dict[tuple[Stream, Labels, int | None], Any] = {}

    def put_back(self) -> None:
        """Have the next read give what the last one did as well."""
        self._seen |= self._seen_before

    def start_over(self) -> None:
        """Have the next read give all that there is."""
        self._seen = {}

    def read(self) -> Iterator[Point]:
        rank, self._seen_before = identity.rank_and_size()[0], {}
        for stream, labels, value in collect():
            # A process that learns its rank late gives its gauges again, under that rank.
            is_total = stream.definition.kind in ("counter", "histogram")
            before = self._seen.get(key := (stream, labels, None if is_total else rank))
            if value == before:
                continue
            self._seen[key], self._seen_before[key] = value, before
            if before is not None and stream.definition.kind == "counter":
                value -= before
            elif before is not None and stream.definition.kind == "histogram":
                value = value.since(before)
            yield Point(stream, labels, value)


_dropped = declare(names.DROPPED)


def count_dropped(item: str, source: str, count: int = 1) -> None:
    _dropped.add(((names.ITEM, item), (names.SOURCE, source)), count)


def _start_from_zero() -> None:
    for stream in _streams.values():
        stream.series = {}
        stream.backlog = []
    unread.clear()
    LOCK.release()


if hasattr(os, "register_at_fork"):
    # Holding the lock across a fork leaves the child with whole state and a lock that it owns.
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_start_from_zero
    )
