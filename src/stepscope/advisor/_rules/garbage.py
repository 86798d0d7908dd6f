"""Pauses of the garbage collector."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import Run
from stepscope._wording import duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import blame
from stepscope.advisor._rules.finding import Action, Finding, severity_of
from stepscope.advisor._rules.samples import seconds_of
from stepscope.advisor._rules.steady import speedup_from, steady_total


def garbage_collection(run: Run) -> Iterator[Finding]:
    rank = run.typical
    # Any job meets one full collection of all that it has imported.
    seconds, total = sum(rank.collecting.values()) - rank.longest_collecting, steady_total(rank)
    least = max(rank.steps * thresholds.MIN_SECONDS_PER_STEP, thresholds.NOTABLE_SECONDS)
    if seconds < max(total * thresholds.WARNING_SHARE, least):
        return
    evidence = (
        f"Collecting garbage takes {duration(seconds / rank.steps)} per step, "
        f"{seconds / total:.0%} of the time, and up to {duration(rank.longest_collecting)} in one."
    )
    calls = [function for function in rank.functions if function.work == names.COLLECTOR]
    caller, action = blame(calls), None
    # As shares, since a long pause holds the sampler up too.
    sampled = seconds_of(function for function in rank.functions if not function.process)
    if caller.culprit and seconds_of(calls) / sampled >= seconds / total * thresholds.CULPRIT_SHARE:
        culprit = f"gc.collect(), called by {caller.culprit}"
        advice = "Remove that call, or make it once an epoch: it goes through every live object."
    else:
        culprit, action = "Python's garbage collector (gc)", Action({"gc_freeze": True}, "process")
        phase = max(rank.collecting, key=rank.collecting.__getitem__)
        evidence += f" The objects that set it off are mostly made in {phase}."
        advice = (
            "Call gc.freeze() just before the loop, so that what is loaded by then is left alone, "
            "and raise gc.set_threshold(). Or keep large collections in arrays."
        )
    yield Finding(
        "garbage_collection",
        severity_of(seconds / total),
        "Garbage collection takes the time",
        evidence,
        advice,
        seconds=seconds,
        speedup=speedup_from(rank, seconds),
        culprit=culprit,
        action=action,
    )
