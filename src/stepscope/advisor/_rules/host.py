"""Time that the training process loses on its own: user code, checkpoints, compiling, cores."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import FunctionTime, Rank, Run
from stepscope._wording import count, duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import blame, is_collective
from stepscope.advisor._rules.finding import Finding, severity_of, speedup_of
from stepscope.advisor._rules.modes import is_eager_work, too_many_threads
from stepscope.advisor._rules.samples import outside_inner_loop
from stepscope.advisor._rules.steady import loss_in, speedup_from, steady_seconds, steady_total

_FEWER_CHECKPOINTS = 10


def host_overhead(run: Run) -> Iterator[Finding]:
    rank = run.typical
    forward, backward, compute = (
        steady_seconds(rank, phase) for phase in (names.FORWARD, names.BACKWARD, names.COMPUTE)
    )
    other = steady_seconds(rank, names.OTHER)
    if not other or not (backward or compute or rank.is_inference):
        return  # the model itself is somewhere in `other`
    sampled = [function for function in rank.functions if function.phase == names.OTHER]
    sampled = [f for f in sampled if f.work != names.COLLECTOR and f.seconds > 0]
    sampled_to_step = other / rank.steps / (sum(f.seconds for f in sampled) or 1.0)
    suspects = [f for f in sampled if not (_is_excused(f) or _is_routine(f, sampled_to_step))]
    suspects = outside_inner_loop(rank, suspects)
    part = sum(f.seconds for f in suspects) / sum(f.seconds for f in sampled) if sampled else 1.0
    if "update_outside_jit" in rank.model.modes and sampled:  # which has a finding of its own
        suspects = [function for function in suspects if not is_eager_work(function.work)]
        part = sum(f.seconds for f in suspects) / sum(f.seconds for f in sampled)
    if not (forward or compute):  # a model made of plain functions costs about as much each way
        part = min(part, max(1 - backward / other, 0.0))
    loss = loss_in(rank, names.OTHER, part=part)
    if not (severity := loss.severity(rank.steps)):
        return
    found = blame(suspects)
    if sampled and not found.breakdown and loss.per_step < thresholds.TRAINER_SECONDS_PER_STEP:
        severity = "info"  # the samples cannot tell it from a trainer's bookkeeping
    what = found.short_name or "that code"
    yield Finding(
        "host_overhead",
        severity,
        "Your own code between the phases takes the time",
        f"Code outside data loading, the model and the optimizer takes {loss}.{loss.course()}",
        f"Run {what} less often, make it cheaper or move it off the training thread. If it is part "
        'of the model or makes batches, say so with stepscope.phase("forward") or ("data").',
        seconds=loss.seconds,
        speedup=loss.speedup(rank, loss.seconds * found.share) if found.culprit else None,
        culprit=found.culprit,
        breakdown=found.breakdown,
    )


def _is_excused(function: FunctionTime) -> bool:
    code = function.code
    called_directly = any(
        n.partition(" ")[0].endswith(".forward") for n in (code.name, code.caller)
    )
    stops_workers = code.callee.startswith("torch.utils.data.dataloader.")  # see `worker_startup`
    is_models = called_directly or code.callee.startswith(thresholds.MODEL_MODULES)
    return is_models or stops_workers or is_collective(function)


def _is_routine(function: FunctionTime, sampled_to_step: float) -> bool:
    """Whether it is a trainer's own bookkeeping, at no more than its usual cost."""
    cheap = function.seconds * sampled_to_step < thresholds.TRAINER_SECONDS_PER_STEP
    return cheap and function.code.callee.startswith(thresholds.TRAINER_MODULES)


def checkpoint(run: Run) -> Iterator[Finding]:
    rank = run.typical
    loss = loss_in(rank, names.CHECKPOINT)
    if loss.share < thresholds.WARNING_SHARE or rank.checkpoints < 2:
        return
    seconds = rank.phases[names.CHECKPOINT]
    fewer = min(_FEWER_CHECKPOINTS, rank.checkpoints)
    yield Finding(
        "checkpoint",
        severity_of(loss.share),
        "Saving checkpoints takes the time",
        f"{count(rank.checkpoints, 'checkpoint')}, one in "
        f"{count(max(round(rank.steps / rank.checkpoints), 1), 'step')}, took "
        f"{duration(seconds / rank.checkpoints)} each, {loss.share:.0%} of the time.",
        f"Save {fewer} times less often, or write checkpoints in the background.",
        seconds=seconds,
        speedup=speedup_from(rank, seconds * (1 - 1 / fewer), names.CHECKPOINT),
        culprit=blame(f for f in rank.functions if f.phase == names.CHECKPOINT).culprit,
        at_most=False,
    )


