"""Feeds the runtime catalog's iterator metrics from the fetches that a detector saw."""

import functools
import itertools
import operator
from collections import defaultdict, deque

from stepscope._metrics.registry import Registry
from stepscope._recording.events import Fetch
from stepscope.runtime_metrics._catalog import ELEMENTS
from stepscope.runtime_metrics._iterators import IteratorTimes


class FetchMetrics:
    def __init__(self, registry: Registry) -> None:
        # The loaders whose figures reach the catalog by another route, and must not count twice.
        self.exempt: set[str] = set()
        self._times = defaultdict[str, IteratorTimes](functools.partial(IteratorTimes, registry))
        self._elements = ELEMENTS._within(registry)

    def publish(self, fetches: deque[Fetch]) -> None:
        """Call it under the lock."""
        taken = list(fetches)
        fetches.clear()
        for loader, group in itertools.groupby(taken, operator.itemgetter(0)):
            if loader not in self.exempt:
                run = list(group)
                self._times[loader].record(run)
                self._elements.get_cell(loader).increase_by(len(run))
