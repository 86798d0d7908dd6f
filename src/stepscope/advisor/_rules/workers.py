"""Loader workers that are started again for every pass."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import Loader, Run
from stepscope._wording import count, duration
from stepscope.advisor._rules import loader_settings, thresholds
from stepscope.advisor._rules.culprits import blame, loader_functions
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.input_remedies import STALE_COPIES
from stepscope.advisor._rules.steady import speedup_from


def restart_seconds(loader: Loader, phase: str | None = None) -> float:
    """What persistent workers would save. They too start once, and make each pass's first batch."""
    waited = sum(s for where, s in loader.starting_wait.items() if phase in (None, where))
    if loader.passes < 2 or not waited:
        return 0.0
    waited -= first_batches_seconds(loader) + loader.wait * loader.sampler_share
    return max(waited, 0.0) * (1 - 1 / loader.passes)


def first_batches_seconds(loader: Loader) -> float:
    return loader.work.seconds / loader.work.batches * loader.passes if loader.work.batches else 0.0


def worker_startup(run: Run) -> Iterator[Finding]:
    rank = run.typical
    lost = sum(map(restart_seconds, rank.loaders))
    lost -= sum(stall.seconds for stall in rank.stalls if stall.phase == names.DATA)
    share = lost / (rank.seconds - sum(rank.warmup.values()) or 1)
    if share < thresholds.WARNING_SHARE:
        return
    loader = max(rank.loaders, key=restart_seconds)
    per_pass = restart_seconds(loader) / (loader.passes - 1)
    found = blame(loader_functions(rank.functions, loader.name, names.STARTING))
    in_workers = loader.starting.seconds / max(loader.starting.batches, 1)
    # A spawned worker's imports come before any code that can be sampled.
    culprit = (
        found.culprit if found.share * in_workers > per_pass * thresholds.CULPRIT_SHARE else None
    )
    action = None
    if loader.settings.get("persistent_workers"):
        advice = f"Create the loader of {loader.name} once, and reuse it for every epoch."
    else:
        action = loader_settings.action(loader, {loader_settings.PERSISTENT: True})
        place = (
            loader_settings.place(loader)
            if loader.maker
            else f"on the loader of {loader.name}, and create it once"
        )
        advice = f"{STALE_COPIES} Set {action} {place}."
    yield Finding(
        "worker_startup",
        severity_of(share),
        "Loader workers start again for every epoch",
        f"The {count(loader.workers, 'worker')} of {loader.name} started {loader.passes:,.0f} "
        f"times. Each restart held the loop up for {duration(per_pass)}, {share:.0%} of the time.",
        advice,
        seconds=lost,
        speedup=speedup_from(rank, lost, names.DATA),
        culprit=culprit,
        breakdown=found.breakdown if culprit else (),
        action=action,
        at_most=False,
    )
