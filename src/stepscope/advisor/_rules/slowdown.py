"""Steps that keep getting slower."""

import itertools
import math
from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import Rank, Run, Seconds, Window
from stepscope._wording import duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import blame
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.inputs import blame_input
from stepscope.advisor._rules.probed import graph_grows
from stepscope.advisor._rules.steady import (
    speedup_from,
    steady_total,
    usual_seconds,
    windows_after_warmup,
)

_PARTS = 5
_PHASES = (names.DATA, *names.MODEL_PHASES, names.OTHER)


def slowdown(run: Run) -> Iterator[Finding]:
    rank, model = run.typical, run.typical.model
    levels = _levels(rank)
    totals = [sum(level.values()) for level in levels]
    if not levels:
        return
    rises = {phase: levels[-1][phase] - levels[0][phase] for phase in _PHASES}
    phase = max(rises, key=rises.__getitem__)
    if not (_keeps_rising(totals, graph_grows(rank)) or _outgrows_the_rest(levels, phase)):
        return
    windows = windows_after_warmup(rank)
    if not graph_grows(rank) and _trend(windows, phase) < thresholds.SLOWDOWN_TREND:
        return
    first = min(totals[0], sum(usual_seconds(windows[:1], phase) for phase in _PHASES))
    evidence = (
        f"A step took {duration(first)} early in the run and {duration(totals[-1])} at its "
        f"end. Most of the rise is in {phase}."
    )
    sampled = (function for function in rank.functions if function.phase == phase)
    found = blame_input(rank)[1] if phase == names.DATA else blame(sampled)
    culprit, breakdown = found.culprit, found.breakdown
    if graph_grows(rank):
        culprit, breakdown = model.graph_keeper or "a tensor that is kept from step to step", ()
        evidence += (
            f" The autograd graph grew from {model.first_nodes:,} nodes to {model.nodes:,}, of "
            f"which {model.earlier_nodes:,} were made by earlier steps."
        )
        advice = (
            "This changes the results: gradients will stop at the step. Call detach() on the state "
            "or the sum that is carried to the next step, and drop retain_graph=True."
        )
    else:
        advice = (
            f"Look in {found.short_name or phase} for what grows with each step: a list, a table "
            "or a tensor that is appended to and then read whole, or hooks that are added again."
        )
    seconds = max(steady_total(rank) - first * rank.steps, 0.0)
    yield Finding(
        "slowdown",
        severity_of(1 - first / totals[-1]),
        "Steps keep getting slower",
        evidence,
        advice,
        seconds=seconds,
        speedup=speedup_from(rank, seconds),
        culprit=culprit,
        breakdown=breakdown,
    )


def _levels(rank: Rank) -> list[Seconds]:
    """The usual step in each fifth of the loop's history."""
    windows = windows_after_warmup(rank)
    is_crowded = rank.cpu.wait > rank.seconds * thresholds.OWN_CPU_WAIT_SHARE
    if len(windows) < _PARTS or (is_crowded and not graph_grows(rank)):
        return []
    edges = [len(windows) * part // _PARTS for part in range(_PARTS + 1)]
    parts = [_without_slowest(windows[first:last]) for first, last in itertools.pairwise(edges)]
    return [{phase: usual_seconds(part, phase) for phase in _PHASES} for part in parts]


def _without_slowest(windows: list[Window]) -> list[Window]:
    """A spike's window may hold enough steps to be the median: the loader catches up in it."""
    ordered = sorted(windows, key=lambda w: sum(w.phases.get(p, 0.0) for p in _PHASES) / w.steps)
    return ordered[:-1] or windows


def _trend(windows: list[Window], phase: str) -> float:
    """Mann and Kendall's score. Five noisy levels alone fall into order once in 120 runs."""
    times = [window.phases.get(phase, 0.0) / window.steps for window in windows]
    rising = sum((b > a) - (b < a) for a, b in itertools.combinations(times, 2))
    count = len(times)
    return rising / math.sqrt(count * (count - 1) * (2 * count + 5) / 18)


def _outgrows_the_rest(levels: list[Seconds], phase: str) -> bool:
    """A host whose speed changes can hide a rise, but it changes the other phases too."""
    own, totals = [level[phase] for level in levels], [sum(level.values()) for level in levels]
    rest = [total - seconds for total, seconds in zip(totals, own, strict=True)]
    has_risen = totals[-1] > totals[0] and own[-1] > own[0] * (1 + thresholds.SLOWDOWN_RISE)
    if not has_risen or min(rest) <= totals[0] * thresholds.SLOWDOWN_REST_SHARE:
        return False
    at_first_speed = [total * rest[0] / other for total, other in zip(totals, rest, strict=True)]
    return _keeps_rising(at_first_speed, is_explained=False)


def _keeps_rising(levels: list[float], is_explained: bool) -> bool:
    """A single change of level, as when a neighbour starts, is not this."""
    rise = levels[-1] - levels[0]
    if rise < max(levels[0] * thresholds.SLOWDOWN_RISE, thresholds.MIN_SECONDS_PER_STEP):
        return False
    rises = sorted(later - earlier for earlier, later in itertools.pairwise(levels))
    is_steady = rises[0] > 0 and rises[1] >= rise * thresholds.SLOWDOWN_STEADINESS
    return is_explained or is_steady
