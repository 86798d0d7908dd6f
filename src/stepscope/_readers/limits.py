"""Works out which ranks share cores, from each one's affinity mask and quotas."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stepscope import _names as names
from stepscope._readers.totals import Totals
from stepscope._run import Limits, Pool, Rank


def build_limits(totals: Totals) -> Limits:
    told = {labels.get(names.ITEM): text for labels, text in totals.of(names.LIMIT_INFO)}
    mask = re.fullmatch("[0-9a-f]+", told.get("affinity", ""))
    quotas = re.findall(r"(\d+)=(\d+(?:\.\d+)?)", told.get("quotas", ""))
    return Limits(
        affinity=int(mask[0], 16) if mask else 0,
        quotas={group: float(cores) for group, cores in quotas},
        memory_group=told.get("memory", ""),
    )


def with_pools(ranks: Iterable[Rank]) -> Iterator[Rank]:
    ranks, on_host = list(ranks), defaultdict(list)
    for rank in ranks:
        if rank.steps:
            on_host[rank.host].append(rank)
    for rank in ranks:
        others = [other.limits for other in on_host[rank.host] if other is not rank]
        yield _with_pool(rank, _tightest(rank.limits, others)) if rank.limits.affinity else rank


def _tightest(own: Limits, others: Sequence[Limits]) -> Pool:
    """Ranks that do not tell are taken to be placed like those that do, or else to share all."""
    known = [other for other in others if other.affinity]

    def pool(cores: float, sharing: float) -> Pool:
        return Pool(cores, 1 + len(others) * (sharing / len(known) if known else 1))

    pools = [pool(own.affinity.bit_count(), sum(other.part_on(own) for other in known))]
    for group, cores in own.quotas.items():
        pools.append(pool(cores, sum(group in other.quotas for other in known)))
    return min(pools, key=lambda found: found.each)


def _with_pool(rank: Rank, pool: Pool) -> Rank:
    loops = tuple(_with_pool(loop, pool) for loop in rank.loops)
    return replace(rank, limits=replace(rank.limits, pool=pool), loops=loops)
