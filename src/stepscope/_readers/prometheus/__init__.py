"""Reads runs from Prometheus, VictoriaMetrics or another store that speaks PromQL."""

import itertools
import time
from collections.abc import Iterator, Sequence

from stepscope import _names as names
from stepscope._readers.attempts import Process, by_attempt
from stepscope._readers.builder import RunBuilder
from stepscope._readers.prometheus._client import Client
from stepscope._readers.prometheus._fetch import fetch
from stepscope._readers.prometheus._points import Points
from stepscope._readers.prometheus._queries import Queries
from stepscope._readers.prometheus._search import LONGEST_PAUSE_DAYS, Found, find, recent_names
from stepscope._run import KILLED, SILENT, Run
from stepscope._text import exportable

_SILENT_AFTER_SECONDS = 300.0
_MIN_READINGS = 8


def run_names(url: str, days: float, headers: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """Of the runs that were heard from in the last days, the latest first; and any warnings."""
    client = Client(url, headers)
    return recent_names(Queries(client), days), [*_warnings(client)]


def read_run(url: str, name: str | None, headers: Sequence[str] = ()) -> Run:
    """With no name, the run that was heard from last."""
    client = Client(url, headers)
    queries = Queries(client)
    found = find(queries, name and exportable(name))
    builder = RunBuilder(found.name)
    points = Points(builder)
    for series in fetch(queries, found):
        points.add(series)
    points.finish()
    _notice_silence(points.processes)
    run = builder.build(points.processes).with_gaps(_warnings(client))
    return run.with_notes(_notes(run, found, client))


def _notice_silence(processes: list[Process]) -> None:
    """One that the next attempt has replaced was killed. Of any other, a store cannot tell."""
    for process in itertools.chain(*by_attempt(processes)[:-1]):
        if process.state == names.RUNNING and process.trains:
            process.state = KILLED
    for process in processes:
        is_silent = time.time() - process.last_heard > _SILENT_AFTER_SECONDS
        if process.state == names.RUNNING and is_silent:
            process.state = SILENT


def _warnings(client: Client) -> Iterator[str]:
    return (f"The store warns: {warning}" for warning in client.warnings)


def _notes(run: Run, found: Found, client: Client) -> Iterator[str]:
    if found.has_namesake:
        yield (
            f"An earlier job had this name, more than {LONGEST_PAUSE_DAYS} days before. "
            "It is left out."
        )
    if client.native_histograms:
        yield (
            "The store has these as native histograms, which are left out: "
            f"{', '.join(sorted(client.native_histograms))}."
        )
    if any(rank.state == SILENT for rank in run.ranks):
        yield (
            "The job went silent without saying how it ended: it was killed, lost its way to the "
            "store, or ended between two scrapes. Its last seconds are missing."
        )
    if 0 < sum(bool(window.steps) for window in run.typical.windows) < _MIN_READINGS:
        yield (
            "The store has too few readings of this run to show growing memory or a change "
            "midway. A shorter export or scrape interval gives more."
        )
