"""Finds runs, and when one began and ended, by the state that each process exports."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from stepscope import _names as names
from stepscope._errors import InputError
from stepscope._readers.history import MAX_WINDOWS
from stepscope._readers.prometheus._client import RefusedQueryError, Series
from stepscope._readers.prometheus._queries import DAY, FEW_MINUTES, RAW, Queries
from stepscope._readers.prometheus._spelling import matcher, named, plain

T = TypeVar("T")

MAX_DAYS = 390
LONGEST_PAUSE_DAYS = 30  # after which a name is another job's
_PAGE_DAYS = 30
_COUNT = "count_over_time({})"
_STATE = named(names.STATE)


class Found(NamedTuple):
    name: str
    run_label: str
    rank_label: str
    start: int
    end: int
    has_namesake: bool  # an earlier job, which is left out

    @property
    def matcher(self) -> str:
        return matcher(self.run_label, "=", self.name)


def find(queries: Queries, name: str | None) -> Found:
    found = _find(queries, name, plain(names.RUN), plain(names.RANK))
    if not (found := found or _with_dots(lambda: _find(queries, name, names.RUN, names.RANK))):
        which = "no run" if name is None else f"no run named {name!r}"
        raise InputError(f"{queries.client.address} has {which} from the last {MAX_DAYS} days")
    return found


def recent_names(queries: Queries, days: float) -> list[str]:
    """Of the runs that were heard from in that time, roughly the latest first."""
    now, step = round(time.time() * 1000), max(round(days * DAY / MAX_WINDOWS), 1)

    def heard(label: str) -> dict[str, int]:
        # Stores differ in how `by` spells a label with a dot.
        count = f'count by (run) (label_replace({_COUNT}, "run", "$1", "{label}", "(?s)(.*)"))'
        which = f"{_STATE},{matcher(label, '!=', '')}"
        found = queries.sliced(count, which, MAX_WINDOWS, step, now)
        found += queries.whole(count, which, now, now + DAY)  # a job's clock may be ahead
        return {labels["run"]: samples[-1][0] for labels, samples in found}

    last = {**(_with_dots(lambda: heard(names.RUN)) or {}), **heard(plain(names.RUN))}
    return sorted(last, key=lambda name: (-last[name], name))


def _with_dots(ask: Callable[[], T]) -> T | None:
    with contextlib.suppress(RefusedQueryError):  # Prometheus 2 knows no label with a dot
        return ask()
    return None


def _find(queries: Queries, name: str | None, run_label: str, rank_label: str) -> Found | None:
    if name is None:
        any_run = matcher(run_label, "!=", "")
        today = _slices_with_data(queries, any_run, 3, DAY, _tomorrow())  # spares a large store
        if not (days := today or next(filter(None, _pages(queries, any_run)), [])):
            return None
        recent = _edge(queries, any_run, days[-1], -1)
        name = max(recent, key=lambda series: series.samples[-1][0]).labels[run_label]
    run = matcher(run_label, "=", name)
    if not (days := _latest_days(queries, run)):
        return None
    pause = LONGEST_PAUSE_DAYS * DAY
    first = max([days[0], *(b for a, b in itertools.pairwise(days) if b - a > pause)])
    start = min(series.samples[0][0] for series in _edge(queries, run, first, 0))
    end = max(series.samples[-1][0] for series in _edge(queries, run, days[-1], -1))
    return Found(name, run_label, rank_label, start, end, has_namesake=first > days[0])


def _latest_days(queries: Queries, run: str) -> list[int]:
    """Those with data, looking far enough past the latest job to tell of one before it."""
    days: list[int] = []
    empty_pages = 0
    for page in _pages(queries, run):
        days, empty_pages = page + days, 0 if page else empty_pages + 1
        if days and empty_pages == 2:
            break
    return days


def _pages(queries: Queries, run: str) -> Iterator[list[int]]:
    """The days with data in each month, the latest month first."""
    tomorrow = _tomorrow()
    for ago in range(0, MAX_DAYS, _PAGE_DAYS):
        yield _slices_with_data(queries, run, _PAGE_DAYS, DAY, tomorrow - ago * DAY)


def _tomorrow() -> int:
    """The end of it, because the job's clock may be ahead of ours."""
    return (int(time.time() * 1000) // DAY + 2) * DAY


def _slices_with_data(queries: Queries, run: str, count: int, step: int, end: int) -> list[int]:
    """The times at which they end."""
    found = queries.sliced(f"count({_COUNT})", f"{_STATE},{run}", count, step, end)
    return [at for series in found for at, _ in series.samples]


def _edge(queries: Queries, run: str, day: int, side: int) -> list[Series]:
    """The raw samples of the day's first (0) or last (-1) minutes with data."""
    minutes = _slices_with_data(queries, run, DAY // FEW_MINUTES, FEW_MINUTES, day)
    end = minutes[side] if minutes else day
    if not (found := queries.whole(RAW, f"{_STATE},{run}", end - FEW_MINUTES - 1, end)):
        raise InputError(f"{queries.client.address} dropped the run's data while it was being read")
    return found
