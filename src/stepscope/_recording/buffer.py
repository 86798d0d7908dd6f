"""Holds a loop's events, timed by the host, until they are aggregated. `device.py` has its twin."""

from collections import deque
from typing import Any, NamedTuple

from stepscope._recording.detector import StepDetector
from stepscope._recording.events import Activity, Authority
from stepscope._recording.publisher import Publisher
from stepscope._recording.segment import StackSample


class Position(NamedTuple):
    activity: Activity
    since: float  # the last event
    inside: bool  # of any activity


class HostBuffer(list[Any]):
    """Kind, time and detail, flat: a tuple kept for each would make the collector run oftener."""

    clock = None
    log = list.extend

    def backdate(self, activity: Activity, start: float, end: float) -> None:
        self.log((activity, start, None, None, end, None))

    def last_event_at(self, detector: StepDetector) -> float:
        return self[-2] if self else detector.last_event_at

    def position(self, detector: StepDetector) -> Position:
        return Position(detector.activity, detector.last_event_at, detector.inside_activity)

    def steps_waiting(self, authority: Authority, optimizers: int) -> int:
        return 0

    def take_finished(self, impatient: bool, samples: deque[StackSample]) -> list[Any]:
        taken = self[:]
        del self[: len(taken)]  # the loop's thread may have logged more meanwhile
        return taken

    def publish(self, publisher: Publisher) -> None:
        """It measures nothing itself."""