def recompilation(run: Run) -> Iterator[Finding]:
    rank = run.typical
    repeated = [r for r in rank.recompilations if r.count >= thresholds.MIN_RECOMPILATIONS]
    if not repeated:
        return
    worst = max(repeated, key=lambda recompiled: recompiled.seconds)
    # Functions that are compiled inside one another report the same time.
    seconds = min(sum(r.seconds for r in repeated), rank.phases.get(names.COMPILE, 0.0))
    share = seconds / (rank.seconds - rank.warmup.get(names.COMPILE, 0.0) or 1)
    shapes = any(word in worst.reason for word in ("size", "shape", "length"))
    yield Finding(
        "recompilation",
        severity_of(share) if share >= thresholds.WARNING_SHARE else "info",
        "The same function is compiled again and again",
        f"{worst.code.name} was compiled again {count(worst.count, 'time')}, which took "
        f"{duration(seconds)}{f', most recently because {worst.reason}' if worst.reason else ''}.",
        "Padding changes the results unless it is masked. Pad or bucket the inputs to a fixed "
        "shape, or compile for dynamic shapes."
        if shapes
        else "Compile once, outside the loop; keep shapes fixed; pass changing values as tensors.",
        seconds=seconds,
        speedup=speedup_of(
            steady_total(rank) - steady_seconds(rank, names.COMPILE) + seconds, seconds
        ),
        culprit=str(worst.code),
    )


def strangers_share(run: Run) -> float:
    """How much of the typical rank's host's busy time went to programs other than the job."""
    on_host = [rank for rank in run.ranks if rank.host == run.typical.host]
    job = sum(_cpu_seconds(rank) * rank.limits.part_on(run.typical.limits) for rank in on_host)
    # Ranks that export no CPU time are taken to use as much as the others.
    job *= len(on_host) / (sum(rank.number not in run.brief_ranks for rank in on_host) or 1)
    busy = run.typical.cpu.host_busy
    return max(1 - job / busy, 0.0) if busy and not _is_held_by_quota(run.typical) else 0.0


def _cpu_seconds(rank: Rank) -> float:
    workers = [loader for loader in rank.loaders if loader.workers]
    return rank.cpu.process + sum(each.work.on_core + each.starting.on_core for each in workers)


def _is_held_by_quota(rank: Rank) -> bool:
    """More cores stood idle than it may use, so other programs took none from it."""
    idle = rank.limits.affinity.bit_count() * (1 - rank.cpu.busy_share)
    return bool(rank.limits.quotas) and idle > rank.cpu.cores


def cpu_saturated(run: Run) -> Iterator[Finding]:
    rank = run.typical
    cpu = rank.cpu
    if not cpu.host_busy or any(too_many_threads(run)):
        return
    share = min(cpu.wait / rank.seconds, 1.0)
    strangers = strangers_share(run)
    crowded_out = strangers >= thresholds.CPU_WAIT_SHARE
    if share < (thresholds.CPU_WAIT_SHARE if crowded_out else thresholds.OWN_CPU_WAIT_SHARE):
        return
    yield Finding(
        "cpu_saturated",
        severity_of(share),
        "The job waits for a free core",
        f"The training thread was ready to run but had no core for {share:.0%} of the time. Its "
        + (
            f"cgroup's quota is {cpu.cores:g} of the host's cores."
            if _is_held_by_quota(rank)
            else f"{cpu.cores:g} cores were {cpu.busy_share:.0%} busy, {strangers:.0%} of that "
            "with other programs."
        ),
        "Stop the other programs on this host, or give the job cores of its own."
        if crowded_out
        else "Use fewer threads (OMP_NUM_THREADS), loader workers or ranks per host, "
        "or more cores.",
        seconds=share * rank.seconds,
        # The job's own work would still have to be done.
        speedup=speedup_of(1.0, share) if crowded_out else None,
    )
