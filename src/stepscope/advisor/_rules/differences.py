"""How the functions of a slow rank differ from those of its peers, in one phase."""

import statistics
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from stepscope import _names as names
from stepscope._run import Code, FunctionTime, Rank, Run
from stepscope._wording import duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import Blame, blame, loader_functions
from stepscope.advisor._rules.inputs import awaited_loader, blame_input
from stepscope.advisor._rules.samples import adding_up_to, seconds_of
from stepscope.advisor._rules.steady import steady_seconds

_UNNAMED = Code()
_CLOSE_ENOUGH = 0.8  # of the most that a function can have taken


class Difference(NamedTuple):
    """In seconds a step. The peers' samples without a name may be that function's too."""

    code: Code
    there: float
    least_elsewhere: float
    most_elsewhere: float

    @property
    def excess(self) -> float:
        return self.there - self.most_elsewhere

    def worded(self, verb: str) -> str:
        least, most = self.least_elsewhere, self.most_elsewhere
        usual = duration(least) if least >= most * _CLOSE_ENOUGH else f"at most {duration(most)}"
        return (
            f"{self.code} {verb} {duration(self.there)} a step there, "
            f"and {usual if most else 'no time'} on the others."
        )


class Comparison(NamedTuple):
    found: Blame = Blame()
    sentence: str = ""


def compare(run: Run, slow: Rank, peers: list[Rank], phase: str) -> Comparison:
    """The culprit is the function with the largest excess."""
    is_data, is_brief = phase == names.DATA, slow.number in run.brief_ranks
    in_workers = is_data and _has_workers(slow)
    by_name = any(rank.number in run.brief_ranks for rank in (slow, *peers))
    own, *others = (_sampled(rank, phase, in_workers, by_name) for rank in (slow, *peers))
    if not (own and all(others)) or (is_data and not in_workers and _loads_elsewhere(slow)):
        return Comparison(blame_input(slow)[1])
    differences = [
        Difference(
            code,
            seconds,
            statistics.median(other.get(code, 0.0) for other in others),
            statistics.median(other.get(code, 0.0) + other[_UNNAMED] for other in others),
        )
        for code, seconds in own.items()
        if code.name
    ]
    differences = sorted((d for d in differences if d.excess > 0), key=lambda d: -d.excess)
    named = sum(difference.excess for difference in differences)
    excess = max(sum(own.values()) - statistics.median(sum(o.values()) for o in others), named)
    parts = [(d.code, d.excess) for d in differences] + [(_UNNAMED, excess - named)]
    found = blame(FunctionTime(code, phase, seconds * slow.steps) for code, seconds in parts)
    # Most of a brief rank's functions have no name, and one might outweigh any lesser share.
    if is_brief and found.share <= 1 / 2:
        return Comparison()
    # Nor does it tell how long its workers take, only how long it waits for them.
    if is_brief and is_data and (_has_workers(run.typical) or _loads_elsewhere(run.typical)):
        return Comparison(found)
    is_hidden = run.typical.device.clock == names.DEVICE_CLOCK and not in_workers
    verb = "leaves the device idle for" if is_hidden else "takes"
    return Comparison(found, differences[0].worded(verb) if found.culprit else "")


def _has_workers(rank: Rank) -> bool:
    loader = awaited_loader(rank)
    return bool(loader.workers) and loader.sampler_share < thresholds.SAMPLER_SHARE


def _loads_elsewhere(rank: Rank) -> bool:
    """The training thread's samples then only show it waiting."""
    own = loader_functions(rank.functions, awaited_loader(rank).name)
    return bool(rank.stages) or any(f.process or f.part == names.PREFETCHED for f in own)


def _sampled(rank: Rank, phase: str, in_workers: bool, by_name: bool) -> dict[Code, float]:
    """Seconds a step, which add up to the phase or to the workers' time. Empty if unknown."""
    if in_workers:
        loader = awaited_loader(rank)
        functions = loader_functions(rank.functions, loader.name)
        functions = [f for f in functions if f.process and f.part != names.STARTING]
        if not (seconds := loader.work.seconds):
            return {}
    else:
        functions = [f for f in rank.functions if f.phase == phase and not f.process]
        functions = [f for f in functions if f.work not in (names.COLLECTOR, *names.BLOCKING)]
        seconds = steady_seconds(rank, phase)
    if seconds_of(functions) < thresholds.MIN_SAMPLED_SECONDS:
        return {_UNNAMED: seconds / rank.steps}
    found: dict[Code, float] = defaultdict(float, {_UNNAMED: 0.0})
    for function in adding_up_to(seconds / rank.steps, functions):
        # A brief rank exports no more than that.
        code = replace(function.code, caller="", callee="") if by_name else function.code
        found[code if code.name else _UNNAMED] += function.seconds
    return found
