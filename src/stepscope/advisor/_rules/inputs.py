"""The loop waits for its data."""

import itertools
from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import Loader, Rank, Run
from stepscope.advisor._rules import input_remedies, stage_remedies, thresholds
from stepscope.advisor._rules.culprits import Blame, blame, loader_functions
from stepscope.advisor._rules.experience import collected_share, waits_for_experience
from stepscope.advisor._rules.finding import Finding, Remedy
from stepscope.advisor._rules.samples import seconds_of
from stepscope.advisor._rules.steady import loss_in
from stepscope.advisor._rules.workers import first_batches_seconds, restart_seconds


def input_bound(run: Run) -> Iterator[Finding]:
    yield from _waits_for_batches(run.typical)
    yield from waits_for_experience(run.typical)


def _waits_for_batches(rank: Rank) -> Iterator[Finding]:
    restarts = sum(restart_seconds(loader, names.DATA) for loader in rank.loaders)
    if restarts:  # the first start is among them too, if it came after the warm-up
        starts = sum(loader.starting_wait.get(names.DATA, 0.0) for loader in rank.loaders)
        batches = sum(first_batches_seconds(loader) for loader in rank.loaders)
        batches += sum(loader.wait * loader.sampler_share for loader in rank.loaders)
        restarts = max(restarts, starts - batches - rank.warmup.get(names.DATA, 0.0))
    loss = loss_in(rank, names.DATA, explained=restarts, part=1 - collected_share(rank))
    loader, found = blame_input(rank)
    # Any loader has this cost for a row, but rows in memory can be had without it.
    is_avoidable = (
        input_remedies.in_memory(loader) or loader.sampler_share >= thresholds.SAMPLER_SHARE
    )
    collation = (
        0.0 if is_avoidable else thresholds.LOADER_SECONDS_PER_SAMPLE * rank.samples / rank.steps
    )
    severity = loss.severity(rank.steps, min(collation, thresholds.MAX_EXCUSED_SECONDS_PER_STEP))
    if not severity:
        yield from _unseen_wait(rank)
        return
    if loss.is_over(rank.steps):
        remedy = Remedy("", "Nothing, if a cache was filling: the wait has gone.", None)
    elif _runs_stages(rank, loader):
        remedy = stage_remedies.for_stages(
            stage_remedies.stages_of(rank, loader), loss.seconds, found
        )
    elif _is_prefetched(rank, loader):
        remedy = input_remedies.for_prefetched_source(loss.seconds, found)
    else:
        remedy = input_remedies.for_loader(rank, loader, loss.seconds, found)
    found = found if remedy.blames_code else Blame()
    yield Finding(
        "input_bound",
        severity,
        f"{'The model' if rank.is_inference else 'Training'} waits for its data",
        f"The loop waits for batches for {loss}.{loss.course()} {remedy.evidence}".strip()
        + found.inside,
        remedy.advice,
        seconds=loss.seconds,
        speedup=loss.speedup(rank, remedy.saved),
        culprit=found.culprit,
        breakdown=found.breakdown,
        action=remedy.action,
        at_most=not remedy.is_modelled,
    )


def _is_prefetched(rank: Rank, loader: Loader) -> bool:
    if loader.name:
        return bool(loader.settings.get("prefetched"))
    sampled = [f for f in rank.functions if f.phase == names.DATA and not f.loader]
    return seconds_of(f for f in sampled if f.part == names.PREFETCHED) > seconds_of(sampled) / 2


def _unseen_wait(rank: Rank) -> Iterator[Finding]:
    """A fetch inside a graph cannot be timed, but a source that never rests sets the pace."""
    if not rank.samples and rank.phases.get(names.COMPUTE):
        yield from itertools.islice(itertools.chain(_busy_source(rank), _busy_stage(rank)), 1)


def _busy_source(rank: Rank) -> Iterator[Finding]:
    """Keras makes the batches of a `PyDataset` or a generator ahead, so in any phase."""
    in_steps = sum(rank.phases.get(phase, 0.0) for phase in (names.COMPUTE, names.OTHER))
    for loader in rank.loaders:
        busy = loader.work.seconds / max(loader.workers, 1) / in_steps
        if loader.wait and busy >= thresholds.STAGE_BUSY_SHARE:
            more = ", or give the PyDataset more workers" if loader.maker else ""
            yield _probable_wait(
                f"{loader.name} makes batches for {min(busy, 1):.0%} of the steps' time",
                f"Make its batches cheaper{more}.",
                blame_loader(rank, loader, names.DATA),
            )


def _busy_stage(rank: Rank) -> Iterator[Finding]:
    if any(stage.name.startswith(names.TF_DATA) for stage in rank.stages):
        stage = stage_remedies.slowest_stage(rank)
        busy = stage.seconds / stage.parallelism / rank.phases[names.COMPUTE]
        if busy >= thresholds.STAGE_BUSY_SHARE:
            share = f"{min(busy, 1):.0%} of the time that the graph runs"
            yield _probable_wait(
                f"the stage {stage.name} works for {share}",
                "Make that stage cheaper, or give it more parallel calls.",
                _blame_stage(rank),
            )


def _probable_wait(sign: str, advice: str, found: Blame) -> Finding:
    return Finding(
        "input_bound",
        "warning",
        "Training probably waits for its data",
        f"Batches are fetched inside the graph, where the wait cannot be timed, but {sign}.",
        advice,
        culprit=found.culprit,
        breakdown=found.breakdown,
    )


def awaited_loader(rank: Rank) -> Loader:
    unnamed = rank.phases.get(names.DATA, 0.0) - sum(loader.wait for loader in rank.loaders)
    return max([*rank.loaders, Loader("", wait=unnamed)], key=lambda loader: loader.wait)


def blame_input(rank: Rank) -> tuple[Loader, Blame]:
    """The loader that the loop waits for most, and what is slow in it."""
    loader = awaited_loader(rank)
    return loader, blame_loader(rank, loader, names.DATA)


def blame_loader(rank: Rank, loader: Loader, phase: str) -> Blame:
    if loader.sampler_share >= thresholds.SAMPLER_SHARE:
        return blame(
            f for f in rank.functions if f.loader == loader.name and f.part == names.SAMPLER
        )
    if _runs_stages(rank, loader):
        return _blame_stage(stage_remedies.stages_of(rank, loader))
    sampled = [
        f for f in loader_functions(rank.functions, loader.name) if f.process or f.phase == phase
    ]
    if phase == names.EVALUATION:  # the line that only calls a trainer's `evaluate` makes no batch
        sampled = [f for f in sampled if not f.code.callee.startswith(thresholds.EVALUATORS)]
    if loader.workers:
        sampled = [function for function in sampled if function.process]
    after_start = blame(function for function in sampled if function.part != names.STARTING)
    return after_start if after_start.breakdown else blame(sampled)


def _runs_stages(rank: Rank, loader: Loader) -> bool:
    """Whether a pipeline's stages take enough time to account for the wait."""
    stages = stage_remedies.stages_of(rank, loader).stages
    waited = loader.wait or loader.evaluation_wait
    return not loader.settings and sum(stage.seconds for stage in stages) > waited / 2


def _blame_stage(rank: Rank) -> Blame:
    held_up = [
        (
            f"{s.code}, stage {s.name}" if s.code.name else f"stage {s.name}",
            s.seconds / s.parallelism,
        )
        for s in rank.stages
    ]
    total = sum(seconds for _, seconds in held_up)
    rows = sorted(((name, seconds / total) for name, seconds in held_up), key=lambda row: -row[1])
    return Blame(*rows[0], tuple(row for row in rows[:5] if row[1] >= 0.01))
