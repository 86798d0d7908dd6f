"""Closed steps, as columns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepscope._recording.events import Activity, Mark
from stepscope._recording.segment import Sampled, Segment


class Steps(NamedTuple):
    """A row is a step, or with a count of 0, time that belongs to the loop but to no step."""

    marks: Sequence[Mark]
    starts: Sequence[float]
    ends: Sequence[float]
    seconds: dict[Activity, list[float]]
    samples: Sequence[int]
    sampled: dict[int, Sampled]  # by row
    segment: Callable[[int], Segment]  # of a row that is to be traced

    @classmethod
    def of(cls, closed: list[tuple[Segment, Mark]]) -> "Steps":
        segments, marks = zip(*closed, strict=True)
        activities = dict.fromkeys(activity for s in segments for activity in s.seconds)
        return cls(
            marks,
            [segment.start for segment in segments],
            [segment.end for segment in segments],
            {a: [segment.seconds.get(a, 0.0) for segment in segments] for a in activities},
            [segment.samples for segment in segments],
            {row: segment.sampled for row, segment in enumerate(segments) if segment.sampled},
            segments.__getitem__,
        )


def total(columns: list[list[float]], rows: int) -> list[float]:
    """The sum of each row."""
    if len(columns) == 1:
        return columns[0]
    return list(map(sum, zip(*columns, strict=True))) or [0.0] * rows
