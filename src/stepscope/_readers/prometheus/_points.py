"""Turns a store's cumulative series back into the points that were recorded."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stepscope import _names as names
from stepscope._readers.attempts import OF_A_PROCESS, Process
from stepscope._readers.builder import RunBuilder
from stepscope._readers.prometheus._client import Series
from stepscope._readers.prometheus._spelling import (
    BOUND,
    BUCKET,
    COUNT,
    KNOWN,
    NAME,
    SUM,
    TOTAL,
    definition_of,
    plain,
    process_of,
)
from stepscope._readers.totals import Labels
from stepscope._run import Histogram

_RANK = plain(names.RANK)
_MADE_BY_THE_STORE = re.compile(r"target_info|ALERTS(_FOR_STATE)?|.*:.*")  # rules use colons


class _Recorded(NamedTuple):
    """One series, under our own names."""

    rank: int
    name: str
    labels: Labels
    is_counter: bool
    samples: list[tuple[float, float]]
    process: Process | None


class Points:
    def __init__(self, builder: RunBuilder) -> None:
        self.processes: list[Process] = []
        self._builder = builder
        self._gauges: list[_Recorded] = []
        for definition in KNOWN:
            builder.set_unit(definition.name, definition.unit)

    def add(self, found: list[Series]) -> None:
        """Whole processes, of which no two have the same labels."""
        found = [
            Series({plain(key): value for key, value in labels.items()}, samples)
            for labels, samples in found
            if not _MADE_BY_THE_STORE.fullmatch(labels.get(NAME, ""))
        ]
        processes = _Processes(found)
        self.processes += processes.all()
        histograms = _histograms(found)
        for series in found:
            name, key = series.labels.get(NAME, ""), _key(series)
            base = name.rpartition("_")[0]
            if (base, key) not in histograms or not name.endswith((BUCKET, SUM, COUNT)):
                self._add_number(processes.restore(name, series))
            elif name.endswith(SUM):
                rank, name, labels, _, samples, _ = processes.restore(base, series)
                time, total = samples[-1]
                added = _histogram(histograms[base, key], total)
                self._builder.add_histogram(rank, time, name, labels, added)

    def finish(self) -> None:
        """Of two gauges that end together, the later to appear wins; `running` comes first."""
        self._gauges.sort(
            key=lambda gauge: (gauge.samples[0][0], (names.TEXT, names.RUNNING) not in gauge.labels)
        )
        for rank, name, labels, _, samples, process in self._gauges:
            if name == names.PROCESS_MEMORY.name:  # as stored: only when it changes
                samples = [next(same) for _, same in itertools.groupby(samples, lambda s: s[1])]
            for time, value in samples:
                self._builder.set_gauge(rank, time, name, labels, value)
                if process and name in OF_A_PROCESS:
                    process.hear(rank, time, name, labels, value)

    def _add_number(self, recorded: _Recorded) -> None:
        rank, name, labels, is_counter, samples, process = recorded
        if not is_counter:
            self._gauges.append(recorded)
            return
        before = None
        for time, total in samples:
            if total != before:
                self._builder.add_delta(rank, time, name, labels, total - (before or 0))
            before = total
        if process and name in OF_A_PROCESS:
            process.hear(rank, samples[-1][0], name, labels, samples[-1][1])


class _Processes:
    """Each is known by its state, which alone has the true times of its first and last exports."""

    def __init__(self, found: list[Series]) -> None:
        self._by_rank: dict[str, dict[Labels, Process]] = defaultdict(dict)
        for labels, samples in found:
            if definition_of(labels.get(NAME, "")) is names.STATE:
                shared, rank = tuple(sorted(process_of(labels).items())), labels[_RANK]
                process = self._by_rank[rank].setdefault(shared, Process(int(rank)))
                process.last_heard = max(process.last_heard, samples[-1][0] / 1000)

    def all(self) -> list[Process]:
        return [process for of_rank in self._by_rank.values() for process in of_rank.values()]

    def restore(self, name: str, series: Series) -> _Recorded:
        labels = series.labels
        shared, process = self._owner(labels)
        end = process.last_heard if process else math.inf
        samples = [(min(time / 1000, end), _whole(value)) for time, value in series.samples]
        if definition := definition_of(name):
            texts = (names.TEXT,) if definition.kind == "text" else ()
            loop = (names.LOOP,) if definition in names.PER_LOOP else ()
            keys = (*definition.labels, *loop, names.OVERFLOW, *texts)
            own = tuple((key, labels[plain(key)]) for key in keys if plain(key) in labels)
            name, is_counter = definition.name, definition.kind == "counter"
        else:
            left_out = {NAME, plain(names.RUN), _RANK, *dict(shared)}
            own = tuple(pair for pair in sorted(labels.items()) if pair[0] not in left_out)
            is_counter = name.endswith(TOTAL)
        return _Recorded(int(labels[_RANK]), name, own, is_counter, samples, process)

    def _owner(self, labels: dict[str, str]) -> tuple[Labels, Process | None]:
        for shared, process in self._by_rank[labels[_RANK]].items():
            if all(labels.get(key) == value for key, value in shared):
                return shared, process
        return (), None


def _key(series: Series) -> frozenset[tuple[str, str]]:
    return frozenset(pair for pair in series.labels.items() if pair[0] not in (NAME, BOUND))


def _histograms(found: list[Series]) -> dict[object, dict[float, float]]:
    """For each histogram, the count up to each bound."""
    histograms: dict[object, dict[float, float]] = defaultdict(dict)
    for series in found:
        name = series.labels.get(NAME, "")
        if name.endswith(BUCKET):
            for bound in _number(series.labels.get(BOUND, "")):
                histograms[name.removesuffix(BUCKET), _key(series)][bound] = series.samples[-1][1]
    return histograms


def _histogram(below: dict[float, float], total: float) -> Histogram:
    bounds = sorted(below.keys() - {math.inf})
    # A live run's buckets may come from two exports.
    rising = itertools.accumulate((below.get(bound, 0) for bound in (*bounds, math.inf)), max)
    counts = (round(high - low) for low, high in itertools.pairwise((0, *rising)))
    return Histogram(tuple(bounds), tuple(counts), total)


def _number(text: str) -> Iterator[float]:
    try:
        yield float(text)
    except ValueError:
        return


def _whole(value: float) -> float:
    return int(value) if value.is_integer() else value
