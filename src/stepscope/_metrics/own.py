"""The cells of the metrics that stepscope records itself, by their definitions in `_names`."""

from typing import Any

from stepscope import _names as names
from stepscope._metrics import cells
from stepscope._metrics.families import Family
from stepscope._metrics.registry import Labels, Registry
from stepscope._names import Definition

_CELL_TYPES: dict[str, type[cells.Cell]] = {
    "counter": cells.TotalCell,
    "gauge": cells.FloatGaugeCell,
    "text": cells.StringGaugeCell,
    "histogram": cells.TracedSamplerCell,
}


class OwnMetrics:
    """The process's and its first loop's; `for_loop` gives a later loop's."""

    def __init__(self, registry: Registry) -> None:
        self.labels: Labels = ()
        self._registry = registry
        # All are declared now, because no instrument can be created once a collection is under way.
        self._families = {metric.name: self._family(metric) for metric in names.METRICS}

    def for_loop(self, label: str) -> "OwnMetrics":
        later = OwnMetrics.__new__(OwnMetrics)
        later.labels, later._registry = ((names.LOOP, label),), self._registry
        later._families = self._families | {m.name: later._family(m) for m in names.PER_LOOP}
        return later

    def counter(self, definition: Definition, *labels: str) -> cells.TotalCell:
        cell: cells.TotalCell = self._families[definition.name].get_cell(*labels)
        return cell

    def gauge(self, definition: Definition, *labels: str) -> cells.FloatGaugeCell:
        cell: cells.FloatGaugeCell = self._families[definition.name].get_cell(*labels)
        return cell

    def text(self, definition: Definition, *labels: str) -> cells.StringGaugeCell:
        cell: cells.StringGaugeCell = self._families[definition.name].get_cell(*labels)
        return cell

    def sampler(self, definition: Definition, *labels: str) -> cells.TracedSamplerCell:
        cell: cells.TracedSamplerCell = self._families[definition.name].get_cell(*labels)
        return cell

    def _family(self, definition: Definition) -> Family[Any]:
        return Family(definition, _CELL_TYPES[definition.kind], self._registry, self.labels)
