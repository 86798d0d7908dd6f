"""Reads a run from Prometheus, VictoriaMetrics or another store that speaks PromQL."""

import dataclasses
import time
from collections.abc import Sequence

from stepscope import _names as names
from stepscope._readers.builder import RunBuilder
from stepscope._readers.prometheus._client import Client
from stepscope._readers.prometheus._fetch import fetch
from stepscope._readers.prometheus._points import Points
from stepscope._readers.prometheus._search import find
from stepscope._run import SILENT, Rank, Run
from stepscope._text import exportable

_SILENT_AFTER_SECONDS = 300.0
_MIN_READINGS = 8


def read_run(url: str, name: str | None, headers: Sequence[str] = ()) -> Run:
    """With no name, the run that was heard from last."""
    client = Client(url, headers)
    found = find(client, name and exportable(name))
    builder = RunBuilder(found.name)
    points = Points(builder)
    for series in fetch(client, found):
        points.add(series)
    points.finish()
    run = builder.build()
    ranks = tuple(_notice_silence(rank, points.last_heard[rank.number]) for rank in run.ranks)
    notes = [*run.notes, *(f"The store warns: {warning}" for warning in client.warnings)]
    if any(rank.state == SILENT for rank in ranks):
        notes.append(
            "The job went silent without saying how it ended: it was killed, lost its way to the "
            "store, or ended between two scrapes. Its last seconds are missing."
        )
    if 0 < sum(bool(window.steps) for window in run.typical.windows) < _MIN_READINGS:
        notes.append(
            "The store has too few readings of this run to show growing memory or a change "
            "midway. A shorter export or scrape interval gives more."
        )
    return dataclasses.replace(run, ranks=ranks, notes=tuple(notes))


def _notice_silence(rank: Rank, last_heard: float) -> Rank:
    gone = rank.state == names.RUNNING and time.time() - last_heard > _SILENT_AFTER_SECONDS
    return dataclasses.replace(rank, state=SILENT) if gone else rank
