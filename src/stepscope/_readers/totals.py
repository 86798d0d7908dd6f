"""What each series of a rank comes to."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepscope import _names as names
from stepscope._names import Definition
from stepscope._readers.history import History
from stepscope._run import Code, Histogram, Loop

Labels = tuple[tuple[str, str], ...]

LOOPS: tuple[Loop, ...] = (*range(1, names.MAX_LOOPS + 1), names.LATER_LOOPS)
_LOOP_OF_LABEL = {str(loop): loop for loop in (*LOOPS, names.INFERENCE)}
_TYPES = {"histogram": Histogram, "text": str}


def pop_loop(labels: dict[str, str]) -> Loop:
    return _LOOP_OF_LABEL.get(labels.pop(names.LOOP, "1"), names.LATER_LOOPS)


@dataclass(slots=True)
class Series:
    value: Any = 0  # a counter's or histogram's sum, or a gauge's latest
    time: float = 0.0  # of a gauge's value
    history: History | None = None  # where a counter's course is kept
    part: str = ""  # its phase or process


class Totals:
    """For each metric and set of labels: what its points come to."""

    def __init__(self) -> None:
        self.series: dict[str, dict[Labels, Series]] = defaultdict(dict)

    def of(
        self, metric: Definition, *wanted: tuple[str, str]
    ) -> Iterator[tuple[dict[str, str], Any]]:
        expected = _TYPES.get(metric.kind, (int, float))
        for labels, series in self.series.get(metric.name, {}).items():
            if isinstance(series.value, expected) and all(pair in labels for pair in wanted):
                yield dict(labels), series.value

    def first(self, metric: Definition, *wanted: tuple[str, str], default: Any = None) -> Any:
        return next((value for _, value in self.of(metric, *wanted)), default)

    def sum(self, metric: Definition, *wanted: tuple[str, str]) -> float:
        return float(sum(value for _, value in self.of(metric, *wanted)))

    def by(self, metric: Definition, key: str, *wanted: tuple[str, str]) -> dict[str, float]:
        grouped: dict[str, float] = {}
        for labels, value in self.of(metric, *wanted):
            if key in labels:
                grouped[labels[key]] = grouped.get(labels[key], 0) + value
        return grouped

    def by_loop(self) -> dict[Loop | None, "Totals"]:
        """Each with the process's own series, which are all that any other key has."""

        def of_process() -> Totals:
            totals = Totals()
            totals.series.update(shared)
            return totals

        shared = dict(self.series)
        loops: dict[Loop | None, Totals] = defaultdict(of_process)
        own = {metric.name: shared.pop(metric.name, {}) for metric in names.PER_LOOP}
        for name, found in own.items():
            for labels, series in found.items():
                loop = pop_loop(rest := dict(labels))
                loops[loop].series[name][tuple(rest.items())] = series
        return loops

    def shows_a_loop(self) -> bool:
        """Settings, CPU time and compilations may be left by a loop that never came to be."""
        signs = names.STEPS, names.PHASE_TIME, names.STALL_TIME, names.OUT_OF_MEMORY_STEP
        return any(map(self.sum, signs)) or self.first(names.STEP_DURATION) is not None


def code_of(labels: dict[str, str]) -> Code:
    line = labels.get(names.LINE, "")
    return Code(
        labels.get(names.FUNCTION, ""),
        labels.get(names.FILE, ""),
        int(line) if line.isdecimal() else 0,
        labels.get(names.CALLER, ""),
        labels.get(names.CALLEE, ""),
    )
