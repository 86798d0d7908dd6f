"""Tells which of a job's ranks a run has no data from."""

import itertools
from collections.abc import Iterator, Sequence

from stepscope import _names as names
from stepscope._readers.attempts import Groups, Process
from stepscope._run import Run

_MAX_RANGES = 8
_FIRST_STEPS = 9  # too few for a verdict or a comparison


def missing_ranks(
    run: Run, processes: Sequence[Process], attempts: Groups, world_size: int
) -> Iterator[str]:
    """Older recordings have no world size, but ranks count from 0, and wait only for others."""
    # What a process counts before it learns its rank is under another's.
    heard = {process.rank for process in processes}
    heard |= {rank.number for rank in run.ranks if rank.steps or not processes}
    waits = any(any(rank.communication.values()) for rank in run.ranks)
    is_pytorch = bool(run.typical.model.threads)  # whose waits for other ranks are timed
    is_alone = world_size == 1 or (not world_size and is_pytorch and not waits)
    if not heard or _is_starting(run) or (len(heard) == 1 and is_alone):
        return
    if absent := _absent(heard, max(world_size, max(heard) + 1)):
        yield f"There is no data from {absent}{_of(world_size)}."
    elif len(heard) == 1 and waits:
        yield "Rank 0 waits for other ranks, but there is no data from rank 1 or any later one."
    elif len(attempts) > 1:
        never_train = heard - {process.rank for process in processes if process.trains}
        yield from _missing_from_attempts(attempts, never_train)


def _is_starting(run: Run) -> bool:
    """Ranks begin to write one by one."""
    return run.state == names.RUNNING and all(rank.steps <= _FIRST_STEPS for rank in run.ranks)


def _missing_from_attempts(attempts: Groups, never_train: set[int]) -> Iterator[str]:
    for number, attempt in enumerate(attempts, 1):
        size = round(max(process.gauge(names.WORLD_SIZE) or 0 for process in attempt))
        absent = _absent(never_train | {process.rank for process in attempt}, size)
        if absent and size > 1 and any(process.steps for process in attempt):
            yield f"In attempt {number}, there is no data from {absent}{_of(size)}."


def _absent(present: set[int], size: int) -> str:
    """Such as `ranks 1, 4-7`; empty if there is none."""
    edges = [-1, *sorted(rank for rank in present if 0 <= rank < size), size]
    ranges = [(low + 1, high - 1) for low, high in itertools.pairwise(edges) if high > low + 1]
    if not ranges:
        return ""
    words = [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
    listed = ", ".join(words[:_MAX_RANGES]) + " and more" * (len(words) > _MAX_RANGES)
    return f"rank {listed}" if listed.isdecimal() else f"ranks {listed}"


def _of(world_size: int) -> str:
    return f" (the job has {world_size:,} ranks)" if world_size > 1 else ""
