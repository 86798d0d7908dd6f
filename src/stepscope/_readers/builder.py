"""Builds a `Run` from metric points, in any order, wherever they were read from."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stepscope import _names as names
from stepscope._names import Definition
from stepscope._readers.attempts import Process, build_attempts, by_attempt, rank_states
from stepscope._readers.history import History
from stepscope._readers.limits import with_pools
from stepscope._readers.missing import missing_ranks
from stepscope._readers.ranks import build_rank, with_loops
from stepscope._readers.totals import LOOPS, Labels, Series, Totals, pop_loop
from stepscope._run import Dropped, Histogram, Loop, Rank, Run, Timed, UserMetric

OUR_METRICS = {definition.name for definition in names.METRICS}
_MAX_USER_SERIES = 20_000
_PHASE_TIME, _STEPS = names.PHASE_TIME.name, names.STEPS.name
_MEMORY, _UTILIZATION = names.PROCESS_MEMORY.name, names.DEVICE_UTILIZATION.name


class RunBuilder:
    """`labels` leave out the run and the rank, and `time` is the end of the point's interval."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._totals: dict[int, Totals] = defaultdict(Totals)
        self._histories: dict[tuple[int, Loop], History] = defaultdict(History)
        self._readings: dict[int, History] = defaultdict(History)  # of memory and the device
        self._users = Totals()  # summed over the ranks
        self._units: dict[str, str] = {}
        self._started, self._updated = math.inf, 0.0

    def add_delta(self, rank: int, time: float, name: str, labels: Labels, amount: float) -> None:
        if not self._started <= time <= self._updated:
            self._reach(time)
        series = self._series(rank, name, labels)
        series.value += amount
        if series.history:
            window = series.history.at(time)
            if name == _STEPS:
                window.steps += amount
            else:
                window.phases[series.part] = window.phases.get(series.part, 0.0) + amount

    def add_histogram(
        self, rank: int, time: float, name: str, labels: Labels, added: Histogram
    ) -> None:
        self._reach(time)
        series = self._series(rank, name, labels)
        before = series.value
        if isinstance(before, Histogram) and before.bounds == added.bounds:
            counts = tuple(map(operator.add, before.counts, added.counts))
            added = Histogram(added.bounds, counts, before.sum + added.sum)
        series.value = added

    def set_gauge(self, rank: int, time: float, name: str, labels: Labels, value: float) -> None:
        """A text gauge comes as it is exported: 1, with the text among the labels."""
        self._reach(time)
        text = dict(labels).get(names.TEXT) if value == 1 else None
        if text is not None:
            labels = tuple(pair for pair in labels if pair[0] != names.TEXT)
        series = self._series(rank, name, labels)
        if time >= series.time:
            series.time, series.value = time, value if text is None else text
        if name == _MEMORY:
            self._readings[rank].at(time).memory[series.part] = value
        elif name == _UTILIZATION:
            self._readings[rank].at(time).utilization = value

    def set_unit(self, name: str, unit: str) -> None:
        self._units[name] = unit

    def build(self, processes: Sequence[Process] = ()) -> Run:
        groups = by_attempt(processes)
        states = rank_states(processes, groups)
        ranks = {number: totals.by_loop() for number, totals in sorted(self._totals.items())}
        seen = {n for loops in ranks.values() for n, own in loops.items() if own.shows_a_loop()}
        # Inference is a loop only in a run that does not train.
        listed = [loop for loop in LOOPS if loop in seen] or [loop for loop in seen if loop]
        dropped = self._summed(names.DROPPED, names.ITEM, names.SOURCE)
        notes = {note for totals in self._totals.values() for _, note in totals.of(names.NOTE)}
        built = with_pools(self._rank(number, listed, loops) for number, loops in ranks.items())
        run = Run(
            name=self._name,
            ranks=tuple(replace(rank, state=states.get(rank.number, rank.state)) for rank in built),
            attempts=build_attempts(groups),
            started=min(self._started, self._updated),
            updated=self._updated,
            scopes=self._timed(names.SCOPE_TIME, names.SCOPE_CALLS, names.SCOPE),
            operators=self._timed(names.OPERATOR_TIME, names.OPERATOR_CALLS, names.OPERATOR),
            metrics=tuple(self._user_metrics()),
            dropped=tuple(Dropped(item, source, n) for (item, source), n in dropped.items()),
            notes=tuple(sorted(notes - {""})),  # an empty note was withdrawn
        )
        sizes = [totals.sum(names.WORLD_SIZE) for totals in self._totals.values()]
        return run.with_gaps(missing_ranks(run, processes, groups, round(max(sizes, default=0))))

    def _rank(self, number: int, listed: list[Loop], totals: dict[Loop | None, Totals]) -> Rank:
        readings = self._readings[number]
        histories = {loop: self._histories[number, loop] for loop in listed}
        whole = History(*histories.values(), readings)
        if len(listed) < 2:
            only = listed[0] if listed else None
            return build_rank(number, only, totals[only or 1], whole)
        loops = tuple(
            build_rank(number, loop, totals[loop], History(own, readings.during(own)))
            for loop, own in histories.items()
        )
        process = build_rank(number, None, totals[None], whole)
        return with_loops(process, loops, self._totals[number])

    def _reach(self, time: float) -> None:
        if not self._started <= time <= self._updated:
            self._started, self._updated = min(self._started, time), max(self._updated, time)

    def _series(self, rank: int, name: str, labels: Labels) -> Series:
        known = (self._totals[rank] if name in OUR_METRICS else self._users).series[name]
        if found := known.get(labels):
            return found
        named = dict(labels)
        new = Series(part=named.get(names.PHASE) or named.get(names.PROCESS, ""))
        if name in (_PHASE_TIME, _STEPS):
            new.history = self._histories[rank, pop_loop(named)]
        if name in OUR_METRICS or len(known) < _MAX_USER_SERIES:
            known[labels] = new
        return new

    def _summed(self, definition: Definition, *keys: str) -> dict[tuple[str, ...], float]:
        summed: dict[tuple[str, ...], float] = defaultdict(float)
        for totals in self._totals.values():
            for labels, value in totals.of(definition):
                summed[tuple(labels.get(key, "(others)") for key in keys)] += value
        return summed

    def _timed(self, time: Definition, calls: Definition, key: str) -> tuple[Timed, ...]:
        counts = self._summed(calls, key)
        timed = [Timed(k[0], seconds, counts[k]) for k, seconds in self._summed(time, key).items()]
        return tuple(sorted(timed, key=lambda item: -item.seconds))

    def _user_metrics(self) -> Iterator[UserMetric]:
        for name, found in sorted(self._users.series.items()):
            for labels, series in found.items():
                yield UserMetric(name, labels, self._units.get(name, ""), series.value)
