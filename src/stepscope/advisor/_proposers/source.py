"""The one place where a proposer's folder becomes a `Profile`."""

import itertools
from collections.abc import Collection
from pathlib import Path

from stepscope import _names as names
from stepscope._errors import InputError
from stepscope._profile import Cluster, Operator, Part, Profile, Queue, RankTimes, StepIntervals
from stepscope._readers.files import is_run_folder
from stepscope._readers.mindspore import ProfileFolder, log_warning
from stepscope._run import Histogram, Rank, Run

_MAX_LISTED_STEPS = 10_000


def load_profile(folder: Path, device_id: str, parts: Collection[Part]) -> Profile:
    if not is_run_folder(folder):
        return ProfileFolder(folder).read(device_id, parts)
    from stepscope._readers.store import read_run

    try:
        run = read_run(folder)
    except (InputError, OSError) as error:
        log_warning(str(error))
        return Profile()
    for gap in run.gaps:
        log_warning(gap)
    return profile_of(run, device_id)


def profile_of(run: Run, device_id: str) -> Profile:
    """A stepscope run in the proposers' terms, with the rank as the device."""
    run = next((loop for loop in reversed(run.loops) if loop.typical.steps), run)
    rank = next((rank for rank in run.ranks if str(rank.number) == device_id), None)
    if rank is None or not rank.steps:
        return Profile(cluster=_cluster(run))
    queues, cpu = _queues(rank), rank.cpu
    host = queues[0] if queues else None
    return Profile(
        intervals=_intervals(rank),
        host_queue=Queue(*map(round, (host.total, host.counts[0], host.counts[-1])))
        if host
        else None,
        cpu_idle_percent=(100 * cpu.host_idle / (cpu.host_busy + cpu.host_idle),)
        if cpu.host_busy
        else (),
        operators=_operators(queues),
        cluster=_cluster(run),
    )


def _intervals(rank: Rank) -> StepIntervals:
    each = (
        1000 * window.phases.get(names.DATA, 0.0) / window.steps
        for window in rank.windows
        for _ in range(round(window.steps))
    )
    waited = rank.phases.get(names.DATA, 0.0)
    steady = rank.steps - rank.warmup_steps
    mean = (waited - rank.warmup.get(names.DATA, 0.0)) / steady if steady else waited / rank.steps
    return StepIntervals(tuple(itertools.islice(each, _MAX_LISTED_STEPS)), 1000 * mean)


def _queues(rank: Rank) -> list[Histogram]:
    """From the loop back towards the source."""
    loaders = sorted(rank.loaders, key=lambda loader: -loader.wait)[:1]
    queues = [*(loader.queue for loader in loaders), *(s.queue for s in reversed(rank.stages))]
    return [queue for queue in queues if queue.total]


def _operators(queues: list[Histogram]) -> tuple[Operator, ...]:
    """The loop is the root, and whatever fills a queue is one operator."""
    if not queues:
        return ()
    inner = [Operator(n, "MapOp", q.mean, n - 1, (n + 1,)) for n, q in enumerate(queues[:-1], 1)]
    source = Operator(len(queues), "GeneratorOp", queues[-1].mean, len(queues) - 1)
    return Operator(0, "BatchOp", children=(1,)), *inner, source


def _cluster(run: Run) -> Cluster:
    complete = all(rank.steps and rank.number == n for n, rank in enumerate(run.ranks))
    if len(run.ranks) < 2 or not complete:
        return Cluster()
    return Cluster(
        intervals_ms=tuple(_intervals(rank).mean_ms or 0.0 for rank in run.ranks),
        times=tuple(
            RankTimes(1000 * rank.own_seconds_per_step, 1000 * rank.wait_per_step)
            for rank in run.ranks
        ),
    )
