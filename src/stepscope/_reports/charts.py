"""The geometry of the page's charts. Positions are percentages, from the left and the bottom."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepscope import _names as names
from stepscope._run import Histogram, Rank, Seconds, StepTrace
from stepscope._wording import count, duration, size

MAX_COLUMNS = 96
MAX_LINES = 6

_GAP = 0.12  # of a column's width
_MAX_GAP = 0.35
_HEADROOM = 2.5  # times the usual step, above which a column is cut off

Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Column:
    left: float
    width: float
    parts: list[tuple[str, float, float]]  # colour, bottom, height
    tip: str
    cut: bool = False


@dataclass(frozen=True)
class Line:
    name: str
    points: list[tuple[float, float]]
    last: float
    peak: float


@dataclass(frozen=True)
class Chart:
    x: Ticks
    y: Ticks
    columns: Sequence[Column] = ()
    lines: Sequence[Line] = ()


@dataclass(frozen=True)
class Slice:
    name: str
    colour: str
    left: float
    width: float
    depth: int
    seconds: float


def phases_over_time(rank: Rank) -> Chart | None:
    """The time per step, by phase, over the step number."""
    stretches = _stretches(rank)
    if len(stretches) < 2 or not any(seconds for _, seconds in stretches):
        return None
    total = sum(steps for steps, _ in stretches)
    levels = sorted((sum(seconds.values()) / steps, steps) for steps, seconds in stretches)
    passed = itertools.accumulate(steps for _, steps in levels)
    usual = next(level for (level, _), n in zip(levels, passed, strict=True) if n >= 0.8 * total)
    top, y = _axis(min(levels[-1][0], usual * _HEADROOM) or levels[-1][0], duration)
    columns, done = [], 0.0
    for steps, seconds in stretches:
        per_step = {phase: seconds[phase] / steps for phase in names.PHASES if phase in seconds}
        parts = ", ".join(f"{phase} {duration(spent)}" for phase, spent in per_step.items())
        tip = f"{_numbers('step', done + 1, done + steps)}: {parts}"
        columns.append(_column(100 * done / total, 100 * steps / total, per_step, top, tip))
        done += steps
    return Chart(_whole_ticks(total), y, columns)


def _stretches(rank: Rank) -> list[tuple[float, Seconds]]:
    """A window with no step, such as one inside a checkpoint, joins the next that has one."""
    least = sum(window.steps for window in rank.windows) / MAX_COLUMNS
    stretches: list[tuple[float, Seconds]] = []
    for window in rank.windows:
        if not stretches or stretches[-1][0] >= max(least, 1):
            stretches.append((0, defaultdict(float)))
        steps, seconds = stretches[-1]
        stretches[-1] = steps + window.steps, seconds
        for phase in names.PHASES:
            if window.phases.get(phase, 0.0) > 0:
                seconds[phase] += window.phases[phase]
    if stretches and stretches[-1][0] < 1:
        _, rest = stretches.pop()
        for phase, spent in rest.items() if stretches else ():
            stretches[-1][1][phase] += spent
    return stretches


def spread(durations: Histogram) -> Chart | None:
    edges = [0.0, *durations.bounds, math.inf]
    filled = [n for n, steps in enumerate(durations.counts[: len(edges) - 1]) if steps > 0]
    if not filled or not durations.bounds:
        return None
    shown = range(max(filled[0] - 1, 0), min(filled[-1] + 2, len(edges) - 1))[:MAX_COLUMNS]
    top, y = _axis(max(*durations.counts, 4), "{:,.0f}".format)
    width = 100 / len(shown)
    columns = []
    for position, n in enumerate(shown):
        upper = f"to {duration(edges[n + 1])}" if edges[n + 1] < math.inf else "or more"
        steps = durations.counts[n]
        tip = f"{duration(edges[n])} {upper}: {count(steps, 'step')}"
        height = max(steps, top / 100) if steps else 0  # one slow step in a million still shows
        columns.append(_column(position * width, width, {"plain": height}, top, tip))
    x = [(position * width, duration(edges[n])) for position, n in enumerate(shown) if n]
    return Chart(x[:: math.ceil(len(x) / 8) or 1], y, columns)


def memory(rank: Rank) -> Chart | None:
    """Over time, for the processes with the highest peaks."""
    readings = defaultdict(list)
    for window in rank.windows:
        for process, used in window.memory.items():
            readings[process].append((window.time, used))
    peaks = {process: max(used for _, used in found) for process, found in readings.items()}
    if max(peaks.values(), default=0) <= 0:
        return None
    start, end = rank.windows[0].time, rank.windows[-1].time
    top, y = _axis(max(peaks.values()), size, unit=1024 ** int(math.log(max(peaks.values()), 1024)))
    lines = []
    for process in sorted(peaks, key=lambda process: -peaks[process])[:MAX_LINES]:
        found = readings[process]
        points = [(100 * (at - start) / (end - start or 1), 100 * used / top) for at, used in found]
        # A reading is stored when it changes, so the last one holds until the end.
        lines.append(Line(process, [*points, (100, points[-1][1])], found[-1][1], peaks[process]))
    return Chart(_time_ticks(end - start) if end > start else [], y, lines=lines)


def ranks(training: list[Rank]) -> Chart | None:
    """Each rank's own time per step and its wait. Of many ranks, a column shows its slowest."""
    top, y = _axis(max(rank.seconds / rank.steps for rank in training), duration)
    group = math.ceil(len(training) / MAX_COLUMNS)
    groups = [training[start : start + group] for start in range(0, len(training), group)]
    width = 100 / len(groups)
    columns, x = [], []
    for position, members in enumerate(groups):
        rank = max(members, key=lambda rank: rank.own_seconds_per_step)
        own, waiting = rank.own_seconds_per_step, rank.wait_per_step
        tip = f"rank {rank.number}: works {duration(own)}, waits {duration(waiting)}"
        columns.append(_column(position * width, width, {"plain": own, "idle": waiting}, top, tip))
        x.append(((position + 0.5) * width, str(members[0].number)))
    return Chart(x[:: math.ceil(len(x) / 12)], y, columns)


