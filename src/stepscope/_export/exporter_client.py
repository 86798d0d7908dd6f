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

from stepscope import _imports
from stepscope._export.batches import Batch, count_items
from stepscope._export.sender import Complain
from stepscope._export.target import Target
from stepscope._runtime import descriptors, detached
from stepscope._runtime.descriptors import Descriptor
from stepscope._runtime.interruptions import tolerate
from stepscope._runtime.settings import GRPC, HTTP

_RESTARTS = 3  # in a row with no answer, after which another would only fail too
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
    """Stands for one sender in the subprocess."""

    def __init__(self, target: Target, connection: Descriptor, complain: Complain) -> None:
        self._target, self._connection, self._complain = target, connection, complain
        self._restarts_left = _RESTARTS

    def send(self, batch: Batch) -> int:
        """Returns how many of its items were not accepted."""
        message = io.BytesIO()
        _Pickler(message).dump((self._target, batch))
        lost = self._ask(message.getbuffer())
        if lost is None and self._restarts_left:
            self._restarts_left -= 1
            self.shutdown()
            (self._connection,) = _connect([self._target])
            lost = self._ask(message.getbuffer())
        if lost is None:
            self._complain("gone", "the exporting process has gone")
            return count_items(batch)
        self._restarts_left = _RESTARTS
        return lost

    def shutdown(self) -> None:
        self._connection.close()

    def _ask(self, message: memoryview) -> int | None:
        """Each line of the reply is a complaint, and the last a count."""
        unread = b""
        with tolerate(OSError):
            self._connection.write(message)
            while part := self._connection.read(4096):
                *lines, unread = (unread + part).split(b"\n")
                for said in map(json.loads, lines):
                    if isinstance(said, int):
                        return said
                    self._complain(*said)
        return None


def start(targets: list[Target], complain: Complain) -> list[Client]:
    """A subprocess with a sender for each. It ends when their clients are shut down."""
    return [Client(*pair, complain) for pair in zip(targets, _connect(targets), strict=True)]


def _connect(targets: list[Target]) -> list[Descriptor]:
    pairs = [
        [descriptors.adopt(end, blocking=True) for end in socket.socketpair()] for _ in targets
    ]
    theirs = [pair[1] for pair in pairs]
    try:
        # The rest of a target may be secret, so it goes through the socket.
        arguments = list(map(str, sys.path)), [target.exporter for target in targets]
        detached.start_python(["-c", _START, *map(json.dumps, arguments)], theirs)
    finally:
        for descriptor in theirs:
            descriptor.close()
    return [pair[0] for pair in pairs]
