"""Ranks that wait for each other."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from stepscope import _names as names
from stepscope._run import Rank, Run
from stepscope._wording import duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import Blame, blame
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.inputs import blame_input
from stepscope.advisor._rules.steady import (
    communication_seconds,
    speedup_from,
    steady_seconds,
    steady_total,
    usual_seconds,
    windows_after_warmup,
)

_ACCUMULATION = 4


class _Range(NamedTuple):
    """Of a phase's steady seconds in a step."""

    least: float
    most: float


def straggler(run: Run) -> Iterator[Finding]:
    """All-reduce evens out the step times, so this compares the time that ranks do not wait."""
    ranks = _training(run)
    if len(ranks) < 2:
        return
    # Where the waits were not measured, they are hidden in the backward pass.
    measured = any(rank.communication for rank in ranks)
    phases = [phase for phase in names.PHASES if measured or phase != names.BACKWARD]
    brief = run.brief_ranks
    own = {r.number: {p: _own(r, p, brief) for p in phases} for r in ranks}
    of_all = _medians([*own.values()])
    slowest = max(ranks, key=lambda rank: sum(_excess(own[rank.number], of_all).values()))
    is_brief, others = slowest.number in brief, [rank for rank in ranks if rank is not slowest]
    # Stack samples move time between the phases of a rank in detail, so like is held against like.
    peers = [rank for rank in others if (rank.number in brief) == is_brief] or others
    usual = _medians([own[rank.number] for rank in peers])
    excess = _excess(own[slowest.number], usual)
    late = sum(excess.values())
    if measured:  # it costs the job only as much as the others really wait
        waits = [communication_seconds(r) / r.steps for r in others]
        late = min(late, statistics.median(waits))
    share = late * slowest.steps / (steady_total(slowest) or 1)
    if share < thresholds.STRAGGLER_SHARE or late < thresholds.STRAGGLER_SECONDS_PER_STEP:
        return
    phase = max(phases, key=excess.__getitem__)
    spent, usually = own[slowest.number][phase].least, usual[phase].most
    found = _blame_brief(slowest, phase) if is_brief else _blame_phase(slowest, phase)
    where = f"rank {slowest.number}" + (f" on {slowest.host}" if slowest.host else "")
    yield Finding(
        "straggler",
        severity_of(share),
        f"The other ranks wait for {where}",
        f"In each step, {where} spends {duration(spent)} in {phase}, against "
        f"{duration(usually)} on the others. They wait for it for {share:.0%} of the time.",
        f"Find what sets rank {slowest.number} apart in {phase}: code that only it runs, a heavier "
        "share of the data, or a slower or busier host.",
        seconds=late * slowest.steps,
        speedup=speedup_from(slowest, late * slowest.steps),
        rank=slowest.number,
        culprit=found.culprit,
        breakdown=found.breakdown,
    )


def communication(run: Run) -> Iterator[Finding]:
    """The rank that waits least is the last to arrive, so its wait is the transfer itself."""
    ranks = _training(run)
    if len(ranks) < 2:
        return
    last = min(ranks, key=lambda rank: communication_seconds(rank) / rank.steps)
    # Ranks that share too few cores wait for each other's turn, not for the network.
    seconds = communication_seconds(last) - max(rank.cpu.wait for rank in ranks)
    share = seconds / (steady_total(last) or 1)
    per_step = seconds / last.steps
    if (
        share < thresholds.COMMUNICATION_SHARE
        or per_step < thresholds.COMMUNICATION_SECONDS_PER_STEP
    ):
        return
    phase = max(last.communication, key=lambda phase: last.communication[phase])
    yield Finding(
        "communication",
        severity_of(share),
        "Collectives between the ranks take the time",
        f"Every rank waits for collectives for at least {duration(per_step)} per step, "
        f"{share:.0%} of the time, mostly in {phase}.",
        f"Use a faster interconnect. Or, if the results may change, communicate {_ACCUMULATION} "
        "times less often with larger batches or with accumulation under no_sync(), or compress "
        "the gradients.",
        seconds=seconds,
        speedup=speedup_from(last, communication_seconds(last) * (1 - 1 / _ACCUMULATION)),
        at_most=False,
    )


def _training(run: Run) -> list[Rank]:
    return [rank for rank in run.ranks if rank.steps >= thresholds.MIN_STEPS]


def _own(rank: Rank, phase: str, brief: frozenset[int]) -> _Range:
    """The worst step may have been a wait for other ranks, which is taken off already."""
    if phase not in rank.phases:
        return _Range(0.0, 0.0)
    spike = _spike(rank, phase) if rank.number in brief else rank.spikes.get(phase, 0.0)
    surely_own = max(spike - rank.communication.get(phase, 0.0), 0.0)
    if brief:  # nothing may come off one rank's time that is not known of another's
        rank, surely_own = replace(rank, collecting={}, probing=0.0), 0.0
    ranks = (replace(rank, spikes={phase: seconds}) for seconds in (spike, surely_own))
    return _Range(*(steady_seconds(each, phase) / rank.steps for each in ranks))


def _medians(ranks: list[dict[str, _Range]]) -> dict[str, _Range]:
    return {
        phase: _Range(*map(statistics.median, zip(*(rank[phase] for rank in ranks), strict=True)))
        for phase in ranks[0]
    }


def _excess(own: dict[str, _Range], usual: dict[str, _Range]) -> dict[str, float]:
    """Ranges that overlap do not differ."""
    return {
        phase: max(own[phase].least - other.most, 0.0) + min(own[phase].most - other.least, 0.0)
        for phase, other in usual.items()
    }


def _spike(rank: Rank, phase: str) -> float:
    """A brief rank may have had no room to export it, but its stalls and its history tell too."""
    windows = windows_after_warmup(rank)
    usual = usual_seconds(windows, phase) if windows else 0.0
    return max(
        rank.spikes.get(phase, 0.0),
        *(stall.seconds for stall in rank.stalls if stall.phase == phase),
        *(window.phases.get(phase, 0.0) - usual * window.steps for window in windows),
        0.0,
    )


def _blame_brief(rank: Rank, phase: str) -> Blame:
    """Most of its functions have no name, and one of those might outweigh any lesser share."""
    found = blame(function for function in rank.functions if function.phase == phase)
    return found if found.share > 1 / 2 else Blame()


def _blame_phase(rank: Rank, phase: str) -> Blame:
    if phase == names.DATA:
        return blame_input(rank)[1]
    return blame(function for function in rank.functions if function.phase == phase)
