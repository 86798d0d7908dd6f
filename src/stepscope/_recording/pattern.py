"""Nearly every step has the events of the one before, and a run of those is totalled by columns."""

import itertools
import operator
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from stepscope._recording.events import Activity, Fetch, Mark, Signal
from stepscope._recording.segment import Sampled, Segment, StackSample
from stepscope._recording.steps import Steps, total

_SAMPLES, _BYTES = operator.itemgetter(0), operator.itemgetter(1)
_AUTHORITY_AND_COUNT = operator.itemgetter(0, 1)


class Columns(NamedTuple):
    kinds: list[Any]
    times: list[float]
    details: list[Any]

    def between(self, first: int, last: int) -> "Columns":
        return Columns(self.kinds[first:last], self.times[first:last], self.details[first:last])


class Pattern:
    """What the detector made of one step's events, when it was given them at times 1, 2, 3..."""

    def __init__(self, events: Columns, step: Segment, mark: Mark, fetches: list[Fetch]) -> None:
        self.length = len(events.kinds)
        self._kinds, self._mark = events.kinds, mark
        self._fetches = [(loader, int(start), int(end)) for loader, start, end, _ in fetches]
        # The details that differ from step to step, and how to get the part that must not.
        self._essences: dict[int, Callable[[Any], Any]] = {
            **{end - 1: type for _, _, end in self._fetches},
            **{n: _AUTHORITY_AND_COUNT for n, k in enumerate(events.kinds) if k is Signal.END_STEP},
        }
        self._details = self._essential(events.details)
        self._intervals = [
            (int(start), int(end), activity)
            for edges in step.outline
            for (start, activity), (end, _) in itertools.pairwise(edges)
            if end > start
        ]

    def repeats(self, events: Columns, first: int) -> int:
        """How many steps like it follow each other from `first` on."""
        length = self.length
        count = _common_steps(events.kinds[first:], self._kinds)
        details = self._essential(events.details[first : first + count * length])
        return _common_steps(details, self._details)

    def steps(self, start: float, events: Columns, stack_samples: deque[StackSample]) -> Steps:
        length, times = self.length, [start, *events.times]
        count = len(events.times) // length
        intervals: dict[Activity, list[list[float]]] = {}
        for first, last, activity in self._intervals:
            seconds = list(map(operator.sub, times[last::length], times[first::length]))
            intervals.setdefault(activity, []).append(seconds)
        fetched = [events.details[end - 1 :: length] for _, _, end in self._fetches]
        is_marked = self._kinds[-1] is Signal.END_STEP
        return Steps(
            events.details[length - 1 :: length] if is_marked else [self._mark] * count,
            times[:-1:length],
            times[length::length],
            {activity: total(columns, count) for activity, columns in intervals.items()},
            total([list(map(_SAMPLES, sizes)) for sizes in fetched], count),  # type: ignore[arg-type]
            self._place(stack_samples, times),
            lambda row: self._segment(times[row * length : (row + 1) * length + 1]),
        )

    def fetches(self, events: Columns) -> Iterator[Fetch]:
        length = self.length
        columns = [
            zip(
                itertools.repeat(loader),
                events.times[start - 1 :: length],
                events.times[end - 1 :: length],
                map(_BYTES, events.details[end - 1 :: length]),
            )
            for loader, start, end in self._fetches
        ]
        return itertools.chain.from_iterable(zip(*columns, strict=True))

    def _essential(self, details: list[Any]) -> list[Any]:
        details = details[:]
        for position, essence in self._essences.items():
            details[position :: self.length] = map(essence, details[position :: self.length])
        return details

    def _place(self, stack_samples: deque[StackSample], times: list[float]) -> dict[int, Sampled]:
        by_row: dict[int, Sampled] = {}
        while stack_samples and stack_samples[0][0] < times[-1]:
            at, seconds, location = stack_samples.popleft()
            if index := bisect_left(times, at):
                row, gap = divmod(index - 1, self.length)
                key = next(a for _, last, a in self._intervals if gap < last), location
                sampled = by_row.setdefault(row, {})
                sampled[key] = sampled.get(key, 0.0) + seconds
        return by_row

    def _segment(self, times: list[float]) -> Segment:
        segment = Segment(times[0], self._intervals[0][2])
        segment.edges = [(times[first], activity) for first, _, activity in self._intervals]
        segment.settle(times[-1], deque())
        return segment


def _common_steps(column: list[Any], step: list[Any]) -> int:
    count = len(column) // len(step)
    if column[: count * len(step)] == step * count:
        return count
    differences = map(operator.ne, column, itertools.cycle(step))
    return next(itertools.compress(itertools.count(), differences)) // len(step)
