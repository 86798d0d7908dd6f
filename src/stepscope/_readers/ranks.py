"""Gives one rank's totals their meaning."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from stepscope import _names as names
from stepscope._readers.history import History
from stepscope._readers.limits import build_limits
from stepscope._readers.model import build_model
from stepscope._readers.parts import with_true_phases
from stepscope._readers.totals import Totals, code_of
from stepscope._run import (
    Cpu,
    Device,
    FunctionTime,
    Histogram,
    Loader,
    Loop,
    Rank,
    Recompilation,
    Seconds,
    ShortCalls,
    Stage,
    Stall,
    Window,
    Work,
)


def with_loops(process: Rank, loops: tuple[Rank, ...], totals: Totals) -> Rank:
    """Time that loops on several threads have each counted is counted once."""
    seconds = [loop.seconds for loop in loops]
    scale = max(sum(seconds) - totals.sum(names.OVERLAP_TIME), *seconds) / (sum(seconds) or 1)

    def scaled(parts: Iterable[Seconds]) -> Seconds:
        found = sum(map(Counter, parts), Counter[str]())
        return {phase: found[phase] * scale for phase in names.PHASES if found.get(phase)}

    return replace(
        process,
        steps=sum(loop.steps for loop in loops),
        samples=sum(loop.samples for loop in loops),
        phases=scaled(loop.phases for loop in loops),
        warmup_steps=sum(loop.warmup_steps for loop in loops),
        warmup=scaled(loop.warmup for loop in loops),
        communication=scaled(loop.communication for loop in loops),
        loops=loops,
    )


def build_rank(number: int, loop: Loop | None, totals: Totals, history: History) -> Rank:
    windows = history.windows()
    phases = totals.by(names.PHASE_TIME, names.PHASE)
    host_cpu = totals.by(names.HOST_CPU, names.CPU_MODE)
    out_of_memory = totals.first(names.OUT_OF_MEMORY_STEP)
    durations: Histogram = totals.first(names.STEP_DURATION, default=Histogram())
    timed = Rank(
        number=number,
        loop=1 if loop == names.INFERENCE else loop,
        is_inference=loop == names.INFERENCE,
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
        evaluations=round(totals.sum(names.EVALUATIONS)),
        collecting=totals.by(names.GC_TIME, names.PHASE),
        longest_collecting=totals.sum(names.GC_LONGEST),
        probing=totals.sum(names.PROBE_TIME),
        outside=totals.by(names.OUTSIDE_TIME, names.PART),
        outside_functions=tuple(
            FunctionTime(code_of(labels), labels.get(names.PART, ""), seconds)
            for labels, seconds in totals.of(names.OUTSIDE_FUNCTION_TIME)
        ),
        model=build_model(totals),
        durations=durations,
        windows=windows,
        functions=tuple(_function(*series) for series in totals.of(names.FUNCTION_TIME)),
        loaders=tuple(_loader(totals, name) for name in totals.by(names.LOADER_WAIT, names.LOADER)),
        stages=tuple(_stages(totals)),
        recompilations=tuple(_recompilations(totals)),
        short_calls=tuple(
            ShortCalls(code_of(labels), calls, totals.sum(names.SHORT_CALL_TIME, *labels.items()))
            for labels, calls in totals.of(names.SHORT_CALLS)
        ),
        stalls=tuple(_stall(*series) for series in totals.of(names.STALL_TIME)),
        stalled_for=totals.sum(names.STALL_AGE),
        stall_step=round(totals.sum(names.STALL_STEP)),
        cpu=Cpu(
            cores=totals.sum(names.CPU_LIMIT),
            process=totals.sum(names.PROCESS_CPU),
            wait=totals.sum(names.CPU_WAIT),
            host_busy=host_cpu.get("busy", 0.0),
            host_idle=host_cpu.get("idle", 0.0),
        ),
        limits=build_limits(totals),
        memory_available=totals.first(names.MEMORY_AVAILABLE),
        device=Device(
            memory=totals.sum(names.DEVICE_MEMORY),
            memory_limit=totals.sum(names.DEVICE_MEMORY_LIMIT),
            memory_peak=totals.sum(names.DEVICE_MEMORY_PEAK),
            clock=totals.first(names.CLOCK, default=""),
            starved=totals.by(names.STARVED_TIME, names.PHASE),
            utilization=_utilization(windows),
            out_of_memory_step=out_of_memory and round(out_of_memory),
        ),
    )
    return with_true_phases(timed)


def _stall(labels: dict[str, str], seconds: float) -> Stall:
    phase, has_lock = labels.get(names.PHASE, ""), labels.get(names.WORK) == names.INHERITED_LOCK
    perhaps = labels.get(names.WAITING) == names.PERHAPS
    waiting = names.WAITING in labels and not perhaps
    return Stall(phase, code_of(labels), seconds, waiting, has_lock, perhaps)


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


def _function(labels: dict[str, str], seconds: float) -> FunctionTime:
    where = (labels.get(key, "") for key in (names.LOADER, names.PART, names.PROCESS, names.WORK))
    return FunctionTime(code_of(labels), labels.get(names.PHASE, ""), seconds, *where)


def _loader(totals: Totals, name: str) -> Loader:
    this = (names.LOADER, name)

    def work(part: str) -> Work:
        metrics = (names.LOADER_WORK, names.LOADER_CPU, names.LOADER_BATCHES)
        return Work(*(totals.sum(metric, this, (names.PART, part)) for metric in metrics))

    sampled = [
        pair for pair in totals.of(names.FUNCTION_TIME, this) if names.PROCESS not in pair[0]
    ]
    in_sampler = sum(s for labels, s in sampled if labels.get(names.PART) == names.SAMPLER)
    return Loader(
        name=name,
        maker=totals.first(names.LOADER_INFO, this, default=""),
        sampler_share=in_sampler / (sum(seconds for _, seconds in sampled) or 1.0),
        settings=totals.by(names.LOADER_SETTING, names.SETTING, this),
        wait=totals.sum(names.LOADER_WAIT, this, (names.PHASE, names.DATA)),
        evaluation_wait=totals.sum(names.LOADER_WAIT, this, (names.PHASE, names.EVALUATION)),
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
            code=code_of(labels),
            seconds=seconds,
            on_core=totals.first(names.STAGE_CPU, this),
            elements=totals.sum(names.STAGE_ELEMENTS, this),
            parallelism=max(settings.get("parallelism", 1), 1),
            buffer=settings.get("buffer", 0),
            queue=totals.first(names.STAGE_QUEUE, this, default=Histogram()),
        )


def _recompilations(totals: Totals) -> Iterator[Recompilation]:
    for labels, count in totals.of(names.COMPILATIONS, (names.RECOMPILED, "true")):
        code = code_of(labels)
        reason = totals.first(names.COMPILE_REASON, (names.FUNCTION, code.name), default="")
        yield Recompilation(code, count, totals.sum(names.COMPILE_TIME, *labels.items()), reason)
