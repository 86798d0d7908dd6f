"""How many workers a machine has room for, and how much of a wait they save.

With workers, a loop takes the longest of: its own work, the loader's work divided among the
workers, and all the CPU time divided among the cores.
"""

import math

from stepscope._run import Rank
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.steady import steady_total

_FULL = 0.9


def best_workers(
    rank: Rank, wait: float, work: float, on_core: float, in_process: bool, limit: int
) -> tuple[int, float]:
    """How many workers to have, and the time that they save."""
    total = steady_total(rank)
    rest = total - wait + receiving(rank, wait)
    cpu = work * on_core
    cores = _cores_for_job(rank, 0.0 if in_process else cpu)
    most = thresholds.MAX_WORKERS if on_core < thresholds.WAITING_BELOW else round(cores)
    workers = max(min(math.ceil(work / rest * thresholds.HEADROOM), most, limit), 1)
    # OpenMP's threads spin while the loop waits, and that CPU time goes when the wait does.
    at_work = total - wait + (cpu if in_process else 0.0)
    own_cpu = min(rank.cpu.process * total / rank.seconds, at_work * rank.cpu.cores)
    all_cpu = own_cpu + (0.0 if in_process else cpu)
    return workers, max(total - max(rest, work / workers, all_cpu / cores), 0.0)


def receiving(rank: Rank, wait: float) -> float:
    """The part of a wait that remains however fast the workers are."""
    return min(rank.steps * thresholds.WORKER_SECONDS_PER_BATCH, wait / 2)


def _cores_for_job(rank: Rank, workers_cpu: float) -> float:
    """Those that other processes leave, up to the rank's part of what it shares with others."""
    cpu, limits = rank.cpu, rank.limits
    others = max(cpu.host_busy - cpu.process - workers_cpu, 0.0)
    # The host's times are those of the whole mask, of which a quota may allow far less.
    allowed = limits.affinity.bit_count() or cpu.cores
    left = allowed * (1 - others / (cpu.host_busy + cpu.host_idle or 1))
    return max(min(left, limits.pool.each if limits.pool else cpu.cores), 1.0)


def free_cores(
    rank: Rank, wait: float, own_data_cpu: float, workers_cpu: float = 0.0
) -> int | None:
    """The cores that are idle while the model trains, or None if that cannot be told."""
    cores, model_cpu = _cores_for_job(rank, workers_cpu), max(rank.cpu.process - own_data_cpu, 0.0)
    training = model_cpu / max(rank.seconds - wait, 1e-9)
    # More than the cores could give means that threads also ran in the wait, as OpenMP's do.
    if training > rank.cpu.cores + 0.5 and cores - rank.cpu.process / rank.seconds >= 1:
        return None
    if rank.cpu.wait >= rank.seconds * thresholds.CPU_WAIT_SHARE or rank.cpu.busy_share > _FULL:
        return 0
    return max(math.floor(cores - training + 0.5), 0)
