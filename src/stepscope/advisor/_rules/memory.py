"""Memory that keeps growing with the steps."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from stepscope import _names as names
from stepscope._export.brief import WORKERS
from stepscope._run import Rank, Run
from stepscope._wording import duration, size
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.finding import Finding, Severity
from stepscope.advisor._rules.steady import steady_total

Readings = list[tuple[float, float]]  # steps done, bytes


def memory_growth(run: Run) -> Iterator[Finding]:
    growing = [(rank, rates) for rank in run.ranks if (rates := _rates(rank))]
    if not growing:
        return
    rank, rates = max(growing, key=lambda pair: sum(pair[1].values()))
    process = max(rates, key=lambda process: rates[process])
    who = "the training process" if process == names.MAIN_PROCESS else f"loader {process}"
    evidence = (
        f"The memory of {who} grows by {size(rates[process])} per step, and is not levelling off."
    )
    if len(rates) > 1:
        many = "Several" if WORKERS in rates else len(rates)
        evidence += f" {many} processes grow, by {size(sum(rates.values()))} per step in all."
    if names.MAIN_PROCESS not in rates:
        evidence += " The training process does not grow."
    severity: Severity = "warning"
    if rank.memory_available is not None:
        together = sum(sum(r.values()) for other, r in growing if _draws_on(other, rank))
        steps_left = rank.memory_available / together
        seconds_left = steps_left * steady_total(rank) / rank.steps
        evidence += (
            f" At this rate the {size(rank.memory_available)} left run out in about "
            f"{duration(seconds_left)}, or {steps_left:,.0f} steps."
        )
        if seconds_left < thresholds.MEMORY_CRITICAL_SECONDS:
            severity = "critical"
        elif seconds_left > thresholds.MEMORY_WARNING_SECONDS:
            severity = "info"
    yield Finding(
        "memory_growth",
        severity,
        "Memory grows with every step",
        evidence,
        "Look for a list or cache that keeps something from each step. Keep loss.item() rather "
        "than a tensor, which holds its whole graph."
        if process == names.MAIN_PROCESS
        else "Look for a cache in the dataset. Keep a large index in a NumPy array: each worker "
        "slowly copies a list of Python objects.",
        rank=rank.number if len(run.ranks) > 1 else None,
        culprit=who,
    )


def memory_growth_over_loops(run: Run) -> Iterator[Finding]:
    """What each trial leaves behind shows in none of them."""
    advice = "Look for what outlives a loop, such as its model, optimizer, loader or results."
    for finding in memory_growth(run):
        yield replace(finding, title="Memory grows from loop to loop", advice=advice)


def _draws_on(other: Rank, rank: Rank) -> bool:
    """Whether it uses up the memory that is left to the rank."""
    own, others = rank.limits.memory_group, other.limits.memory_group
    return other.host == rank.host and (own in ("", names.OF_THE_HOST, others) or not others)


def _rates(rank: Rank) -> dict[str, float]:
    """Bytes per step, for each process that grows steadily."""
    readings: dict[str, Readings] = defaultdict(list)
    final: dict[str, float] = {}  # after the last step, so it may show the script cleaning up
    steps = 0.0
    for window in rank.windows:
        steps += window.steps
        if window.steps and steps < rank.steps:
            for process, used in window.memory.items():
                readings[process].append((steps, used))
        elif window.steps:
            final = window.memory
    rates = {name: _rate(seen, rank.steps, final.get(name, 0)) for name, seen in readings.items()}
    return {process: rate for process, rate in rates.items() if rate}


def _rate(readings: Readings, steps: int, final: float) -> float:
    warm = bisect.bisect_right(readings, (steps * thresholds.MEMORY_WARMUP_SHARE,))
    readings = readings[max(min(warm, len(readings) - thresholds.MIN_MEMORY_READINGS), 0) :]
    if len(readings) < thresholds.MIN_MEMORY_READINGS:
        return 0.0
    at = [done for done, _ in readings]
    # What is never given back: the least use from each reading on.
    floor = list(itertools.accumulate(reversed([used for _, used in readings]), min))[::-1]
    first, last = at[0], at[-1]
    levels = [_interpolate(at, floor, first + (last - first) * third / 3) for third in range(4)]
    growth = levels[-1] - levels[0]
    steady = all(
        b - a >= growth / 3 * thresholds.STEADY_GROWTH for a, b in itertools.pairwise(levels)
    )
    # An unchanged gauge is not stored, so readings that stop early have levelled off, unless the
    # final one shows that it went on: a short run's readings are few, and far apart.
    unseen = (steps - last) / (last - first)
    went_on = final - levels[-1] >= growth * unseen * thresholds.STEADY_GROWTH
    to_the_end = unseen <= (1 if went_on else 1 / 2)
    # A large model's use swings within a step, and the floor of a few such readings rises by luck.
    swings = sorted(used - least for (_, used), least in zip(readings, floor, strict=True))
    slack = min(levels[0] * thresholds.ALLOCATOR_SLACK_SHARE, thresholds.MAX_ALLOCATOR_SLACK)
    enough = growth >= max(thresholds.MIN_MEMORY_GROWTH, slack, swings[len(swings) * 3 // 4])
    # Climbing back after a dip is no growth.
    early_peak = max(used for done, used in readings if done <= first + (last - first) / 3)
    is_new = levels[-1] - early_peak >= thresholds.MIN_MEMORY_GROWTH / 2
    return growth / (last - first) if steady and to_the_end and enough and is_new else 0.0


def _interpolate(xs: list[float], ys: list[float], x: float) -> float:
    right = min(max(bisect.bisect_left(xs, x), 1), len(xs) - 1)
    part = (x - xs[right - 1]) / (xs[right] - xs[right - 1])
    return ys[right - 1] + (ys[right] - ys[right - 1]) * part
