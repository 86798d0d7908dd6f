"""Metrics: a name, label names, and a cell for each tuple of label values."""

from typing import Any, ClassVar, Generic, TypeVar

from stepscope import _text as text
from stepscope._metrics import cells
from stepscope._metrics.buckets import ExplicitBuckets
from stepscope._metrics.cells import as_text
from stepscope._metrics.registry import OVERFLOW, REGISTRY, Labels, Registry
from stepscope._names import RANK, RUN, TEXT, Definition, Kind
from stepscope._runtime import current

C = TypeVar("C", bound=cells.Cell)


class Family(Generic[C]):
    def __init__(
        self,
        definition: Definition,
        cell_type: type[C],
        registry: Registry = REGISTRY,
        constant_labels: Labels = (),
    ) -> None:
        self._constant_labels = constant_labels
        self._definition = definition
        self._cell_type = cell_type
        self._stream = registry.declare(definition)
        # A reader knows a text gauge from the other gauges only by its attribute.
        reserved = (RUN, RANK) if definition.kind in ("counter", "histogram") else (RUN, RANK, TEXT)
        self._attribute_names = text.attribute_names(definition.labels, reserved)
        self._cells: dict[tuple[str | bytes, ...], C] = {}
        self._overflow: C | None = None

    def get_cell(self, *label_values: str | bytes) -> C:
        """The cell for these values. Past the limit on series, new values share one cell."""
        try:
            return self._cells[label_values]
        except KeyError:
            return self._new_cell(label_values)

    def _new_cell(self, label_values: tuple[str | bytes, ...]) -> C:
        if len(label_values) != len(self._attribute_names):
            raise ValueError(
                f"the {type(self).__name__} {self._definition.name!r} takes "
                f"{len(self._attribute_names)} label values, not {len(label_values)}"
            )
        values = tuple(as_text(value, "a label value") for value in label_values)
        with self._stream.lock:
            if values not in self._cells:
                if len(self._cells) - self._stream.exempt >= self._definition.limit:
                    self._stream.registry.count_dropped("label values", self._stream.name)
                    self._overflow = self._overflow or self._cell_type(
                        self._stream, OVERFLOW + self._constant_labels
                    )
                    return self._overflow
                self._cells[values] = self._cell_type(self._stream, self._labels(values))
                self._stream.cells += 1
            return self._cells[values]

    def _labels(self, values: tuple[str, ...]) -> Labels:
        pairs = zip(self._attribute_names, map(text.exportable, values), strict=True)
        # Our own metrics leave out what does not apply; a user's empty value is a value.
        given = tuple(pair for pair in pairs if pair[1] or not self._definition.quiet)
        return given + self._constant_labels

    def _within(self, registry: Registry) -> "Family[C]":
        is_there = registry is self._stream.registry
        return self if is_there else Family(self._definition, self._cell_type, registry)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self._definition, self._cell_type)


def _restore(kind: type[Family[C]], definition: Definition, cell_type: type[C]) -> Family[C]:
    family = kind.__new__(kind)
    Family.__init__(family, definition, cell_type)
    return family


def _define(
    kind: Kind, name: str, description: str, labels: tuple[str, ...], unit: str
) -> Definition:
    current.runtime()  # whose fork hooks keep the registry whole, and whose metrics come first
    return Definition(
        kind,
        as_text(name, "a metric's name"),
        as_text(unit, "a unit"),
        as_text(description, "a description"),
        tuple(as_text(label, "a label name") for label in labels),
    )


class _Declared(Family[C]):
    _kind: ClassVar[Kind]
    _cell_type: type[C]

    def __init__(self, name: str, description: str, *labels: str, unit: str = "") -> None:
        super().__init__(_define(self._kind, name, description, labels, unit), self._cell_type)


class Counter(_Declared[cells.CounterCell]):
    """A whole number that only grows; exported as a monotonic sum."""

    _kind = "counter"
    _cell_type = cells.CounterCell


class IntGauge(_Declared[cells.IntGaugeCell]):
    """The latest whole number."""

    _kind = "gauge"
    _cell_type = cells.IntGaugeCell


class StringGauge(_Declared[cells.StringGaugeCell]):
    """The latest text; exported as 1, with the text in the attribute `value`."""

    _kind = "text"
    _cell_type = cells.StringGaugeCell


class BoolGauge(_Declared[cells.BoolGaugeCell]):
    """The latest truth value; exported as 0 or 1."""

    _kind = "flag"
    _cell_type = cells.BoolGaugeCell


class Sampler(Family[cells.SamplerCell]):
    """A distribution of samples; exported as an explicit-bucket histogram."""

    def __init__(
        self, name: str, buckets: ExplicitBuckets, description: str, *labels: str, unit: str = ""
    ) -> None:
        if not isinstance(buckets, ExplicitBuckets):
            raise TypeError(
                "buckets must be ExponentialBuckets or ExplicitBuckets, "
                f"not {type(buckets).__name__}"
            )
        definition = _define("histogram", name, description, labels, unit)
        super().__init__(definition._replace(bounds=buckets.bounds), cells.SamplerCell)
