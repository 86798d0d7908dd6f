"""Fetches a run's series, in replies whose size does not grow with the length of the run.

Totals are cumulative, so a series' last value is all that most metrics need. `increase` is no
use: it extrapolates, and misses whatever came before the first sample.
"""

import itertools
from collections.abc import Iterator

from stepscope import _names as names
from stepscope._readers.history import MAX_WINDOWS
from stepscope._readers.prometheus._client import Client, Series
from stepscope._readers.prometheus._search import DAY, Found
from stepscope._readers.prometheus._spelling import NAME, exactly, matcher, named, over, plain

_RANKS_PER_QUERY = 32  # for a run of up to a day; fewer for a longer one
_FINEST_STEP = 100
_MARGIN = 1000
_STEPS = named(names.STEPS)
_WITH_HISTORY = named(names.STEPS, names.PHASE_TIME, names.PROCESS_MEMORY, names.DEVICE_UTILIZATION)
_NOT_OF_A_PROCESS = (NAME, names.LOOP, plain(names.LOOP))
_TEXTS = matcher(names.TEXT, "!=", "")  # each text is a series, and only times tell the latest


def fetch(client: Client, run: Found) -> Iterator[list[Series]]:
    """Groups of whole processes, in which no counter starts over."""
    start, end = run.start - _MARGIN, run.end
    states = client.at(f"last_over_time({over(end - start, named(names.STATE), run.matcher)})", end)
    labelled = {series.labels.get(run.rank_label, "") for series in states}
    ranks = sorted(filter(str.isdecimal, labelled), key=int)
    size = max(_RANKS_PER_QUERY // ((end - start) // DAY + 1), 1)
    for first in range(0, len(ranks), size):
        these = matcher(run.rank_label, "=~", "|".join(ranks[first : first + size]))
        yield from _fetch_ranks(client, f"{run.matcher},{these}", start, end)


def _fetch_ranks(client: Client, ranks: str, start: int, end: int) -> Iterator[list[Series]]:
    """A process that took over another's labels shows as a drop in the count of steps."""
    resets = client.at(f"resets({over(end - start, _STEPS, ranks)}) > 0", end)
    reused = [{k: v for k, v in s.labels.items() if k not in _NOT_OF_A_PROCESS} for s in resets]
    yield [
        series
        for series in _fetch_span(client, ranks, start, end)
        if not any(process.items() <= series.labels.items() for process in reused)
    ]
    for process in dict.fromkeys(map(exactly, reused)):
        edges = [start, *sorted(set(_deaths(client, process, start, end))), end]
        for since, until in itertools.pairwise(edges):
            yield _fetch_span(client, process, since, until)


def _deaths(client: Client, process: str, start: int, end: int) -> Iterator[int]:
    """All its counters start over then, even those that are soon back at their old value."""
    latest: dict[str, tuple[int, float]] = {}  # of each loop's steps
    for since in range(start, end, DAY):
        for labels, samples in client.at(over(DAY, _STEPS, process), since + DAY):
            joined = [latest.get(loop := exactly(labels), samples[0]), *samples]
            latest[loop] = samples[-1]
            for (time, before), (later, after) in itertools.pairwise(joined):
                if after < before and later <= end:
                    yield time + 1


def _fetch_span(client: Client, which: str, start: int, end: int) -> list[Series]:
    """Each series' last value; some with their history, and texts with a closer look at the end."""
    totals = client.at(f"last_over_time({over(end - start, which)})", end)
    found = {frozenset(series.labels.items()): series for series in totals}
    last_slice = end - (end - start) // MAX_WINDOWS - 1
    for metrics, since in ((_WITH_HISTORY, start), (_TEXTS, start), (_TEXTS, last_slice)):
        for labels, samples in _history(client, f"{metrics},{which}", since, end):
            known = found.get(key := frozenset(labels.items()))
            earlier = [sample for sample in known.samples if sample[0] <= since] if known else []
            found[key] = Series(labels, earlier + samples)
    return list(found.values())


def _history(client: Client, which: str, start: int, end: int) -> list[Series]:
    slices = min(max((end - start) // _FINEST_STEP, 1), MAX_WINDOWS)
    step = (end - start) // slices
    query = f"last_over_time({over(step, which)})"
    return client.every(step, query, end - (slices - 1) * step, end)
