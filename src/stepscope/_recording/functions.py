"""Publishes where stack samples landed, keeping to the functions that matter."""

from typing import TYPE_CHECKING

from stepscope import _names as names
from stepscope._metrics.own import OwnMetrics
from stepscope._recording.events import Role
from stepscope._recording.segment import Sampled

if TYPE_CHECKING:
    from stepscope._diagnostics.locations import Location

# A function gets a series of its own once it has this much of the sampled time.
_MIN_SHARE = 0.01
_MIN_SECONDS = 0.025
_MAX_CANDIDATES = 512
_ELSEWHERE = ("",) * 5
_WITH_WORK = (*names.MODEL_PHASES, names.EVALUATION, names.OTHER)
_IN_ANY_PHASE = (names.COLLECTOR, names.LIBRARY)


class FunctionTable:
    def __init__(self, metrics: OwnMetrics, process: str = "") -> None:
        self.metrics = metrics
        self._process = process
        self._total = self._suspect = 0.0
        self._admitted: set[tuple[str, ...]] = set()
        self._candidates: dict[tuple[str, ...], float] = {}

    @property
    def suspect_share(self) -> float:
        """Of the samples, those in the model's phases that are not its arithmetic."""
        return self._suspect / (self._total or 1.0)

    def add_samples(self, sampled: Sampled) -> None:
        for (activity, location), seconds in sampled.items():
            if location and activity.role is not Role.WAIT:
                plays_part = activity.phase in names.PHASES_OF_PART.get(location.part, ())
                # A loader's own time is known, and needs no guess.
                plays_part &= bool(activity.loader) == (location.part == names.SAMPLER)
                part = location.part if plays_part else ""
                self.add(activity.phase, location, seconds, activity.loader, part)

    def add(
        self, phase: str, location: "Location", seconds: float, loader: str, part: str = ""
    ) -> None:
        """Until then its time goes to a series with no function, so that shares stay true."""
        code = location.labels()
        work = location.work if phase in _WITH_WORK or location.work in _IN_ANY_PHASE else ""
        labels = (phase, *code, loader, part)
        self._total += seconds
        if phase in names.MODEL_PHASES and work not in names.ARITHMETIC:
            self._suspect += seconds
        if labels not in self._admitted:
            if len(self._candidates) >= _MAX_CANDIDATES:
                self._candidates.clear()
            seen = self._candidates[labels] = self._candidates.get(labels, 0.0) + seconds
            if seen >= max(self._total * _MIN_SHARE, _MIN_SECONDS):
                self._admitted.add(labels)
            else:
                code, work = _ELSEWHERE, ""
        labels = (phase, *code, work, loader, part, self._process)
        self.metrics.counter(names.FUNCTION_TIME, *labels).increase_by(seconds)
