"""Ranks that wait for each other."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from stepscope import _names as names
from stepscope._run import Rank, Run
from stepscope._wording import duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import is_collective
from stepscope.advisor._rules.differences import Comparison, compare
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.samples import seconds_of
from stepscope.advisor._rules.steady import (
    communication_seconds,
    speedup_from,
    starved_seconds,
    steady_seconds,
    steady_total,
    usual_seconds,
    windows_after_warmup,
)

_ACCUMULATION = 4
_HOSTS = (names.DATA, names.OTHER, names.CHECKPOINT)  # a wait that no hook sees is in the rest


class _Range(NamedTuple):
    """Of a phase's steady seconds in a step."""

    least: float
    most: float


_Phases = dict[str, _Range]


class _Times(NamedTuple):
    own: _Phases  # without the waits that were measured
    idle: _Phases  # the part of that in which the model's arithmetic stands still


class _Delay(NamedTuple):
    seconds: float  # in a step
    phase: str


def straggler(run: Run) -> Iterator[Finding]:
    """Collectives even out the step times, so this looks for the rank that comes to them last."""
    ranks = _training(run)
    if len(ranks) < 2:
        return
    brief = run.brief_ranks
    times = {rank.number: _times(rank, brief) for rank in ranks}
    of_all, usual_wait = _usual([*times.values()]), _usual_wait(ranks)
    slowest = max(ranks, key=lambda r: _delay(r, times[r.number], of_all, usual_wait).seconds)
    is_brief, others = slowest.number in brief, [rank for rank in ranks if rank is not slowest]
    # Stack samples move time between the phases of a rank in detail, so like is held against like.
    peers = [rank for rank in others if (rank.number in brief) == is_brief] or others
    own, usual = times[slowest.number], _usual([times[rank.number] for rank in peers])
    late, phase = _delay(slowest, own, usual, _usual_wait(others))
    share = late * slowest.steps / (steady_total(slowest) or 1)
    if share < thresholds.STRAGGLER_SHARE or late < thresholds.STRAGGLER_SECONDS_PER_STEP:
        return
    where = f"rank {slowest.number}" + (f" on {slowest.host}" if slowest.host else "")
    causes = "code that only it runs, a heavier share of the data, or a slower or busier host"
    verb, shown, against = "spends", own.own, usual.own
    compared = compare(run, slowest, peers, phase)
    if phase in names.MODEL_PHASES and run.typical.device.clock == names.DEVICE_CLOCK:
        if 2 * _excess(own.idle, usual.idle)[phase] > _excess(own.own, usual.own)[phase]:
            verb, shown, against = "leaves its device idle for", own.idle, usual.idle
        else:  # its stacks show only where the host happened to be
            compared = Comparison()
            causes = f"a slower, throttled or shared device, {causes}"
    evidence = (
        f"In each step, {where} {verb} {duration(shown[phase].least)} in {phase}, against "
        f"{duration(against[phase].most)} on the others. They wait for it for {share:.0%} of the "
        "time."
    )
    yield Finding(
        "straggler",
        severity_of(share),
        f"The other ranks wait for {where}",
        f"{evidence} {compared.sentence}".rstrip(),
        f"Find what sets rank {slowest.number} apart in {phase}: {causes}.",
        seconds=late * slowest.steps,
        speedup=speedup_from(slowest, late * slowest.steps),
        rank=slowest.number,
        culprit=compared.found.culprit,
        breakdown=compared.found.breakdown,
    )


def _delay(rank: Rank, times: _Times, usual: _Times, usual_wait: float) -> _Delay:
    """It costs the job only as much as the others wait, or may wait."""
    own, idle = _excess(times.own, usual.own), _excess(times.idle, usual.idle)
    # What the others spend more on the model, while this rank's stands still, is a hidden wait.
    hidden = max(sum(idle.values()) - sum(own.values()), 0.0)
    by_idling = min(sum(idle.values()), usual_wait - _wait(rank) + hidden)
    # More time on the model could itself be such a wait, unless the others are seen to wait for it.
    by_waits = min(sum(own.values()), usual_wait - _wait(rank))
    excess = idle if 2 * by_idling >= by_waits else own
    return _Delay(max(by_idling, by_waits), max(excess, key=excess.__getitem__))


def communication(run: Run) -> Iterator[Finding]:
    """The rank that waits least is the last to arrive, so its wait is the transfer itself."""
    ranks = _training(run)
    if len(ranks) < 2:
        return
    last = min(ranks, key=_wait)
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


def _wait(rank: Rank) -> float:
    return communication_seconds(rank) / rank.steps


def _usual_wait(ranks: list[Rank]) -> float:
    return statistics.median(map(_wait, ranks))


def _times(rank: Rank, brief: frozenset[int]) -> _Times:
    own = {phase: _own(rank, phase, brief) for phase in names.PHASES}
    return _Times(own, {phase: _idle(rank, phase, own[phase], brief) for phase in own})


def _idle(rank: Rank, phase: str, own: _Range, brief: frozenset[int]) -> _Range:
    """Without the share that stack samples show to be waits."""
    sampled = [] if brief else [f for f in rank.functions if f.phase == phase and not f.process]
    waits = [f for f in sampled if f.work in names.BLOCKING or is_collective(f)]
    waiting = seconds_of(waits) / (seconds_of(sampled) or 1.0)
    if phase in _HOSTS:
        return _Range(*(bound * (1 - waiting) for bound in own))
    starved = 0.0 if brief else starved_seconds(rank, phase)  # which they do not export
    seconds = starved / rank.steps - own.most * waiting
    return _Range(*(min(max(seconds, 0.0), bound) for bound in own))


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


def _usual(ranks: list[_Times]) -> _Times:
    return _Times(_medians([r.own for r in ranks]), _medians([r.idle for r in ranks]))


def _medians(ranks: list[_Phases]) -> _Phases:
    return {
        phase: _Range(*map(statistics.median, zip(*(rank[phase] for rank in ranks), strict=True)))
        for phase in ranks[0]
    }


def _excess(own: _Phases, usual: _Phases) -> dict[str, float]:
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
