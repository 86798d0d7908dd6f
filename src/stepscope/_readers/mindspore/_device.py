"""Parsers of one device's files. Each raises `ValueError` for a damaged file."""

import reprlib
from bisect import bisect_right
from statistics import fmean
from typing import NamedTuple

from stepscope._profile import TICKS_PER_MS, Operator, Queue, StepIntervals
from stepscope._readers.mindspore._numbers import Notation, integer, number
from stepscope._readers.mindspore._table import Table
from stepscope._readers.mindspore._text import CUT_SHORT, Source, expect, json_cell, require_fields

AVERAGES = "-"  # the step number of the row that holds them

_OPERATOR_COLUMNS = {
    "op_id": 0,
    "op_type": 1,
    "output_queue_usage_rate": 6,
    "parent_id": 8,
    "children_id": 9,
}


class HostQueue(NamedTuple):
    queue: Queue
    step_times: list[tuple[float, int]] | None  # None if a line has no timestamp


class CpuSamples(NamedTuple):
    times: list[float]
    idle_percent: list[float]


def step_intervals(source: Source) -> StepIntervals:
    ticks = _ticks_by_step(source)
    mean: float | None = ticks.pop(0 if _is_zero_the_average(ticks) else None, None)
    each = [ticks[step] for step in sorted(ticks, key=lambda step: step or 0)]
    steady = each[1:] or each  # MindSpore leaves the first step out of its averages
    if mean is None:
        if not steady:
            raise ValueError("the file has no steps")
        source.note(f"no row of averages, so the mean of the steps is used; {CUT_SHORT}")
        mean = fmean(steady)
    elif source.ends_mid_line and steady and 0 < 5 * mean < fmean(steady):
        source.note(f"the average interval seems to lack its last digits; {CUT_SHORT}")
    return StepIntervals(tuple(value / TICKS_PER_MS for value in each), mean / TICKS_PER_MS)


def _is_zero_the_average(ticks: dict[int | None, int]) -> bool:
    """MindSpore gives it that label in a trace of one step. A mean lies between the extremes."""
    others = [interval for step, interval in ticks.items() if step]
    if None in ticks or 0 not in ticks:
        return False
    return len(others) < 2 or min(others) <= ticks[0] <= max(others)


def _ticks_by_step(source: Source) -> dict[int | None, int]:
    """With the averages under None. A row with any other label than a number is no step."""
    table = Table(source, dict.fromkeys(("step_num", "iteration_interval")))
    ticks: dict[int | None, int] = {}
    for label, cell in table:
        if label == AVERAGES or label[:1].isdecimal():
            step = None if label == AVERAGES else table.notation.integer(label)
            interval = table.notation.integer(cell, signed=True)
            if ticks.setdefault(step, interval) != interval:
                raise ValueError(f"step {label} is listed twice, with different intervals")
    return ticks


def host_queue(source: Source) -> HostQueue:
    samples = empty = full = 0
    step_times: list[tuple[float, int]] = []
    for fields in source.words():
        require_fields(fields, 5 if source.ends_mid_line and step_times else 4)
        if fields[0] == "0":  # a timing line
            continue
        if fields[0] != "1":
            raise ValueError(f"expected 0 or 1 in the first field, found {reprlib.repr(fields[0])}")
        capacity, step, size = map(integer, fields[1:4])
        samples += 1
        empty += size == 0
        full += size == capacity
        if len(fields) > 4:
            step_times.append((number(fields[4]), step))
    if not samples:
        source.note("the file holds no samples of the queue")
    step_times.sort(key=lambda pair: pair[0])
    return HostQueue(
        Queue(samples, empty, full), step_times if len(step_times) == samples else None
    )


def device_queue(source: Source) -> Queue:
    lines = samples = empty = 0
    for fields in source.words():
        require_fields(fields, 3)
        _start, _end = map(number, fields[1:3])
        lines += 1
        if fields[0].startswith("GetNext") and len(fields) > 3:
            samples += 1
            empty += integer(fields[3]) == 0
    if not lines:
        raise ValueError("the file is empty")
    return Queue(samples, empty)


def cpu_samples(source: Source) -> CpuSamples:
    document = source.json()
    times = [number(time) for time in expect(source.member(document, "time_stamp"), list)]
    machine = expect(source.member(document, "device_info"), dict)
    idle = expect(source.member(machine, "idle_utilization"), list)
    if not idle:
        raise ValueError("idle_utilization holds no samples")
    return CpuSamples(times, [number(percent, high=100) for percent in idle])


def idle_during_steps(cpu: CpuSamples, host: HostQueue | None) -> list[float]:
    """The samples taken while steps ran; all of them if nothing tells when that was."""
    # A sample describes the time up to the next timestamp.
    ends = cpu.times[1:]
    if not ends or host is None or host.step_times is None:
        return cpu.idle_percent
    times = [time for time, _ in host.step_times]
    steps = [0, *(step for _, step in host.step_times)]
    sampled = [steps[bisect_right(times, end)] for end in ends]
    first = next((index for index, step in enumerate(sampled) if step >= 1), len(sampled))
    last = max((i for i, step in enumerate(sampled) if step <= host.queue.samples), default=-1)
    return cpu.idle_percent[first : last + 1]


def operators(source: Source) -> tuple[Operator, ...]:
    table = Table(source, _OPERATOR_COLUMNS)
    found: dict[int, Operator] = {}
    lines = {}
    for cells in table:
        operator = _operator(cells, table.notation)
        if operator.id in found:
            raise ValueError(f"operator {operator.id} is listed twice")
        found[operator.id], lines[operator.id] = operator, source.line
    for operator in found.values():
        source.line = lines[operator.id]
        for other in (operator.parent, *operator.children):
            if other is not None and other not in found:
                raise ValueError(f"operator {other} has no row; {CUT_SHORT}")
    return tuple(found.values())


def _operator(cells: list[str], notation: Notation) -> Operator:
    op_id, op_type, usage, parent, children = cells
    if not (op_type and op_type.isprintable()):
        raise ValueError(f"expected an operator type, found {reprlib.repr(op_type)}")
    full = 100 if usage.endswith("%") else 1
    return Operator(
        id=notation.integer(op_id),
        type=op_type,
        usage=notation.number(usage.rstrip("% "), high=full) / full if parent else 0.0,
        parent=notation.integer(parent) if parent else None,
        children=tuple(map(integer, json_cell(children or "[]", list))),
    )
