"""Spans as a Chrome trace, which Perfetto and chrome://tracing open."""

import json
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import StatusCode

__all__ = ["ChromeTraceExporter"]

_RANK = "stepscope.rank"
# Spans wait for the rest of their trace, which decides their rank and row, but no more than these.
_MAX_WAITING = 4096
# Perfetto prints the pid after the name, so it must not read as another rank.
_FIRST_PID = 1000
_UNRANKED_PID = 2**22

_Event = dict[str, Any]


class ChromeTraceExporter(SpanExporter):
    """Streams spans to the file at `path`, which is complete once `shutdown()` has run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        self._file = Path(path).open("w", encoding="utf-8")  # noqa: SIM115
        self._file.write('{"traceEvents":[')
        self._file.flush()
        self._separator = "\n"
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._timeline = _Timeline()
        self._traces: OrderedDict[int, list[ReadableSpan]] = OrderedDict()
        self._waiting = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self._forked():
            return SpanExportResult.FAILURE
        with self._lock:
            if self._file.closed:
                return SpanExportResult.FAILURE
            for span in spans:
                trace_id = span.context.trace_id if span.context else 0
                self._traces.setdefault(trace_id, []).append(span)
                self._traces.move_to_end(trace_id)
                self._waiting += 1
                if self._waiting >= _MAX_WAITING:
                    self._write_oldest(keep=_MAX_WAITING // 2)
        return SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        if not self._forked():
            with self._lock:
                if not self._file.closed:
                    self._write_oldest(keep=0)
        return True

    def shutdown(self) -> None:
        if self._forked():
            return
        with self._lock:
            if not self._file.closed:
                with self._file:
                    self._write_oldest(keep=0)
                    self._file.write("\n]}\n")

    def _forked(self) -> bool:
        """A forked child shares the open file, and would corrupt it."""
        return os.getpid() != self._owner

    def _write_oldest(self, keep: int) -> None:
        traces = []
        while self._waiting > keep:
            traces.append(self._traces.popitem(last=False)[1])
            self._waiting -= len(traces[-1])
        lines = []
        for event in self._timeline.place(traces):
            lines.append(self._separator + json.dumps(event, separators=(",", ":")))
            self._separator = ",\n"
        self._file.write("".join(lines))
        self._file.flush()


@dataclass
class _Slot:
    """A stretch of a row that spans fill from left to right: a whole row, or a span's inside."""

    pid: int
    tid: int
    free_from: int
    end: float = math.inf


class _Timeline:
    """Gives each span a row. On one row, viewers drop a span that overlaps without nesting."""

    def __init__(self) -> None:
        self._rows: dict[int | None, list[_Slot]] = {}
        self._row_count = 0

    def place(self, traces: list[list[ReadableSpan]]) -> Iterator[_Event]:
        ranked: list[tuple[ReadableSpan, int | None]] = []
        for trace in traces:
            # Children end first, so of two spans with the same times the later is the parent.
            spans = [(span, _rank(span)) for span in reversed(trace)]
            shared = next((rank for _, rank in spans if rank is not None), None)
            ranked += [(span, shared if rank is None else rank) for span, rank in spans]
        ranked.sort(key=lambda pair: _parents_first(pair[0]))

        insides: dict[tuple[int | None, int, int], _Slot] = {}
        for span, rank in ranked:
            start, end = _microseconds(span)
            parent = span.parent
            slot = insides.get((rank, parent.trace_id, parent.span_id)) if parent else None
            if slot is None or start < slot.free_from or end > slot.end:
                rows = self._rows.setdefault(rank, [])
                slot = next((row for row in rows if row.free_from <= start), None)
            if slot is None:
                yield from self._add_row(rank)
                slot = self._rows[rank][-1]
            slot.free_from = end
            if span.context:
                key = (rank, span.context.trace_id, span.context.span_id)
                insides[key] = _Slot(slot.pid, slot.tid, start, end)
            yield from _events(span, {"pid": slot.pid, "tid": slot.tid})

    def _add_row(self, rank: int | None) -> Iterator[_Event]:
        rows = self._rows[rank]
        self._row_count += 1
        pid, tid = _UNRANKED_PID if rank is None else _FIRST_PID + rank, self._row_count
        if not rows:
            name = "no rank" if rank is None else f"rank {rank}"
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        rows.append(_Slot(pid, tid, free_from=0))
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": "row"}}


def _rank(span: ReadableSpan) -> int | None:
    rank = str((span.attributes or {}).get(_RANK, span.resource.attributes.get(_RANK)))
    return int(rank) if rank.isdecimal() else None


def _parents_first(span: ReadableSpan) -> tuple[int, int, bool]:
    return span.start_time or 0, -(span.end_time or 0), span.parent is not None


def _microseconds(span: ReadableSpan) -> tuple[int, int]:
    """Whole numbers: a double cannot hold the fraction, and its rounding would break nesting."""
    start = (span.start_time or 0) // 1000
    return start, max(start, (span.end_time or 0) // 1000)


def _events(span: ReadableSpan, row: _Event) -> Iterator[_Event]:
    start, end = _microseconds(span)
    args = _plain(span.attributes or {})
    event = {"ph": "X", "name": span.name, "cat": "span", "ts": start, "dur": end - start, **row}
    marks = [(mark.name, mark.timestamp // 1000, mark.attributes) for mark in span.events]
    if span.status.status_code is StatusCode.ERROR:
        status = {"otel.status_code": "ERROR"}
        if span.status.description:
            status["otel.status_description"] = span.status.description
        args |= status
        event |= {"cat": "error", "cname": "terrible"}
        # Perfetto ignores colours, so a failure also gets a mark that shows without a click.
        marks.append(("error", max(start, end - 1), status))
    yield event | {"args": args}
    for name, time, attributes in marks:
        args = _plain(attributes or {})
        yield {"ph": "i", "s": "t", "name": name, "ts": time, **row, "args": args}


def _plain(value: Any) -> Any:
    """An attribute value as strict JSON, which has no NaN, infinity or bytes."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value
