"""A stretch of a thread's time, in which every instant belongs to one activity."""

import itertools
from bisect import bisect_left
from collections import deque
from typing import TYPE_CHECKING

from stepscope._recording.events import SUSPENDED, Activity, as_evaluation

if TYPE_CHECKING:
    from stepscope._diagnostics.locations import Location

Edge = tuple[float, Activity]  # from this time on, until the next edge
# When, the seconds that it stands for, and where. With no place, it is a pause of the collector.
StackSample = tuple[float, float, "Location | None"]
Sampled = dict[tuple[Activity, "Location | None"], float]

MAX_OUTLINE = 256


class Segment:
    """Recent time is kept as edges, which can still be relabelled; older time as totals."""

    __slots__ = ("began", "edges", "outline", "sampled", "samples", "seconds", "site", "start")

    def __init__(self, start: float, activity: Activity, site: object = None) -> None:
        self.start = start
        self.edges: list[Edge] = [(start, activity)]
        self.seconds: dict[Activity, float] = {}
        self.began: dict[Activity, float] = {}  # when each of those first did
        self.outline: list[list[Edge]] = []  # the first settled edges, for a trace
        self.sampled: Sampled = {}
        self.samples = 0
        self.site = site  # of the first fetch

    def relabel_as_evaluation(self, start: float, end: float) -> None:
        """Both times are those of edges, or `end` is past the last one."""
        edges = self.edges
        for index in range(self._index(start), self._index(end)):
            edges[index] = (edges[index][0], as_evaluation(edges[index][1]))

    def settle(self, until: float, stack_samples: deque[StackSample]) -> None:
        """Turn the edges before `until` into totals."""
        edges = self.edges
        if until < edges[-1][0]:
            count = max(self._index(until), 1)
            edges, self.edges = edges[:count], edges[count:]
            edges.append(self.edges[0])
        else:
            edges.append((until, edges[-1][1]))
            self.edges = edges[-1:]
        seconds = self.seconds
        for (start, activity), (end, _) in itertools.pairwise(edges):
            if activity in seconds:
                seconds[activity] = seconds[activity] + end - start
            else:
                seconds[activity], self.began[activity] = end - start, start
        seconds.pop(SUSPENDED, None)
        if not self.outline or sum(map(len, self.outline)) < MAX_OUTLINE:
            self.outline.append(edges)
        while stack_samples and stack_samples[0][0] < edges[-1][0]:
            at, weight, location = stack_samples.popleft()
            index = bisect_left(edges, at, key=_time)
            if index and edges[index - 1][1] is not SUSPENDED:
                key = (edges[index - 1][1], location)
                self.sampled[key] = self.sampled.get(key, 0.0) + weight

    def extend(self, later: "Segment") -> None:
        for activity, seconds in later.seconds.items():
            self.seconds[activity] = self.seconds.get(activity, 0.0) + seconds
        for key, seconds in later.sampled.items():
            self.sampled[key] = self.sampled.get(key, 0.0) + seconds
        self.outline += later.outline[: MAX_OUTLINE - len(self.outline)]
        self.began = later.began | self.began
        self.samples += later.samples
        self.edges = later.edges

    @property
    def end(self) -> float:
        """Of the settled part."""
        return self.edges[0][0]

    def _index(self, at: float) -> int:
        return bisect_left(self.edges, at, key=_time)


def _time(edge: Edge) -> float:
    return edge[0]
