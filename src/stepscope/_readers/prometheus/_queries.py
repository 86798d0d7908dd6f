"""Asks about spans of time, each from after its start up to its end, whatever stands in between.

A front end, such as that of Thanos or Mimir, may move, cache and downsample a range query. It
leaves an instant query alone, so a series' course is asked for as a subquery.
"""

from collections.abc import Callable, Iterable

from stepscope._readers.history import MAX_WINDOWS
from stepscope._readers.prometheus._client import Client, Series, TooLongError
from stepscope._readers.prometheus._spelling import over

DAY = 86_400_000
FEW_MINUTES = 300_000
RAW, LAST = "{}", "last_over_time({})"


class Queries:
    """A `function` is PromQL with `{}` for the samples of the series that `which` matches."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._longest = 30 * DAY  # many stores take little more, and some take less

    def whole(self, function: str, which: str, start: int, end: int) -> list[Series]:
        """A span that is too long for one query gives a sample for each of its pieces."""

        def ask(since: int, until: int) -> list[Series]:
            return self.client.at(function.format(over(until - since, which)), until)

        return self._in_pieces(ask, start, end, DAY)

    def is_in_pieces(self, start: int, end: int) -> bool:
        return end - start > self._longest

    def sliced(self, function: str, which: str, count: int, step: int, end: int) -> list[Series]:
        """A sample at the end of each of the `count` slices that have data."""
        shift = -end % step  # a subquery's times are multiples of its step
        inner = function.format(over(step, which) + (f" offset {shift}ms" if shift else ""))

        def ask(since: int, until: int) -> list[Series]:
            found = self.client.at(f"{inner}[{until - since}ms:{step}ms]", until + shift)
            return [
                Series(labels, [(at - shift, value) for at, value in samples if at - shift > since])
                for labels, samples in found
            ]

        return self._in_pieces(ask, end - count * step, end, step)

    def edges(self, which: str, start: int, end: int) -> list[Series]:
        """Each series' first and last samples, with their own times."""
        if end - start <= FEW_MINUTES:
            found = self.whole(RAW, which, start, end)
        else:
            step = max((end - start) // MAX_WINDOWS, FEW_MINUTES)
            count, rest = divmod(end - start, step)
            coarse = self.sliced(LAST, which, count, step, end)
            ends = {series.samples[side][0] for series in coarse for side in (0, -1)}
            spans = [(start, start + rest), *((at - step, at) for at in ends)]
            found = joined(series for span in spans for series in self.edges(which, *span))
        return [Series(labels, sorted({samples[0], samples[-1]})) for labels, samples in found]

    def _in_pieces(
        self, ask: Callable[[int, int], list[Series]], start: int, end: int, unit: int
    ) -> list[Series]:
        found: list[Series] = []
        while start < end:
            until = min(start + max(self._longest // unit, 1) * unit, end)
            try:
                found += ask(start, until)
                start = until
            except TooLongError:
                if until - start <= max(unit, DAY):
                    raise
                self._longest = max((until - start) // 2 // DAY, 1) * DAY
        return joined(found)


def joined(parts: Iterable[Series]) -> list[Series]:
    found: dict[frozenset[tuple[str, str]], Series] = {}
    for labels, samples in parts:
        found.setdefault(frozenset(labels.items()), Series(labels, [])).samples.extend(samples)
    return [Series(labels, sorted(samples)) for labels, samples in found.values() if samples]
