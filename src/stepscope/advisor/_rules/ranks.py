"""Ranks that wait for each other."""

import statistics
from collections.abc import Iterator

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
)

_ACCUMULATION = 4


def straggler(run: Run) -> Iterator[Finding]:
    """All-reduce evens out the step times, so this compares the time that ranks do not wait."""
    ranks = _training(run)
    if len(ranks) < 2:
        return
    # Where the waits were not measured, they are hidden in the backward pass.
    measured = any(rank.communication for rank in ranks)
    phases = [phase for phase in names.PHASES if measured or phase != names.BACKWARD]
    own = {r.number: {p: steady_seconds(r, p) / r.steps for p in phases} for r in ranks}
    slowest = max(ranks, key=lambda rank: sum(own[rank.number].values()))
    others = [own[rank.number] for rank in ranks if rank is not slowest]
    usual = {phase: statistics.median(other[phase] for other in others) for phase in phases}
    late = sum(own[slowest.number].values()) - sum(usual.values())
    if measured:  # it costs the job only as much as the others really wait
        waits = [communication_seconds(r) / r.steps for r in ranks if r is not slowest]
        late = min(late, statistics.median(waits))
    share = late * slowest.steps / (steady_total(slowest) or 1)
    if share < thresholds.STRAGGLER_SHARE or late < thresholds.STRAGGLER_SECONDS_PER_STEP:
        return
    phase = max(phases, key=lambda phase: own[slowest.number][phase] - usual[phase])
    found = _blame_phase(slowest, phase)
    where = f"rank {slowest.number}" + (f" on {slowest.host}" if slowest.host else "")
    yield Finding(
        "straggler",
        severity_of(share),
        f"The other ranks wait for {where}",
        f"In each step, {where} spends {duration(own[slowest.number][phase])} in {phase}, against "
        f"{duration(usual[phase])} on the others. They wait for it for {share:.0%} of the time.",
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


def _blame_phase(rank: Rank, phase: str) -> Blame:
    if phase == names.DATA:
        return blame_input(rank)[1]
    return blame(function for function in rank.functions if function.phase == phase)
