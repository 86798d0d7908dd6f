"""A span that has ended but has not been sent, and may never be."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Ids(NamedTuple):
    trace_id: int
    span_id: int


@dataclass(slots=True, eq=False)
class SpanRecord:
    name: str
    start: float  # both on the `time.perf_counter` clock
    end: float
    attributes: dict[str, Any] | None = None
    error: str | None = None
    parent: "SpanRecord | None" = None
    children: "list[SpanRecord]" = field(default_factory=list)
    ids: Ids | None = None  # of a span that others refer to
    links: list[Ids] | tuple[()] = ()
