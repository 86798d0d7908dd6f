"""Cells: the state of a metric under one tuple of label values.

A write to a counter or a sampler only appends to a list, which is exact under threads without
a lock. The list is aggregated every few hundred writes and before each read.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, SupportsFloat, SupportsIndex, TypeVar

from stepscope._metrics.distribution import DBL_MAX, Distribution
from stepscope._metrics.registry import REGISTRY, Labels, Stream
from stepscope._text import INT64_MAX

if TYPE_CHECKING:
    from opentelemetry.context import Context

T = TypeVar("T")

_BATCH = 512
_MAX_UNREAD = 4096
_NOT_REAL = (str, bytes, bytearray, memoryview, complex)


def as_text(value: object, what: str) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}")
    return value


def _as_int64(value: SupportsIndex) -> int:
    whole = int(operator.index(value))
    if not -INT64_MAX - 1 <= whole <= INT64_MAX:
        raise TypeError("the value does not fit in a 64-bit integer")
    return whole


def as_float(value: Any, what: str = "a sample") -> float:
    if isinstance(value, _NOT_REAL):
        raise TypeError(f"{what} must be a real number, not {type(value).__name__}")
    try:
        # Converting a tensor that has a gradient would print a warning.
        return float(value.detach() if getattr(value, "requires_grad", False) else value)
    except OverflowError:
        return math.inf
    except RuntimeError as error:  # PyTorch's, for a tensor of several elements
        raise TypeError(f"{what} must be one number: {error}") from None


class Cell:
    __slots__ = ("__weakref__", "_labels", "_stream")

    def __init__(self, stream: Stream, labels: Labels) -> None:
        self._stream = stream
        self._labels = labels

    def _wake(self) -> None:
        if not self._stream.definition.quiet:
            self._stream.registry.wake()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, such as a spawned worker's, starts from zero and exports to the same series."""
        return _restore, (type(self), self._stream.definition, self._labels)


def _restore(kind: type[Cell], definition: Any, labels: Labels) -> Cell:
    return kind(REGISTRY.declare(definition), labels)


class _BufferedCell(Cell):
    __slots__ = ("_limit", "_pending")

    def __init__(self, stream: Stream, labels: Labels) -> None:
        super().__init__(stream, labels)
        self._reset()
        with stream.lock:
            stream.registry.buffers.add(self)

    def _drain(self) -> None:
        self._limit = 0  # the next write comes through `_spill`, and so gets noticed
        self._aggregate()

    def _spill(self) -> None:
        self._wake()
        registry = self._stream.registry
        with registry.lock:
            if len(registry.unread) >= _MAX_UNREAD:
                registry.drain_cells()
            registry.unread.add(self)
            self._limit = _BATCH
            self._aggregate()

    def _aggregate(self) -> None:
        with self._stream.lock:
            # Other threads may append meanwhile, so take only what has been counted.
            if count := len(self._pending):
                batch = self._pending[:count]
                del self._pending[:count]
                self._absorb(batch)

    def _reset(self) -> None:
        self._pending: list[Any] = []
        self._limit = 0

    def _absorb(self, batch: list[Any]) -> None:
        raise NotImplementedError


class _SumCell(_BufferedCell):
    __slots__ = ("_total",)

    def _reset(self) -> None:
        super()._reset()
        self._total = 0

    def _absorb(self, batch: list[Any]) -> None:
        amount = sum(batch)
        self._total += amount
        self._stream.add(self._labels, amount)


class CounterCell(_SumCell):
    __slots__ = ()

    def increase_by(self, value: SupportsIndex) -> None:
        """Add a whole number that is not negative."""
        if type(value) is not int or not 0 <= value <= 0x3FFFFFFF:
            value = _as_int64(value)
            if value < 0:
                raise ValueError(f"a counter cannot go down, but the increment is {value}")
        pending = self._pending
        pending.append(value)
        if len(pending) > self._limit:
            self._spill()

    def value(self) -> int:
        self._aggregate()
        return self._total