def timeline(trace: StepTrace) -> list[Slice]:
    slices = []
    for span in trace.spans:
        start, end = (
            min(max(100 * at / (trace.seconds or 1), 0), 100)
            for at in (span.start, span.start + span.seconds)
        )
        colour = span.name if not span.depth and span.name in names.PHASES else "scope"
        # A scope that crosses phases is the step's own child, and must not cover them.
        depth = span.depth if colour != "scope" else max(span.depth, 1)
        slices.append(Slice(span.name, colour, start, end - start, depth, span.seconds))
    return sorted(slices, key=lambda piece: (piece.depth, -piece.width))


def _column(left: float, width: float, amounts: Seconds, top: float, tip: str) -> Column:
    total = sum(amounts.values())
    heights = {colour: 100 * amount / max(top, total) for colour, amount in amounts.items()}
    bottoms = itertools.accumulate(heights.values(), initial=0.0)
    parts = [(c, b, h) for (c, h), b in zip(heights.items(), bottoms, strict=False) if h >= 0.05]
    gap = min(width * _GAP, _MAX_GAP)
    return Column(left + gap / 2, width - gap, parts, tip, cut=total > top * 1.001)


def _axis(highest: float, label: Callable[[float], str], unit: float = 1) -> tuple[float, Ticks]:
    stride = _round_stride((highest if highest > 0 else 1) / unit / 4) * unit
    strides = max(math.ceil(highest / stride), 1)
    ticks = [(100 * n / strides, label(n * stride) if n else "0") for n in range(strides + 1)]
    return strides * stride, ticks


def _whole_ticks(total: float) -> Ticks:
    stride = max(round(_round_stride(total / 7)), 1)
    return [(100 * n / total, f"{n:,}") for n in range(0, int(total) + 1, stride)]


def _time_ticks(seconds: float) -> Ticks:
    unit = next((unit for unit in (86_400, 3600, 60) if seconds >= 4 * unit), 1)
    stride = _round_stride(seconds / unit / 7) * unit
    times = [n * stride for n in range(int(seconds / stride) + 1)]
    return [(100 * at / seconds, duration(at) if at else "0") for at in times]


def _round_stride(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


def _numbers(thing: str, first: float, last: float) -> str:
    return f"{thing} {last:,.0f}" if first >= last else f"{thing}s {first:,.0f} to {last:,.0f}"
