"""What is paid once: the user's own code before the first step, and compiling a loop."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import FunctionTime, Rank, Run
from stepscope._wording import duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import blame
from stepscope.advisor._rules.finding import Finding, Severity, speedup_of
from stepscope.advisor._rules.samples import adding_up_to, seconds_of
from stepscope.advisor._rules.steady import steady_seconds


def slow_start(run: Run) -> Iterator[Finding]:
    rank = run.typical
    sampled = [f for f in rank.outside_functions if f.phase == names.STARTUP and _is_avoidable(f)]
    startup = rank.outside.get(names.STARTUP, 0.0)
    first_batch = _first_batch(rank)
    seconds, found = min(seconds_of(sampled), startup), blame(sampled)
    when, advice = f"The first step began after {duration(startup)}", ""
    if seconds_of(first_batch) > seconds:
        seconds, found = seconds_of(first_batch), blame(first_batch)
        when = f"The first batch took {duration(rank.warmup[names.DATA])}"
        advice = (
            " A job that resumes may be reading the batches that it skips (the Trainer's "
            "ignore_data_skip stops that, and changes the samples); or a shuffle buffer fills."
        )
    training = rank.seconds - seconds_of(first_batch)
    least = max(thresholds.SLOW_START_SECONDS, training * thresholds.SLOW_START_FACTOR)
    if run.is_one_loop or not found.culprit or seconds < least:
        return
    yield Finding(
        "slow_start",
        _severity(rank),
        "The start is slow",
        f"{when}, and training took "
        f"{duration(training)}. {duration(seconds)} of the start went neither to imports "
        "nor to building the model.",
        "Make the culprit cheaper, or store its result for the next run. It is paid once a run."
        + advice,
        seconds=seconds,
        speedup=speedup_of(rank.wall_seconds, seconds * found.share),
        culprit=found.culprit,
        breakdown=found.breakdown,
    )


def unrolled_loop(run: Run) -> Iterator[Finding]:
    rank = run.typical
    seconds = rank.phases.get(names.COMPILE, 0.0) - sum(r.seconds for r in rank.recompilations)
    least = max(thresholds.SLOW_START_SECONDS, rank.seconds * thresholds.UNROLLED_SHARE)
    if rank.model.unrolled_gradients >= thresholds.UNROLLED_GRADIENTS:
        repeated = f"takes {rank.model.unrolled_gradients:,} gradients"
    elif rank.model.unrolled >= thresholds.UNROLLED_PRODUCTS:
        repeated = f"multiplies by one weight in {rank.model.unrolled:,} places"
    else:
        return
    if seconds >= least:
        yield Finding(
            "unrolled_loop",
            _severity(rank),
            "Compiling an unrolled loop takes the time",
            f"Compiling took {duration(seconds)}, {seconds / rank.seconds:.0%} of the time. The "
            f"program {repeated}, so it holds a copy of each turn of a Python loop.",
            "Write that loop with jax.lax.scan or fori_loop, or over tf.range. It is then compiled "
            "once.",
            seconds=seconds,
            speedup=speedup_of(rank.seconds, seconds),
            culprit=rank.model.unrolled_in or None,
        )


def _first_batch(rank: Rank) -> list[FunctionTime]:
    """Not the wait for workers, which have to start."""
    sampled = [f for f in rank.outside_functions if f.phase == names.FIRST_STEP]
    waited = rank.warmup.get(names.DATA, 0.0)
    waited -= steady_seconds(rank, names.DATA) * rank.warmup_steps / max(rank.steps, 1)
    if any(loader.workers for loader in rank.loaders) or waited < seconds_of(sampled) / 2:
        return []
    return adding_up_to(waited, [function for function in sampled if function.code.file])


def _severity(rank: Rank) -> Severity:
    """Until the job has run its course, the share says nothing."""
    return "warning" if rank.state == names.FINISHED else "info"


def _is_avoidable(function: FunctionTime) -> bool:
    callee = function.code.callee
    builds = callee.startswith(thresholds.SET_UP_MODULES)
    return bool(function.code.file) and not (builds or "from_pretrained" in callee)
