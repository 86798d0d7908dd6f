"""Fetches a run's series, in replies whose size does not grow with the length of the run.

Totals are cumulative, so a series' last value is all that most metrics need. `increase` is no
use: it extrapolates, and misses whatever came before the first sample.
"""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._readers.history import MAX_WINDOWS
from stepscope._readers.prometheus._client import Series
from stepscope._readers.prometheus._queries import DAY, LAST, Queries
from stepscope._readers.prometheus._restarts import reused_labels
from stepscope._readers.prometheus._search import Found
from stepscope._readers.prometheus._spelling import exactly, matcher, named

_RANKS_PER_QUERY = 32  # for a run of up to a day; fewer for a longer one
_FINEST_STEP = 100
_MARGIN = 1000
_STATE = named(names.STATE)
_WITH_HISTORY = named(names.STEPS, names.PHASE_TIME, names.PROCESS_MEMORY, names.DEVICE_UTILIZATION)
_TEXTS = matcher(names.TEXT, "!=", "")  # each text is a series, and only times tell the latest


def fetch(queries: Queries, run: Found) -> Iterator[list[Series]]:
    """Groups of whole processes, in which no counter starts over."""
    start, end = run.start - _MARGIN, run.end
    states = queries.whole(LAST, f"{_STATE},{run.matcher}", start, end)
    labelled = {series.labels.get(run.rank_label, "") for series in states}
    ranks = sorted(filter(str.isdecimal, labelled), key=int)
    size = max(_RANKS_PER_QUERY // ((end - start) // DAY + 1), 1)
    for first in range(0, len(ranks), size):
        these = matcher(run.rank_label, "=~", "|".join(ranks[first : first + size]))
        yield from _fetch_ranks(queries, f"{run.matcher},{these}", start, end)


def _fetch_ranks(queries: Queries, ranks: str, start: int, end: int) -> Iterator[list[Series]]:
    states = queries.edges(f"{_STATE},{ranks}", start, end)
    reused = list(reused_labels(queries, ranks, (start, end), states))
    yield [
        series
        for series in _fetch_span(queries, ranks, start, end, states)
        if not any(labels.items() <= series.labels.items() for labels, _ in reused)
    ]
    for labels, lives in reused:
        process = exactly(labels)
        for life in lives:
            yield _fetch_span(queries, process, *life, queries.edges(f"{_STATE},{process}", *life))


def _fetch_span(
    queries: Queries, which: str, start: int, end: int, states: list[Series]
) -> list[Series]:
    """Each series' last value; some with their history, and texts with a closer look at the end."""
    totals = queries.whole(LAST, which, start, end)
    found = {_key(labels): Series(labels, samples[-1:]) for labels, samples in totals}
    for labels, samples in _history(queries, f"{_WITH_HISTORY},{which}", start, end):
        total = found[_key(labels)].samples if _key(labels) in found else []
        newer = [sample for sample in total if sample[1] != samples[-1][1]]
        found[_key(labels)] = Series(labels, samples + newer)
    for since in (start, end - (end - start) // MAX_WINDOWS - 1):
        for labels, samples in _history(queries, f"{_TEXTS},{which}", since, end):
            known = found.get(_key(labels))
            earlier = [sample for sample in known.samples if sample[0] <= since] if known else []
            found[_key(labels)] = Series(labels, earlier + samples)
    found.update((_key(state.labels), state) for state in states)
    return list(found.values())


def _history(queries: Queries, which: str, start: int, end: int) -> list[Series]:
    slices = min(max((end - start) // _FINEST_STEP, 1), MAX_WINDOWS)
    return queries.sliced(LAST, which, slices, max((end - start) // slices, 1), end)


def _key(labels: dict[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(labels.items())
