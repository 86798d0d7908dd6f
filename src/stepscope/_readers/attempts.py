"""Sorts a run's processes into attempts, by when each of them lived."""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from stepscope import _names as names
from stepscope._readers.totals import Labels
from stepscope._run import KILLED, UNTOLD, Attempt, worst_state

_COUNTERS = (names.STEPS, names.PHASE_TIME, names.OUTSIDE_TIME, names.STALL_TIME)
_GAUGES = (
    names.START_TIME,
    names.RESUMED_STEP,
    names.CHECKPOINT_STEP,
    names.STALL_AGE,
    names.WORLD_SIZE,
)
OF_A_PROCESS = frozenset(m.name for m in (names.STATE, names.OVERLAP_TIME, *_COUNTERS, *_GAUGES))
_GAUGE_NAMES = {metric.name for metric in _GAUGES}
_MAY_BE_MEANT = ("", names.FINISHED, names.SIGTERM)
_FROM_OUTSIDE = (KILLED, names.SIGTERM, "KeyboardInterrupt")
_INFERENCE = (names.LOOP, names.INFERENCE)


@dataclass
class Process:
    """One life of one rank. A reader tells it of each point whose name is `OF_A_PROCESS`."""

    rank: int = 0
    state: str = ""
    if_gone: str = KILLED  # its state, should it turn out to have left no ending
    first_heard: float = math.inf
    last_heard: float = 0.0
    _state_at: float = 0.0
    _series: dict[tuple[str, Labels], float] = field(default_factory=dict)

    def hear(self, rank: int, time: float, name: str, labels: Labels, value: float) -> None:
        """A counter gives what is new, and each gauge its values in order."""
        if time >= self.last_heard:
            self.rank, self.last_heard = rank, time  # it may learn its rank late
        if time < self.first_heard:
            self.first_heard = time
        if name != names.STATE.name:
            before = 0.0 if name in _GAUGE_NAMES else self._series.get((name, labels), 0.0)
            self._series[name, labels] = before + value
        elif value == 1 and time >= self._state_at:
            self._state_at, self.state = time, dict(labels).get(names.TEXT, "")

    @property
    def started(self) -> float:
        """Older recordings do not say, but it was before the time that they count."""
        known = self.gauge(names.START_TIME) or self.last_heard - self.seconds
        return min(known, self.first_heard)

    @property
    def seconds(self) -> float:
        """In its loops. Those on several threads count once."""
        return max(self.by(names.PHASE_TIME).total() - self.by(names.OVERLAP_TIME).total(), 0)

    @property
    def steps(self) -> int:
        return round(self.by(names.STEPS).total())

    @property
    def trains(self) -> bool:
        return bool(self.steps or self.by(names.STALL_TIME))

    def gauge(self, metric: names.Definition) -> float | None:
        return self._series.get((metric.name, ()))

    def by(self, metric: names.Definition, key: str = "") -> Counter[str]:
        """Inference counts only in a process that does not train."""
        steps = [labels for name, labels in self._series if name == names.STEPS.name]
        only_infers = all(_INFERENCE in labels for labels in steps)
        found = Counter[str]()
        for (name, labels), value in self._series.items():
            if name == metric.name and (only_infers or _INFERENCE not in labels):
                found[dict(labels).get(key, "")] += value  # type: ignore[assignment]
        return found


Groups = list[list[Process]]  # for each attempt, its processes without the helpers


def by_attempt(processes: Sequence[Process]) -> Groups:
    """The next attempt begins when a rank that has ended is heard from again."""
    groups: Groups = []
    ends: dict[int, float] = {}  # of the latest group's ranks
    for process in sorted(_ranks_among(processes), key=lambda process: process.started):
        if not groups:
            groups.append([])
        elif (end := ends.get(process.rank, math.inf)) < process.first_heard:
            # With more ranks than before, a new one may have been the first to start.
            early = [p for p in groups[-1] if p.started > end and p.last_heard > process.started]
            groups[-1:] = [[p for p in groups[-1] if p not in early], early]
            ends = {p.rank: p.last_heard for p in early}
        groups[-1].append(process)
        ends[process.rank] = max(ends.get(process.rank, 0.0), process.last_heard)
    return groups