class TotalCell(_SumCell):
    """A counter of our own, which takes fractions and trusts its caller."""

    __slots__ = ()

    def increase_by(self, value: float) -> None:
        pending = self._pending
        pending.append(value)
        if len(pending) > self._limit:
            self._spill()


@dataclass(frozen=True)
class HistogramSnapshot:
    """The fields of TensorFlow's `HistogramProto`."""

    min: float
    max: float
    num: float
    sum: float
    sum_squares: float
    bucket_limit: list[float]
    bucket: list[float]


class SamplerCell(_BufferedCell):
    __slots__ = ("_seen",)

    def add(self, value: SupportsFloat) -> None:
        """Record a sample. One that is not finite is counted as dropped instead."""
        pending = self._pending
        pending.append(value if type(value) is float else as_float(value))
        if len(pending) > self._limit:
            self._spill()

    def value(self) -> HistogramSnapshot:
        self._aggregate()
        seen = self._seen
        counts = [float(count) for count in seen.buckets]
        limits = [*self._stream.definition.bounds, DBL_MAX]
        return HistogramSnapshot(
            seen.min, seen.max, sum(counts), seen.sum, seen.sum_squares, limits, counts
        )

    def _reset(self) -> None:
        super()._reset()
        self._seen = Distribution.of([], self._stream.definition.bounds)

    def _absorb(self, batch: list[float], exemplar: "Context | None" = None) -> None:
        bounds = self._stream.definition.bounds
        kept = batch if math.isfinite(sum(batch)) else list(filter(math.isfinite, batch))
        summary = Distribution.of(kept, bounds)
        self._seen = self._seen.plus(summary)
        if summary.min < 0:  # the cell keeps negative samples, but OTel refuses them
            kept = [sample for sample in kept if sample >= 0]
            summary = Distribution.of(kept, bounds)
        if kept:
            self._stream.record(self._labels, kept, summary, exemplar)
        if len(kept) < len(batch):
            dropped = len(batch) - len(kept)
            self._stream.registry.count_dropped("samples", self._stream.name, dropped)


class TracedSamplerCell(SamplerCell):
    """A sampler of our own, whose samples can point to a trace."""

    __slots__ = ()

    def add_traced(self, values: list[float], exemplar: "Context | None") -> None:
        with self._stream.lock:
            self._absorb(values, exemplar)


class _GaugeCell(Cell, Generic[T]):
    __slots__ = ("_value",)
    _initial: T

    def value(self) -> T:
        value: T = getattr(self, "_value", self._initial)
        return value

    def _replace(self, value: T, exported: float | str | Callable[[], str]) -> None:
        self._wake()
        with self._stream.lock:
            self._value = value
            self._stream.set(self._labels, exported)


class IntGaugeCell(_GaugeCell[int]):
    __slots__ = ()
    _initial = 0

    def set(self, value: SupportsIndex) -> None:
        whole = _as_int64(value)
        self._replace(whole, whole)


class FloatGaugeCell(_GaugeCell[float]):
    __slots__ = ()
    _initial = 0.0

    def set(self, value: float) -> None:
        self._replace(value, value)


class StringGaugeCell(_GaugeCell[str]):
    __slots__ = ()
    _initial = ""

    def set(self, value: str | bytes) -> None:
        text = as_text(value, "a StringGauge's value")
        self._replace(text, text)


class BoolGaugeCell(_GaugeCell[bool]):
    __slots__ = ()
    _initial = False

    def set(self, value: object) -> None:
        flag = value is not None and bool(as_float(value, "a BoolGauge's value"))
        self._replace(flag, int(flag))


class CallbackGaugeCell(_GaugeCell[Callable[[], str]]):
    """Holds a function that gives the text, and calls it at each collection."""

    __slots__ = ()
    _initial = str

    def set(self, value: Callable[[], str]) -> None:
        if not callable(value):
            raise TypeError(f"the value must be a function, not {type(value).__name__}")
        self._replace(value, value)
