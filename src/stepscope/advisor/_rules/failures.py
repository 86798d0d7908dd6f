"""Hangs, and running out of device memory."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import OUT_OF_MEMORY, Rank, Run, Stall
from stepscope._wording import count, duration, size
from stepscope.advisor._rules.finding import Finding

_LOOK_THERE = (
    "Look there for a lock, a read or a request with no time-out. The job's log and the `stall` "
    "span have the whole stacks."
)
_INHERITED_LOCK = (
    " This is a deadlock, not a slow read: a forked loader worker waits for a lock, and has no "
    "other thread that could release it. It was probably forked while a thread held that lock."
)
_AVOID_FORK = (
    'Start the workers with multiprocessing_context="spawn" or "forkserver", or take the lock '
    "around each fork with os.register_at_fork."
)


def stall(run: Run) -> Iterator[Finding]:
    stalls = [(rank, stall) for rank in run.ranks for stall in rank.stalls]
    if not stalls:
        return
    # The rank to blame is the one that is not waiting for another.
    rank, worst = max(stalls, key=lambda pair: (not pair[1].waiting, pair[1].seconds))
    waiting = {other.number for other, seen in stalls if seen.waiting}
    silent = [other for other in run.ranks if not other.stalls]
    if worst.waiting and silent:
        yield _absent(min(silent, key=lambda other: other.steps), worst, len(waiting))
        return
    several = len(run.ranks) > 1
    who = f"Rank {rank.number} on {rank.host}" if several else "The loop"
    evidence = f"{who} made no progress for {duration(worst.seconds)}, in {worst.phase}. "
    evidence += _outcome(run, rank)
    if worst.waiting:
        evidence += " Every rank was waiting in a collective."
        advice = "Check the network, and that all ranks call the same collectives in order."
    else:
        evidence += f" {count(len(waiting), 'rank')} waited for it." if waiting else ""
        evidence += _INHERITED_LOCK * worst.on_inherited_lock
        advice = _AVOID_FORK if worst.on_inherited_lock else _LOOK_THERE
    yield Finding(
        "stall",
        "critical",
        "Training hangs" if _is_stuck(run, rank) else "Training hung for a while",
        evidence,
        advice,
        seconds=worst.seconds,
        rank=rank.number if several and not worst.waiting else None,
        culprit=str(worst.code) or None,
    )


def _absent(rank: Rank, stall: Stall, waiting: int) -> Finding:
    return Finding(
        "stall",
        "critical",
        f"The other ranks wait for rank {rank.number}",
        f"{count(waiting, 'rank')} waited in a collective for {duration(stall.seconds)}. Rank "
        f"{rank.number} on {rank.host} reported no hang; its last state is "
        f"{rank.state or 'unknown'}, after {count(rank.steps, 'step')}.",
        f"Check whether rank {rank.number} was busy on its own, ran out of batches early or died.",
        seconds=stall.seconds,
        rank=rank.number,
    )


def _is_stuck(run: Run, rank: Rank) -> bool:
    """An earlier attempt's stall is still the latest, if the present one has had none."""
    return bool(rank.stalled_for) and all(attempt.is_stuck for attempt in run.attempts[-1:])


def _outcome(run: Run, rank: Rank) -> str:
    if not _is_stuck(run, rank):
        if stuck := [number for number, a in enumerate(run.attempts[:-1], 1) if a.is_stuck]:
            return f"Attempt {stuck[-1]} ended stuck, and the job was started again."
        return "The stall is over."
    when = f"after {count(rank.steps, 'step')}"
    return (
        f"It is still stuck, {when}." if rank.state == names.RUNNING else f"It ended stuck, {when}."
    )


def out_of_memory(run: Run) -> Iterator[Finding]:
    for rank in run.ranks:
        fatal = rank.state == OUT_OF_MEMORY
        if step := rank.device.out_of_memory_step or (fatal and rank.steps + 1):
            limit = f" of {size(rank.device.memory_limit)}" if rank.device.memory_limit else ""
            yield Finding(
                "out_of_memory",
                "critical" if fatal else "warning",
                "The GPU ran out of memory",
                f"The device's memory{limit} ran out in step {step:,}.",
                "Use smaller batches with gradient accumulation, mixed precision or activation "
                "checkpointing.",
                rank=rank.number if len(run.ranks) > 1 else None,
            )
            return
