"""Turns an iterator's fetches into the catalog's iterator metrics."""

from collections.abc import Iterable

from stepscope._metrics.registry import REGISTRY, Registry
from stepscope.runtime_metrics import _catalog as catalog


class IteratorTimes:
    """One iterator's busy time, lifetime, gaps, durations and bytes. Overlap counts once."""

    def __init__(self, registry: Registry = REGISTRY) -> None:
        self._busy = catalog.ITERATOR_BUSY._within(registry).get_cell()
        self._lifetime = catalog.ITERATOR_LIFETIME._within(registry).get_cell()
        self._bytes = catalog.BYTES_FETCHED._within(registry).get_cell()
        self._gaps = catalog.ITERATOR_GAP._within(registry).get_cell()
        self._durations = catalog.GET_NEXT_DURATION._within(registry).get_cell()
        self._latest_end: float | None = None

    def record(self, fetches: Iterable[tuple[str, float, float, int]]) -> None:
        """Take the loader, start, end and bytes of fetches, in the order in which they started."""
        latest, add_gap, add_duration = self._latest_end, self._gaps.add, self._durations.add
        busy = idle = 0.0
        fetched = 0
        for _, start, end, size in fetches:
            if latest is None:
                latest = start
            gap = start - latest if start > latest else 0.0
            add_gap(gap * 1e6)
            add_duration((end - start) * 1e6)
            if end > latest:
                idle += gap
                busy += end - latest - gap
                latest = end
            fetched += size
        self._latest_end = latest
        self._busy.increase_by(round(busy * 1e6))
        self._lifetime.increase_by(round((busy + idle) * 1e6))
        if fetched > 0:
            self._bytes.increase_by(fetched)
