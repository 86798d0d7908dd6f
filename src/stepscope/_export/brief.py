"""Chooses the few series that a rank beyond the first exports.

A store keeps a series for good, so each choice holds for the life of the process.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stepscope import _names as names
from stepscope._export.culprit_series import CulpritSeries
from stepscope._metrics.registry import Labels
from stepscope._names import Definition
from stepscope._runtime import settings

MAX_SERIES = 40  # for each loop; the first has the process's too, and a store's `target_info`
WORKERS = "workers"  # the `PROCESS` that stands for them all
# The parts of the runtime catalog that the instrumentors fill
CATALOG_PREFIXES = (
    *(f"tensorflow.data.{name}" for name in ("iterator_", "getnext_", "elements", "bytes_fetched")),
    *(f"tensorflow.data.bytes_{name}" for name in ("produced", "consumed")),
    *(f"tensorflow.core.{name}" for name in ("graph_", "xla_")),
)

# These are always exported, and room is kept for that many series of each.
_EXACT = {
    names.STEPS: 1,
    names.PHASE_TIME: 7,
    names.COMMUNICATION_TIME: 5,
    names.WARMUP_STEPS: 1,
    names.WARMUP_TIME: 5,
    names.STATE: 2,
    names.HOST: 1,
    names.START_TIME: 1,
    names.OUTSIDE_TIME: 1,
    names.STALL_AGE: 1,
    names.STALL_TIME: 2,
    names.OUT_OF_MEMORY_STEP: 1,
    names.FINDING_SEVERITY: 2,
    names.STALL_STEP: 0,
    names.RESUMED_STEP: 0,
    names.OVERLAP_TIME: 0,
}
# These are exported while there is room, likewise.
_WELCOME = {
    names.PROCESS_MEMORY: 2,
    names.MEMORY_AVAILABLE: 1,
    names.SAMPLES: 1,
    names.SPIKE_TIME: 1,
}
_ONLY = {
    names.OUTSIDE_TIME: {(names.PART, names.STARTUP)},
    names.FINDING_SEVERITY: {(names.FINDING, "input_bound"), (names.FINDING, "memory_growth")},
}
_NOTABLE_SPIKE_SHARE = 0.1  # of the loop's time
_NOTABLE_SPIKE_SECONDS = 0.1
_OURS = {definition.name: definition for definition in names.METRICS}


class Row(NamedTuple):
    """A series with its total or its present value."""

    name: str
    labels: Labels
    value: Any


def is_brief(rank: int) -> bool:
    return rank >= settings.DETAIL_RANKS.get()


def is_detail(name: str) -> bool:
    """Whether a brief rank exports only what `Brief` chooses of that metric."""
    return name in _OURS or name.startswith(CATALOG_PREFIXES)


class Brief:
    """Of one process."""

    def __init__(self) -> None:
        self._loops: dict[Labels, _Loop] = defaultdict(_Loop)

    def choose(self, rows: Iterable[Row]) -> Iterator[Row]:
        by_loop: dict[Labels, dict[Definition, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            if definition := _OURS.get(row.name):
                loop = tuple(pair for pair in row.labels if pair[0] == names.LOOP)
                by_loop[loop][definition].append(row)
        for loop, found in by_loop.items():
            yield from self._loops[loop].choose(found, loop)


class _Loop:
    def __init__(self) -> None:
        self._taken: dict[Definition, set[object]] = defaultdict(set)
        self._culprits = CulpritSeries()

    def choose(self, found: dict[Definition, list[Row]], loop: Labels) -> Iterator[Row]:
        for metric in _EXACT:
            for row in found[metric]:
                if metric not in _ONLY or _ONLY[metric].intersection(row.labels):
                    self._taken[metric].add((row.labels, metric.kind == "text" and row.value))
                    yield row
        phases = _by_phase(found[names.PHASE_TIME])
        least = max(_NOTABLE_SPIKE_SHARE * phases.total(), _NOTABLE_SPIKE_SECONDS)
        found[names.PROCESS_MEMORY] = _with_workers_as_one(found[names.PROCESS_MEMORY])
        for metric in _WELCOME:
            for row in found[metric]:
                is_wanted = metric is not names.SPIKE_TIME or _is_notable_spike(row, least)
                if row.labels in self._taken[metric] or (
                    is_wanted and self._take(metric, row.labels)
                ):
                    yield row

        def rows(metric: Definition) -> list[tuple[Labels, float]]:
            return [(row.labels, row.value) for row in found[metric]]

        self._culprits.add(
            rows(names.FUNCTION_TIME), rows(names.LOADER_WAIT), rows(names.LOADER_SETTING)
        )
        steady = phases - _by_phase(found[names.WARMUP_TIME])
        own = steady - _by_phase(found[names.COMMUNICATION_TIME])
        shares = {phase: seconds / steady.total() for phase, seconds in own.most_common()}
        self._culprits.admit(shares, lambda *series: self._take(names.FUNCTION_TIME, *series))
        for labels, seconds in self._culprits.series():
            yield Row(names.FUNCTION_TIME.name, labels + loop, seconds)

    def _take(self, metric: Definition, *series: Labels) -> bool:
        """Count them as exported, if there is room."""
        counts = Counter({known: len(taken) for known, taken in self._taken.items()})
        counts[metric] += len(set(series) - self._taken[metric])
        kept = _EXACT | _WELCOME
        is_kept = counts[metric] <= kept.get(metric, 0)
        if has_room := is_kept or (counts | Counter(kept)).total() < MAX_SERIES:
            self._taken[metric].update(series)
        return has_room


def _is_notable_spike(row: Row, least: float) -> bool:
    """The first checkpoint or evaluation is always one."""
    return bool(row.value >= least) and dict(row.labels).get(names.PHASE) not in names.PAUSES


def _by_phase(rows: list[Row]) -> Counter[Any]:
    return Counter({dict(row.labels).get(names.PHASE): row.value for row in rows})


def _with_workers_as_one(memory: list[Row]) -> list[Row]:
    main = [row for row in memory if (names.PROCESS, names.MAIN_PROCESS) in row.labels]
    workers = [row.value for row in memory if row not in main]
    together = Row(names.PROCESS_MEMORY.name, ((names.PROCESS, WORKERS),), sum(workers))
    return [*main, together] if workers else main
