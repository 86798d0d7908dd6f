"""Moves time to the phase that it belongs to, where only stack samples could tell."""

from dataclasses import replace

from stepscope import _names as names
from stepscope._run import FunctionTime, Rank, Seconds

_MIN_SAMPLED_SECONDS = 0.05
_AS_GOOD_AS_ALL = 0.95
_LEAST_SHARE = 0.05  # of the loop's time
_TRUE_PHASES = {
    names.UPDATE: names.OPTIMIZER,
    names.DEVICE_WAIT: names.COMPUTE,
    **dict.fromkeys((names.INPUT, names.PREFETCHED, names.ENVIRONMENT, names.ROLLOUT), names.DATA),
}

Shares = dict[str, dict[str, float]]  # by the timers' phase, and then by the true one


def with_true_phases(rank: Rank) -> Rank:
    own = [f for f in rank.functions if not f.process and f.work != names.COLLECTOR]
    shares = {phase: found for phase in rank.phases if (found := _shares(own, phase))}
    shares = {phase: found for phase, found in shares.items() if _is_notable(rank, phase, found)}
    if not shares:
        return rank
    early = shares
    if (collecting := shares.get(names.EVALUATION, {})).get(names.DATA) == 1:
        rank = replace(rank, evaluations=0)
        early = shares | {names.OTHER: collecting}  # before any training, none seems an evaluation
    shares = {phase: _without_waits(rank, phase, found) for phase, found in shares.items()}
    warmup = _moved(rank.warmup, early)
    later = _moved({p: s - rank.warmup.get(p, 0.0) for p, s in rank.phases.items()}, shares)
    phases = {phase: warmup.get(phase, 0.0) + later.get(phase, 0.0) for phase in names.PHASES}
    steps = {true: rank.spike_steps.get(phase, 0) for phase in shares for true in shares[phase]}
    return replace(
        rank,
        phases={phase: seconds for phase, seconds in phases.items() if seconds > 0},
        warmup=warmup,
        spikes=_moved(rank.spikes, shares),
        spike_steps=steps | rank.spike_steps,
        windows=tuple(replace(w, phases=_moved(w.phases, shares)) for w in rank.windows),
        functions=tuple(_relabelled(f) if f.phase in shares else f for f in rank.functions),
    )


def _shares(functions: list[FunctionTime], phase: str) -> dict[str, float]:
    sampled = [function for function in functions if function.phase == phase]
    total, shares = sum(function.seconds for function in sampled), dict[str, float]()
    for function in sampled if total >= _MIN_SAMPLED_SECONDS else ():
        if true := _TRUE_PHASES.get(function.part):
            shares[true] = shares.get(true, 0.0) + function.seconds / total
    if phase == names.EVALUATION and shares.get(names.DATA, 0.0) >= _AS_GOOD_AS_ALL:
        return {names.DATA: 1.0}
    return shares


def _is_notable(rank: Rank, phase: str, shares: dict[str, float]) -> bool:
    """A few stray samples must not blur what the timers measured exactly."""
    share = sum(shares.values())
    return share >= _AS_GOOD_AS_ALL or share * rank.phases[phase] >= _LEAST_SHARE * rank.seconds


def _without_waits(rank: Rank, phase: str, shares: dict[str, float]) -> dict[str, float]:
    """Waits for other ranks are not sampled, and stay in their phase."""
    later = rank.phases[phase] - rank.warmup.get(phase, 0.0)
    own = max(1 - rank.communication.get(phase, 0.0) / (later or 1.0), 0.0)
    return {true: share * own for true, share in shares.items()}


def _moved(seconds: Seconds, shares: Shares) -> Seconds:
    moved = dict(seconds)
    for phase in seconds.keys() & shares.keys():
        for true, share in shares[phase].items():
            moved[true] = moved.get(true, 0.0) + seconds[phase] * share
            moved[phase] = max(moved[phase] - seconds[phase] * share, 0.0)
    return moved


def _relabelled(function: FunctionTime) -> FunctionTime:
    if function.part == names.UPDATE:
        return replace(function, phase=names.OPTIMIZER, work="")
    if function.part == names.DEVICE_WAIT:
        return replace(function, phase=names.COMPUTE)
    if function.part not in _TRUE_PHASES:
        return function
    # Input that is made between calls of the model depends on it.
    is_collected = function.phase == names.EVALUATION and function.part != names.ENVIRONMENT
    return replace(
        function, phase=names.DATA, part=names.ROLLOUT if is_collected else function.part
    )
