"""Exports over gRPC from a subprocess.

gRPC's C library does not survive a fork, and training jobs fork all the time. In the job's
process it prints at a fork, can hang or crash the child, and breaks the job's own use of gRPC
there. So the official exporters run in a subprocess, which gets the SDK's objects through a socket.
So do those for HTTP where the job has a file named like a library: they import as they go.
"""

import copyreg
import io
import json
import pickle
import socket
import sys
import threading
import types
from collections import deque
from collections.abc import Callable
from typing import Any

from opentelemetry.sdk.metrics.export import MetricExportResult
from opentelemetry.sdk.trace.export import SpanExportResult

from stepscope import _imports
from stepscope._runtime import descriptors, detached
from stepscope._runtime.descriptors import Descriptor
from stepscope._runtime.interruptions import tolerate

GRPC, HTTP = "otlp_proto_grpc", "otlp_proto_http"

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from stepscope._imports import isolated; isolated().__enter__(); "
    "from stepscope._export.exporter_subprocess import serve; serve(*sys.argv[2:])"
)


def needs_subprocess(exporter: str) -> bool:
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


class Client:
    """Stands for one signal's exporter in the subprocess."""

    def __init__(
        self, signal: str, exporter: str, connection: Descriptor, on_failure: Callable[[str], None]
    ) -> None:
        self._signal, self._exporter = signal, exporter
        self._connection = connection
        self._on_failure = on_failure
        self._has_answered = False

    def export(self, data: Any) -> Any:
        message = io.BytesIO()
        _Pickler(message).dump(data)
        reply = self._ask(message.getbuffer())
        # One that has never answered would only fail again.
        if not reply and (self._has_answered or not self._connection.is_open()):
            self.shutdown()
            self._has_answered = False
            self._connection = _connect({self._signal: self._exporter})[self._signal]
            reply = self._ask(message.getbuffer())
        accepted, complaint = reply or (False, "the exporting process has gone")
        if complaint:
            self._on_failure(complaint)
        results = SpanExportResult if self._signal == "traces" else MetricExportResult
        return results.SUCCESS if accepted else results.FAILURE

    def shutdown(self) -> None:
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


def start(exporters: dict[str, str], on_failure: Callable[[str], None]) -> dict[str, Client]:
    """A subprocess with an exporter for each signal. It ends when their clients are shut down."""
    return {
        signal: Client(signal, exporters[signal], connection, on_failure)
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
