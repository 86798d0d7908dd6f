"""Exports over gRPC from a process of its own.

gRPC's C library does not survive a fork, and training jobs fork all the time. In the job's
process it prints at a fork, can hang or crash the child, and breaks the job's own use of gRPC
there. So the official exporters run in a courier, which gets the SDK's objects through a socket.
So do those for HTTP where the job has a file named like a library: they import as they go.
"""

import copyreg
import io
import json
import os
import pickle
import socket
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.sdk.metrics import Counter, Histogram, ObservableCounter
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    MetricExporter,
    MetricExportResult,
)
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from stepscope import _imports
from stepscope._telemetry import descriptors, detached, settings
from stepscope._telemetry.descriptors import Descriptor
from stepscope._telemetry.interruptions import tolerate

GRPC, HTTP = "otlp_proto_grpc", "otlp_proto_http"

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from stepscope._imports import isolated; isolated().__enter__(); "
    "from stepscope._telemetry.courier_process import serve; serve(*sys.argv[2:])"
)
_DELTA_INSTRUMENTS: dict[str, tuple[type, ...]] = {
    "delta": (Counter, Histogram, ObservableCounter),
    "lowmemory": (Counter, Histogram),
}

_open: "weakref.WeakSet[Line]" = weakref.WeakSet()


def carries(exporter: str) -> bool:
    """Whether this entry point runs in a courier."""
    is_needed = exporter == GRPC or (exporter == HTTP and bool(_imports.shadowed()))
    return is_needed and detached.is_possible()


class _Pickler(pickle.Pickler):
    """The SDK's records are plain data, but for the locks and read-only views in them."""

    dispatch_table = copyreg.dispatch_table | {
        type(threading.Lock()): lambda _: (threading.Lock, ()),
        type(threading.RLock()): lambda _: (threading.RLock, ()),
        deque: lambda items: (list, (list(items),)),  # or `collections` is imported by name
        types.MappingProxyType: lambda view: (dict, (dict(view),)),
    }


class Line:
    """One signal's connection to a courier."""

    def __init__(
        self, signal: str, exporter: str, connection: Descriptor, on_failure: Callable[[str], None]
    ) -> None:
        self._signal, self._exporter = signal, exporter
        self._connection = connection
        self._on_failure = on_failure
        self._has_answered = False
        _open.add(self)

    def send(self, data: Any) -> bool:
        message = io.BytesIO()
        _Pickler(message).dump(data)
        reply = self._ask(message.getbuffer())
        # One that has never answered would only fail again.
        if not reply and (self._has_answered or not self._connection.is_open()):
            self.close()
            self._has_answered = False
            self._connection = _connect({self._signal: self._exporter})[self._signal]
            reply = self._ask(message.getbuffer())
        accepted, complaint = reply or (False, "the exporting process has gone")
        if complaint:
            self._on_failure(complaint)
        return bool(accepted)

    def close(self) -> None:
        self._connection.close()

    def _ask(self, message: memoryview) -> Any:
        reply = b""
        with tolerate(OSError):
            self._connection.write(message)
            while part := self._connection.read(4096):
                if (reply := reply + part).endswith(b"\n"):
                    self._has_answered = True
                    return json.loads(reply)
        return None


def start(exporters: dict[str, str], on_failure: Callable[[str], None]) -> dict[str, Line]:
    """A courier with an exporter for each signal, and a line to each. It ends when they close."""
    return {
        signal: Line(signal, exporters[signal], connection, on_failure)
        for signal, connection in _connect(exporters).items()
    }


def _connect(exporters: dict[str, str]) -> dict[str, Descriptor]:
    pairs = {
        signal: [descriptors.adopt(end, blocking=True) for end in socket.socketpair()]
        for signal in exporters
    }
    theirs = [pair[1] for pair in pairs.values()]
    try:
        arguments = map(json.dumps, (list(map(str, sys.path)), exporters))
        detached.start_python(["-c", _START, *arguments], theirs)
    finally:
        for descriptor in theirs:
            descriptor.close()
    return {signal: pair[0] for signal, pair in pairs.items()}


class SpanSender(SpanExporter):
    def __init__(self, line: Line) -> None:
        self._line = line

    def export(self, spans: Sequence[Any]) -> SpanExportResult:
        return SpanExportResult.SUCCESS if self._line.send(spans) else SpanExportResult.FAILURE

    def shutdown(self) -> None:
        self._line.close()


class MetricSender(MetricExporter):
    def __init__(self, line: Line) -> None:
        deltas = _DELTA_INSTRUMENTS.get(settings.TEMPORALITY.get().lower(), ())
        super().__init__(dict.fromkeys(deltas, AggregationTemporality.DELTA))
        self._line = line

    def export(self, metrics_data: Any, timeout_millis: float = 0, **_: Any) -> MetricExportResult:
        accepted = self._line.send(metrics_data)
        return MetricExportResult.SUCCESS if accepted else MetricExportResult.FAILURE

    def force_flush(self, timeout_millis: float = 0) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 0, **_: Any) -> None:
        self._line.close()


def _leave_parent() -> None:
    for line in _open:
        line.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parent)