def build_attempts(groups: Groups) -> tuple[Attempt, ...]:
    attempts: list[Attempt] = []
    for group in groups:
        attempts.append(_attempt(group, attempts, is_over=group is not groups[-1]))
    return tuple(attempts)


def rank_states(processes: Sequence[Process], groups: Groups) -> dict[int, str]:
    """A helper's ending says nothing of the job's, so it counts only where there is no other."""
    by_time = operator.attrgetter("last_heard")
    in_order = [*sorted(processes, key=by_time), *sorted(chain(*groups), key=by_time)]
    return {process.rank: process.state for process in in_order if process.state}


def _ranks_among(processes: Sequence[Process]) -> list[Process]:
    """Those that train, and those that fail before a step while none trains. The rest help."""
    training = [process for process in processes if process.trains]
    failed = [p for p in processes if p.state not in _MAY_BE_MEANT and not p.trains]
    return training + [
        process
        for process in (failed if training else ())
        if not any(
            t.started < process.last_heard and process.first_heard < t.last_heard for t in training
        )
    ]


def _attempt(processes: list[Process], earlier: list[Attempt], is_over: bool) -> Attempt:
    states = [p.if_gone if is_over and p.state == names.RUNNING else p.state for p in processes]
    started, ended = min(p.started for p in processes), max(p.last_heard for p in processes)
    down = 0.0
    if earlier:  # it may have stood by, and the kernel's times are coarse
        started = max(started, min(earlier[-1].ended, *(p.first_heard for p in processes)))
        down = max(started - earlier[-1].ended, 0.0)
    lead = min(processes, key=lambda process: (-process.steps, process.rank))
    resumed = lead.gauge(names.RESUMED_STEP)
    resumed = None if resumed == -1 else resumed
    saved = [step for p in processes if (step := p.gauge(names.CHECKPOINT_STEP)) is not None]
    return Attempt(
        started=started,
        ended=ended,
        state=worst_state(states),
        ranks=len({process.rank for process in processes}),
        steps=lead.steps,
        resumed_step=None if resumed is None else round(resumed),
        saved_steps=round(max(saved)) if saved else None,
        is_stuck=any(process.by(names.STALL_AGE).total() for process in processes),
        redone_steps=_redone_steps(earlier, resumed, lead.steps),
        parts={**_parts(lead, lead.started - started), names.DOWN: down},
    )


def _parts(process: Process, delay: float) -> dict[str, float]:
    phases, stalls = (process.by(m, names.PHASE) for m in (names.PHASE_TIME, names.STALL_TIME))
    outside, stalled = process.by(names.OUTSIDE_TIME, names.PART), stalls.total()
    counted = process.seconds
    once = counted / (phases.total() or 1)
    # A stall that lasted to the end is in no phase, as far as the process's life has room for it.
    room = process.last_heard - process.started - counted - outside.total() + outside[names.ENDING]
    if stalls:
        phase = max(stalls, key=stalls.__getitem__)
        stalls[phase] -= min(process.by(names.STALL_AGE).total(), max(room, 0))  # type: ignore[assignment]
    phases -= +stalls
    pauses = {phase: phases.pop(phase, 0) * once for phase in (names.COMPILE, *names.PAUSES)}
    startup = outside[names.STARTUP] if process.steps else room - stalled
    return {
        names.PRODUCTIVE: phases.total() * once,
        names.STARTUP: max(delay + startup, 0) + pauses.pop(names.COMPILE),
        **pauses,
        names.STALLED: stalled,
    }


def _redone_steps(earlier: list[Attempt], resumed: float | None, steps: int) -> int | None:
    """By the framework's step numbers, or else all that came after the last checkpoint."""
    before = next((attempt for attempt in reversed(earlier) if attempt.steps), None)
    if not (before and steps) or before.state == names.FINISHED:
        return 0
    if before.state == UNTOLD and not resumed:  # it may have finished
        return None
    if resumed is not None and before.resumed_step is not None:
        reached = max(a.resumed_step + a.steps for a in earlier if a.resumed_step is not None)
        return min(max(reached - round(resumed), 0), steps)
    may_have_failed = before.saved_steps == before.steps and before.state not in _FROM_OUTSIDE
    if before.saved_steps is None or may_have_failed:  # in that very checkpoint
        return None
    return min(max(before.steps - before.saved_steps, 0), steps)
