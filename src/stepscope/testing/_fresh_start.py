"""Keeps what the process recorded before a capture out of it."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from stepscope import _names as names
from stepscope._metrics.registry import REGISTRY, Labels, Stream
from stepscope._runtime.current import runtime

Totals = dict[tuple[str, frozenset[Any]], float]


def series_key(name: str, labels: Mapping[str, Any]) -> tuple[str, frozenset[Any]]:
    return name, frozenset(labels.items())


def end_loops() -> None:
    runtime().catch_up()
    runtime().loops.end()
    runtime().forget_loops()


@contextlib.contextmanager
def earlier_records_set_aside() -> Iterator[Totals]:
    """Hide gauges and waiting samples. Totals may never fall, so give them out to subtract."""
    totals: Totals = {}
    gauges: dict[Stream, dict[Labels, Any]] = {}
    with REGISTRY.lock:
        REGISTRY.drain_cells()
        backlogs = {stream: stream.take_backlog() for stream in REGISTRY.streams()}
        exempt = {stream: stream.exempt for stream in REGISTRY.streams()}
        for stream in REGISTRY.streams():
            room = max(names.MAX_SERIES - stream.definition.limit, 0)
            stream.exempt = min(stream.cells, room)
            if stream.definition.kind == "counter":
                totals |= {series_key(stream.name, dict(k)): v for k, v in stream.series.items()}
            elif stream.definition.kind != "histogram":
                gauges[stream], stream.series = stream.series, {}
    try:
        yield totals
    finally:
        with REGISTRY.lock:
            for stream, backlog in backlogs.items():
                stream.backlog, stream.exempt = backlog, exempt[stream]
            for stream, series in gauges.items():
                stream.series = series | stream.series
