"""Gives one rank's totals their meaning."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from stepscope import _names as names
from stepscope._names import Definition
from stepscope._readers.history import History
from stepscope._run import (
    Code,
    Cpu,
    Device,
    FunctionTime,
    Histogram,
    Loader,
    Loop,
    Rank,
    Recompilation,
    Stage,
    Stall,
    Window,
    Work,
)

Labels = tuple[tuple[str, str], ...]

LOOPS: tuple[Loop, ...] = (*range(1, names.MAX_LOOPS + 1), names.LATER_LOOPS)
_LOOP_OF_LABEL = {str(loop): loop for loop in LOOPS}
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


def with_loops(process: Rank, loops: tuple[Rank, ...], totals: Totals) -> Rank:
    """Time that loops on several threads have each counted is counted once."""
    seconds = [loop.seconds for loop in loops]
    scale = max(sum(seconds) - totals.sum(names.OVERLAP_TIME), *seconds) / (sum(seconds) or 1)

    def scaled(metric: Definition) -> dict[str, float]:
        found = totals.by(metric, names.PHASE)
        return {phase: found[phase] * scale for phase in names.PHASES if found.get(phase)}

    return replace(
        process,
        steps=sum(loop.steps for loop in loops),
        samples=sum(loop.samples for loop in loops),
        phases=scaled(names.PHASE_TIME),
        warmup_steps=sum(loop.warmup_steps for loop in loops),
        warmup=scaled(names.WARMUP_TIME),
        communication=scaled(names.COMMUNICATION_TIME),
        loops=loops,
    )


def build_rank(number: int, loop: Loop | None, totals: Totals, history: History) -> Rank:
    windows = history.windows()
    phases = totals.by(names.PHASE_TIME, names.PHASE)
    host_cpu = totals.by(names.HOST_CPU, names.CPU_MODE)
    out_of_memory = totals.first(names.OUT_OF_MEMORY_STEP)
    durations: Histogram = totals.first(names.STEP_DURATION, default=Histogram())
    return Rank(
        number=number,
        loop=loop,
        host=totals.first(names.HOST, default=""),
        state=totals.first(names.STATE, default=""),
        steps=round(totals.sum(names.STEPS) or durations.total),
        samples=round(totals.sum(names.SAMPLES)),
        phases={phase: phases[phase] for phase in names.PHASES if phases.get(phase)},
        warmup_steps=round(totals.sum(names.WARMUP_STEPS)),
        warmup=totals.by(names.WARMUP_TIME, names.PHASE),
        spikes=totals.by(names.SPIKE_TIME, names.PHASE),
        spike_steps=totals.by(names.SPIKE_STEP, names.PHASE),
        communication=totals.by(names.COMMUNICATION_TIME, names.PHASE),
        checkpoints=round(totals.sum(names.CHECKPOINTS)),
        durations=durations,
        windows=windows,
        functions=tuple(_function(*series) for series in totals.of(names.FUNCTION_TIME)),
        loaders=tuple(_loader(totals, name) for name in totals.by(names.LOADER_WAIT, names.LOADER)),
        stages=tuple(_stages(totals)),
        recompilations=tuple(_recompilations(totals)),
        stalls=tuple(
            Stall(labels.get(names.PHASE, ""), _code(labels), seconds, names.WAITING in labels)
            for labels, seconds in totals.of(names.STALL_TIME)
        ),
        stalled_for=totals.sum(names.STALL_AGE),
        cpu=Cpu(
            cores=totals.sum(names.CPU_LIMIT),
            process=totals.sum(names.PROCESS_CPU),
            wait=totals.sum(names.CPU_WAIT),
            host_busy=host_cpu.get("busy", 0.0),
            host_idle=host_cpu.get("idle", 0.0),
        ),
        memory_available=totals.first(names.MEMORY_AVAILABLE),
        device=Device(
            memory=totals.sum(names.DEVICE_MEMORY),
            memory_limit=totals.sum(names.DEVICE_MEMORY_LIMIT),
            utilization=_utilization(windows),
            out_of_memory_step=out_of_memory and round(out_of_memory),
        ),
    )


def _utilization(windows: tuple[Window, ...]) -> float | None:
    """The device's, weighted by the training time for which each reading stood."""
    busy = measured = 0.0
    reading = None
    for window in windows:
        reading = reading if window.utilization is None else window.utilization
        if reading is not None:
            measured += window.seconds
            busy += window.seconds * reading
    return busy / measured if measured else None


def _code(labels: dict[str, str]) -> Code:
    line = labels.get(names.LINE, "")
    return Code(
        labels.get(names.FUNCTION, ""),
        labels.get(names.FILE, ""),
        int(line) if line.isdecimal() else 0,
        labels.get(names.CALLER, ""),
        labels.get(names.CALLEE, ""),
    )


def _function(labels: dict[str, str], seconds: float) -> FunctionTime:
    where = (labels.get(key, "") for key in (names.LOADER, names.PART, names.PROCESS))
    return FunctionTime(_code(labels), labels.get(names.PHASE, ""), seconds, *where)


def _loader(totals: Totals, name: str) -> Loader:
    this = (names.LOADER, name)

    def work(part: str) -> Work:
        metrics = (names.LOADER_WORK, names.LOADER_CPU, names.LOADER_BATCHES)
        return Work(*(totals.sum(metric, this, (names.PART, part)) for metric in metrics))

    return Loader(
        name=name,
        settings=totals.by(names.LOADER_SETTING, names.SETTING, this),
        wait=totals.sum(names.LOADER_WAIT, this, (names.PHASE, names.DATA)),
        starting_wait=totals.by(names.LOADER_WAIT, names.PHASE, this, (names.PART, names.STARTING)),
        passes=totals.sum(names.LOADER_PASSES, this),
        starting=work(names.STARTING),
        work=work(names.BATCHES),
        queue=totals.first(names.LOADER_QUEUE, this, default=Histogram()),
    )


def _stages(totals: Totals) -> Iterator[Stage]:
    for labels, seconds in totals.of(names.STAGE_TIME):
        this = (names.STAGE, labels.get(names.STAGE, ""))
        settings = totals.by(names.STAGE_SETTING, names.SETTING, this)
        yield Stage(
            name=this[1],
            code=_code(labels),
            seconds=seconds,
            on_core=totals.first(names.STAGE_CPU, this),
            elements=totals.sum(names.STAGE_ELEMENTS, this),
            parallelism=max(settings.get("parallelism", 1), 1),
            buffer=settings.get("buffer", 0),
            queue=totals.first(names.STAGE_QUEUE, this, default=Histogram()),
        )


def _recompilations(totals: Totals) -> Iterator[Recompilation]:
    for labels, count in totals.of(names.COMPILATIONS, (names.RECOMPILED, "true")):
        code = _code(labels)
        reason = totals.first(names.COMPILE_REASON, (names.FUNCTION, code.name), default="")
        yield Recompilation(code, count, totals.sum(names.COMPILE_TIME, *labels.items()), reason)
