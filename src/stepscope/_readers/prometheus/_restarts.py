"""Finds where a process took over another's labels, as a scraped one does after a restart.

All its counters start over then, even those whose first value is above the old one's last. Its
start time tells. Older recordings have none, and then a fall in a counter or the state may tell.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from stepscope import _names as names
from stepscope._names import Definition
from stepscope._readers.prometheus._client import Series
from stepscope._readers.prometheus._queries import DAY, RAW, Queries, joined
from stepscope._readers.prometheus._spelling import (
    NAME,
    definition_of,
    exactly,
    named,
    process_of,
)

_COUNTERS = (names.STEPS, names.WARMUP_TIME, names.OUTSIDE_TIME, names.PHASE_TIME)
_SIGNS = (names.START_TIME, *_COUNTERS, names.STATE)
_ROUNDING = 1e-11  # a store may keep one value in two ways
_LEAST_LIFE = 0.1  # seconds
_NO_SIGN = (names.RUNNING, names.FINISHED)  # a process may be instrumented anew after finishing

Span = tuple[int, int]


def reused_labels(
    queries: Queries, which: str, span: Span, states: list[Series]
) -> Iterator[tuple[dict[str, str], list[Span]]]:
    """Each set of labels that several processes have had, with the span of each."""
    doubts = {sign: _doubtful(queries, sign, which, span, states) for sign in _SIGNS}
    for labels in {exactly(own := process_of(s.labels)): own for s in states}.values():
        process, lives = exactly(labels), [span]
        for sign, doubtful in doubts.items():
            if any(labels.items() <= other.items() for other in doubtful):
                lives = [
                    part
                    for life in lives
                    # A sign that is explained already is not worth reading raw.
                    for part in _split(queries, sign, process, life, is_doubtful=life == span)
                ]
        if len(lives) > 1:
            yield labels, lives


def _split(
    queries: Queries, sign: Definition, process: str, life: Span, is_doubtful: bool
) -> list[Span]:
    if not is_doubtful:
        states = queries.edges(f"{named(sign)},{process}", *life) if sign is names.STATE else []
        if not _doubtful(queries, sign, process, life, states):
            return [life]
    which = f"{named(sign, names.STEPS) if sign is names.STATE else named(sign)},{process}"
    found = _raw(queries, which, *life)
    deaths = {names.START_TIME: _new_starts, names.STATE: _revivals}.get(sign, _falls)(found)
    return list(itertools.pairwise([life[0], *sorted({at + 1 for at in deaths}), life[1]]))


def _doubtful(
    queries: Queries, sign: Definition, which: str, span: Span, states: list[Series]
) -> list[dict[str, str]]:
    """The labels of the series that may show a restart, found without reading their samples."""
    which = f"{named(sign)},{which}"
    if sign is names.STATE:
        running = [s for s in states if s.labels.get(names.TEXT) == names.RUNNING]
        last = {exactly(process_of(labels)): samples[-1][0] for labels, samples in running}
        return [
            labels
            for labels, samples in states
            if labels.get(names.TEXT) not in _NO_SIGN
            and samples[0][0] < last.get(exactly(process_of(labels)), 0)
        ]
    is_start = sign is names.START_TIME
    varies = f"max_over_time({{0}}) - min_over_time({{0}}) > {_LEAST_LIFE}"
    found = [
        s.labels for s in queries.whole(varies if is_start else "resets({}) > 0", which, *span)
    ]
    if queries.is_in_pieces(*span):
        lows = {exactly(s.labels): s for s in queries.whole("min_over_time({})", which, *span)}
        for labels, highs in queries.whole("max_over_time({})", which, *span):
            later = lows[exactly(labels)].samples[1:] if exactly(labels) in lows else []
            pairs = [(high, low) for (_, high), (_, low) in zip(highs, later, strict=False)]
            if any(low != high if is_start else low < high for high, low in pairs):
                found.append(labels)
    return found


def _raw(queries: Queries, which: str, start: int, end: int) -> list[Series]:
    days = ((since, min(since + DAY, end)) for since in range(start, end, DAY))
    return joined(series for day in days for series in queries.whole(RAW, which, *day))


def _falls(found: list[Series]) -> Iterator[int]:
    for _, samples in found:
        for (time, before), (_, after) in itertools.pairwise(samples):
            if after < before * (1 - _ROUNDING):
                yield time


def _new_starts(found: list[Series]) -> Iterator[int]:
    """A start time that comes back is that of a process which lives on beside a helper."""
    for _, samples in found:
        last = {round(start, 1): time for time, start in samples}
        for (time, before), (_, after) in itertools.pairwise(samples):
            if after > before + _LEAST_LIFE and last[round(before, 1)] == time:
                yield time


def _revivals(found: list[Series]) -> Iterator[int]:
    """An export that has steps and an ending, and is followed by one that says `running`."""
    texts: dict[int, set[str]] = defaultdict(set)
    trained: set[int] = set()
    for labels, samples in found:
        for time, _ in samples:
            if definition_of(labels[NAME]) is names.STATE:
                texts[time].add(labels.get(names.TEXT, ""))
            else:
                trained.add(time)
    for time, later in itertools.pairwise(sorted(texts)):
        if time in trained and texts[time].isdisjoint(_NO_SIGN) and names.RUNNING in texts[later]:
            yield time
