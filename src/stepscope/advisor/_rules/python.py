"""The user's Python inside the model's phases: loops over small operations, and other work."""

from collections import defaultdict
from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import FunctionTime, GraphLoop, Rank, Run
from stepscope._wording import duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import Blame, blame
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.modes import slows_python
from stepscope.advisor._rules.probed import scale_of
from stepscope.advisor._rules.samples import (
    not_arithmetic,
    outside_inner_loop,
    scaled_samples,
    seconds_of,
)
from stepscope.advisor._rules.steady import is_serious, speedup_from, steady_total

_PHASES = (names.FORWARD, names.BACKWARD, names.OPTIMIZER)


def python_in_step(run: Run) -> Iterator[Finding]:
    rank = run.typical
    if not slows_python(rank):
        loops = [finding for loop in rank.model.loops for finding in _graph_loop(rank, loop)]
        yield from sorted(loops, key=lambda finding: -(finding.seconds or 0.0))[:1]
        yield from _other_work(rank)


def _graph_loop(rank: Rank, loop: GraphLoop) -> Iterator[Finding]:
    scale, total = scale_of(rank), steady_total(rank)
    forward, found = loop.forward * scale.forward, Blame(str(loop.code))
    if not loop.code.name:  # it is in no module, as a loss that is a plain function is
        phases = (names.FORWARD, names.OTHER)
        sampled = [f for phase in phases for f in _looping(rank, phase)]
        forward, found = seconds_of(sampled), blame(sampled)
    seconds = forward + loop.backward * scale.backward
    is_small = forward / rank.steps < loop.nodes * thresholds.SMALL_OPERATION_SECONDS
    if not (found.culprit and is_small and loop.nodes >= thresholds.LOOP_NODES):
        return
    if not is_serious(rank, seconds, thresholds.LOOP_SHARE):
        return
    evidence = (
        f"Its loop makes {loop.nodes:,} autograd nodes in each step, of "
        f"{duration(seconds / rank.steps / loop.nodes)} each. With their backward pass they take "
        f"{seconds / total:.0%} of the time."
    )
    if not _is_parallel(loop):
        yield Finding(
            "python_in_step",
            "info",
            "A recurrence runs one small operation at a time",
            f"{evidence} Each turn needs the one before.",
            "Nothing, if the model needs it. A built-in such as nn.LSTM or torch.cumsum, or "
            "torch.compile, would run it faster.",
            seconds=seconds,
            culprit=found.culprit,
        )
        return
    yield Finding(
        "python_in_step",
        severity_of(seconds / total),
        "A Python loop runs many small operations",
        f"{evidence} The turns do not need each other's results.",
        f"Sums may round differently. Replace the loop in {found.short_name} by operations on the "
        "whole batch, or by torch.vmap.",
        seconds=seconds,
        speedup=speedup_from(rank, seconds),
        culprit=found.culprit,
        breakdown=found.breakdown,
    )


def _is_parallel(loop: GraphLoop) -> bool:
    width = loop.nodes / max(loop.depth, 1)
    is_shallow = loop.depth <= thresholds.SHALLOW_DEPTH
    return width >= (thresholds.SHALLOW_LOOP_WIDTH if is_shallow else thresholds.LOOP_WIDTH)


def _other_work(rank: Rank) -> Iterator[Finding]:
    lost = {phase: _lost_in(rank, phase) for phase in _PHASES}
    suspects = [function for functions in lost.values() for function in functions]
    seconds, found = seconds_of(suspects), blame(suspects)
    if not (found.culprit and is_serious(rank, seconds, thresholds.PYTHON_SHARE)):
        return
    phase = max(lost, key=lambda phase: seconds_of(lost[phase]))
    kinds: dict[str, float] = defaultdict(float)
    for function in suspects:
        kinds[function.work] += function.seconds
    kind, share = max(kinds, key=kinds.__getitem__), seconds / steady_total(rank)
    if kind == names.PYTHON_LOOP:
        what = "a Python loop"
        advice = f"Replace the loop in {found.short_name} by operations on whole tensors"
    else:
        what, advice = f"calls of {kind}", f"Make {found.short_name} cheaper, or run it less often"
    yield Finding(
        "python_in_step",
        severity_of(share),
        f"Your own code inside {phase} takes the time",
        f"{duration(seconds / rank.steps)} per step, {share:.0%} of the time, goes to work that "
        f"is not the model's arithmetic: mostly to {what}.",
        f"{advice}. If its result is always the same, compute it once; if it depends only on the "
        "batch, compute it in the loader's workers.",
        seconds=seconds,
        speedup=speedup_from(rank, seconds * found.share),
        culprit=found.culprit,
        breakdown=found.breakdown,
    )


def _lost_in(rank: Rank, phase: str) -> list[FunctionTime]:
    suspects = not_arithmetic(outside_inner_loop(rank, scaled_samples(rank, phase)))
    looping = seconds_of(function for function in suspects if function.work == names.PYTHON_LOOP)
    built = [loop for loop in rank.model.loops if loop.nodes >= thresholds.LOOP_NODES]
    excused = 0.0
    if phase == names.OPTIMIZER:  # any optimizer goes through its tensors
        excused = rank.model.tensors * rank.steps * thresholds.OPTIMIZER_SECONDS_PER_TENSOR
    elif phase == names.FORWARD:  # a loop that builds the graph is judged by the graph
        excused = sum(loop.backward for loop in built) * scale_of(rank).backward * 2
    else:  # and so is one that calls backward in each turn
        places = {(loop.code.name, loop.code.file) for loop in built}
        excused = seconds_of(f for f in suspects if (f.code.name, f.code.file) in places)
    if looping and excused > seconds_of(suspects) / 2:
        suspects = [f for f in suspects if f.work != names.PYTHON_LOOP]
    return suspects


def _looping(rank: Rank, phase: str) -> list[FunctionTime]:
    return [function for function in scaled_samples(rank, phase) if function.work in names.IN_LOOP]
