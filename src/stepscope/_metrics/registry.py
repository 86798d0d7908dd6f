"""The process's metrics as they are exported: one stream a name, one series a set of labels."""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from stepscope import _names as names
from stepscope import _text as text
from stepscope._metrics.distribution import Distribution
from stepscope._names import Definition
from stepscope._runtime import current
from stepscope._runtime.guard import guarded, warn_once

if TYPE_CHECKING:
    from opentelemetry.context import Context

    from stepscope._runtime.runtime import Runtime

Labels = tuple[tuple[str, str | bool], ...]
OVERFLOW: Labels = ((names.OVERFLOW, True),)
MAX_BACKLOG = 4096


class Stream:
    """The sum of all the metrics that were declared under one name."""

    def __init__(self, registry: "Registry", definition: Definition, name: str) -> None:
        self.registry, self.lock = registry, registry.lock
        self.definition = definition
        self.name = name
        self.unit = text.unit_name(definition.unit)
        self.description = text.exportable(definition.description)
        self.series: dict[Labels, Any] = {}
        self.backlog: list[tuple[Labels, float]] = []
        self.is_per_loop = definition in names.PER_LOOP
        self.cells = 0  # made for it, written to or not
        self.exempt = 0  # those from before a test's capture, which use up none of the limit

    def add(self, labels: Labels, amount: float) -> None:
        with self.lock:
            labels = self._admit(labels)
            self.series[labels] = self.series.get(labels, 0) + amount

    def set(self, labels: Labels, value: float | str | Callable[[], str]) -> None:
        with self.lock:
            self.series[self._admit(labels)] = value

    def record(
        self,
        labels: Labels,
        samples: Sequence[float],
        summary: Distribution,
        exemplar: "Context | None" = None,
    ) -> None:
        """Take finite samples that are not negative, with their summary."""
        with self.lock:
            labels = self._admit(labels)
            before, owner = self.series.get(labels), self.registry.owner
            self.series[labels] = before.plus(summary) if before else summary
            if not (owner and owner.output.deliver(self, labels, samples, exemplar)):
                room = MAX_BACKLOG - len(self.backlog)
                self.backlog += [(labels, sample) for sample in samples[:room]]

    def take_backlog(self) -> list[tuple[Labels, float]]:
        """The first samples that came while there was no meter to take them."""
        with self.lock:
            backlog, self.backlog = self.backlog, []
        return backlog

    def _admit(self, labels: Labels) -> Labels:
        if labels in self.series:
            return labels
        loop, size = _loop_of(labels) if self.is_per_loop else (), len(self.series)
        if self.is_per_loop and size < names.MAX_SERIES:
            size = sum(_loop_of(other) == loop for other in self.series)
        overflow = OVERFLOW + loop
        size -= (overflow in self.series) + self.exempt
        return overflow if size >= self.definition.limit else labels


def _loop_of(labels: Labels) -> Labels:
    return labels[-1:] if labels and labels[-1][0] == names.LOOP else ()


class Point(NamedTuple):
    stream: Stream
    labels: Labels
    value: Any  # a number, a text or a Distribution, by the stream's kind


class Buffer(Protocol):
    def _drain(self) -> None: ...

    def _reset(self) -> None: ...


class Registry:
    """Metrics are declared at import, so a registry is older than the runtime that owns it."""

    def __init__(self) -> None:
        # Guards all recorded state. A collection holds the SDK's lock and then takes this one, so
        # never create an instrument, start the runtime or end a span while holding it.
        self.lock = threading.RLock()
        self.owner: Runtime | None = None
        self.buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
        self.unread: set[Buffer] = set()  # those that may hold writes which no stream has seen
        self._streams: dict[tuple[object, ...], Stream] = {}
        self._taken_names: set[str] = set()

    def wake(self) -> None:
        if (owner := self.owner or guarded(current.runtime)()) and not owner.started:
            owner.start()

    def declare(self, definition: Definition) -> Stream:
        key = (definition.name, definition.kind, definition.bounds)
        with self.lock:
            if key in self._streams:
                return self._streams[key]
            wanted = text.metric_name(definition.name)
            candidates = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(2)))
            name = next(name for name in candidates if name not in self._taken_names)
            self._taken_names.add(name)
            stream = self._streams[key] = Stream(self, definition, name)
        if name != wanted:
            warn_once(
                name,
                f"the metric {definition.name!r} is exported as {name!r}, because {wanted!r} is "
                "taken by one with another spelling, kind or buckets",
            )
        if self.owner:
            self.owner.output.bind(stream)
        return stream

    def streams(self) -> list[Stream]:
        with self.lock:
            return list(self._streams.values())

    def drain_cells(self) -> None:
        with self.lock:
            while self.unread:
                self.unread.pop()._drain()

    def collect(self) -> list[Point]:
        """The present value of every series, all from one instant."""
        if self.owner:
            self.owner.refresh()
        with self.lock:
            self.drain_cells()
            points = [
                Point(stream, labels, value)
                for stream in self._streams.values()
                for labels, value in stream.series.items()
            ]
        return [_with_text(p) if p.stream.definition.kind == "text" else p for p in points]

    def count_dropped(self, item: str, source: str, count: int = 1) -> None:
        self.declare(names.DROPPED).add(((names.ITEM, item), (names.SOURCE, source)), count)

    def start_from_zero(self) -> None:
        for stream in self._streams.values():
            stream.series, stream.backlog = {}, []
        for buffer in self.buffers:
            buffer._reset()
        self.unread.clear()


REGISTRY = Registry()


def _with_text(point: Point) -> Point:
    value = guarded(point.value)() if callable(point.value) else point.value
    return point._replace(value=text.exportable(str(value or "")))


class Changes:
    """Gives what changed since it last looked: deltas of totals, and new values of gauges."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Stream, Labels, int | None], Any] = {}
        self._seen_before: dict[tuple[Stream, Labels, int | None], Any] = {}

    def put_back(self) -> None:
        """Have the next look give what the last one did as well."""
        self._seen |= self._seen_before

    def start_over(self) -> None:
        """Have the next look give all that there is."""
        self._seen = {}

    def of(self, points: Iterable[Point], rank: int = 0) -> Iterator[Point]:
        self._seen_before = {}
        for stream, labels, value in points:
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
