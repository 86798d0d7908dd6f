"""Turns a phase's stack samples into seconds, and parts the model's arithmetic from the rest."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from stepscope import _names as names
from stepscope._run import FunctionTime, Rank
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.steady import steady_seconds


def scaled_samples(rank: Rank, phase: str) -> list[FunctionTime]:
    """The training thread's samples of a phase, as parts of its steady time."""
    sampled = [f for f in rank.functions if f.phase == phase and not f.process]
    sampled = [function for function in sampled if function.work != names.COLLECTOR]
    if seconds_of(sampled) < thresholds.MIN_SAMPLED_SECONDS:
        return []
    return adding_up_to(steady_seconds(rank, phase), sampled)


def interpreter_seconds(rank: Rank) -> float:
    """Of the model's phases."""
    sampled = [function for phase in names.MODEL_PHASES for function in scaled_samples(rank, phase)]
    return seconds_of(function for function in sampled if function.work == names.INTERPRETER)


def not_arithmetic(functions: Iterable[FunctionTime]) -> list[FunctionTime]:
    """A function's loop is of small operations if the interpreter has a fair part of its time."""
    found, loops = [], defaultdict(list)
    for function in functions:
        if function.work in names.IN_LOOP:
            loops[function.code.name, function.code.file].append(function)
        elif function.work not in names.ARITHMETIC:
            found.append(function)
    for rows in loops.values():
        in_python = seconds_of(row for row in rows if row.work == names.PYTHON_LOOP)
        if in_python >= seconds_of(rows) * thresholds.LOOP_INTERPRETER_SHARE:
            found += (replace(row, work=names.PYTHON_LOOP) for row in rows)
    return found


def outside_inner_loop(rank: Rank, functions: Iterable[FunctionTime]) -> list[FunctionTime]:
    """A function that takes gradients turn after turn is part of the model, in any phase."""
    inner = {
        function.code
        for function in rank.functions
        if rank.model.inner_loop
        and function.phase == names.BACKWARD
        and function.work in names.IN_LOOP
    }
    own_work = (*names.ARITHMETIC, *names.IN_LOOP)
    return [f for f in functions if not (f.code in inner and f.work in own_work)]


def adding_up_to(seconds: float, functions: list[FunctionTime]) -> list[FunctionTime]:
    factor = seconds / (seconds_of(functions) or 1.0)
    return [replace(function, seconds=function.seconds * factor) for function in functions]


def seconds_of(functions: Iterable[FunctionTime]) -> float:
    return sum(function.seconds for function in functions)
