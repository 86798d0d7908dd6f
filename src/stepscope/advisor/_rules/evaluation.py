"""Evaluation that takes over the run, or that waits for its own loader."""

import math
from collections.abc import Iterator
from dataclasses import replace

from stepscope import _names as names
from stepscope._run import Loader, Rank, Run
from stepscope._wording import count, duration
from stepscope.advisor._rules import input_remedies, thresholds
from stepscope.advisor._rules.culprits import Blame, blame
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.inputs import blame_loader
from stepscope.advisor._rules.samples import not_arithmetic, scaled_samples, seconds_of
from stepscope.advisor._rules.steady import speedup_from, steady_seconds, steady_total
from stepscope.advisor._rules.workers import restart_seconds

_MODEST_SHARE = 0.1  # of the training time
_SETTINGS = {"transformers.": "eval_steps", "keras.": "validation_freq"} | dict.fromkeys(
    ("lightning.", "pytorch_lightning."), "val_check_interval or check_val_every_n_epoch"
)


def evaluation(run: Run) -> Iterator[Finding]:
    spikes = {phase: s for phase, s in run.typical.spikes.items() if phase != names.EVALUATION}
    rank = replace(run.typical, spikes=spikes)  # here even a single one counts
    waits = list(_waits_for_data(rank))
    yield from waits
    total, whole = steady_total(rank), steady_seconds(rank, names.EVALUATION)
    seconds = whole - sum(finding.seconds or 0.0 for finding in waits)
    seconds -= sum(restart_seconds(loader, names.EVALUATION) for loader in rank.loaders)
    if seconds < thresholds.NOTABLE_SECONDS or not rank.evaluations:
        return
    evidence = (
        f"{count(rank.evaluations, 'evaluation')}, one in "
        f"{count(max(round(rank.steps / rank.evaluations), 1), 'step')}, took "
        f"{duration(whole / rank.evaluations)} each, {whole / total:.0%} of the time."
    )
    sampled = [f for f in scaled_samples(rank, names.EVALUATION) if not f.loader]
    suspects = not_arithmetic(sampled)
    lost, found = seconds_of(suspects), blame(suspects)
    if found.culprit and lost >= max(total * thresholds.PYTHON_SHARE, seconds / 2):
        evidence += f" {lost / whole:.0%} of that is your own code, not the model."
        advice = f"Make {found.short_name} cheaper, or run it once on all the predictions."
        seconds, saved, at_most = lost, lost * found.share, True
    elif seconds >= total * thresholds.EVALUATION_SHARE and rank.evaluations > 1:
        fewer = min(math.ceil(seconds / (total - whole or 1) / _MODEST_SHARE), rank.evaluations)
        callees = [function.code.callee for function in sampled]
        named = (s for prefix, s in _SETTINGS.items() if any(c.startswith(prefix) for c in callees))
        setting = "".join(f" ({setting})" for setting in list(named)[:1])
        advice = (
            "Early stopping and the choice of the best checkpoint will see less. "
            f"Evaluate {fewer} times less often{setting}, or on fewer samples, in larger batches."
        )
        found, saved, at_most = blame(sampled), seconds * (1 - 1 / fewer), False
    else:
        return
    yield Finding(
        "evaluation",
        severity_of(seconds / total),
        "Evaluation takes the time",
        evidence,
        advice,
        seconds=seconds,
        speedup=speedup_from(rank, saved),
        culprit=found.culprit,
        breakdown=found.breakdown,
        at_most=at_most,
    )


def _waits_for_data(rank: Rank) -> Iterator[Finding]:
    loader = max(rank.loaders, key=_wait, default=Loader(""))
    wait, total = _wait(loader), steady_total(rank)
    if wait < max(total * thresholds.WARNING_SHARE, thresholds.NOTABLE_SECONDS):
        return
    found = blame_loader(rank, loader, names.EVALUATION)
    remedy = input_remedies.for_loader(_evaluating(rank, loader, wait), loader, wait, found)
    found = found if remedy.blames_code else Blame()
    yield Finding(
        "input_bound",
        severity_of(wait / total),
        "Evaluation waits for its data",
        f"Evaluation waits for the batches of {loader.name} for {duration(wait)}, "
        f"{wait / total:.0%} of the time. {remedy.evidence}".strip()
        + found.inside,
        remedy.advice,
        seconds=wait,
        speedup=speedup_from(rank, remedy.saved) if remedy.saved else None,
        culprit=found.culprit,
        breakdown=found.breakdown,
        action=remedy.action,
        at_most=not remedy.is_modelled,
    )


def _wait(loader: Loader) -> float:
    if loader.workers and loader.passes < 2:  # they have to start once
        return loader.evaluation_wait - loader.starting_wait.get(names.EVALUATION, 0.0)
    return loader.evaluation_wait - restart_seconds(loader, names.EVALUATION)


def _evaluating(rank: Rank, loader: Loader, wait: float) -> Rank:
    """Its evaluation as a loop of its own, since workers can only overlap that."""
    seconds = max(rank.phases.get(names.EVALUATION, 0.0), wait * 1.001)
    part, cpu = seconds / rank.seconds, rank.cpu
    used = {
        name: getattr(cpu, name) * part for name in ("process", "wait", "host_busy", "host_idle")
    }
    phases = {names.DATA: wait, names.FORWARD: seconds - wait}
    batches = loader.work.batches * loader.evaluation_wait / (loader.evaluation_wait + loader.wait)
    return Rank(
        steps=max(round(rank.steps * part), 1),
        limits=rank.limits,
        samples=round(batches * loader.settings.get("batch_size", 1)),
        phases=phases,
        cpu=replace(cpu, **used),
    )
