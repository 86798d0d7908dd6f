"""Carries a loader worker's metrics to its parent, which exports them as its own.

Workers leave without running exit hooks, and a pipeline in each would be slow to start and to
stop. Datagrams never block a worker, and one that is killed leaves no lock held and no torn
message.
"""

import pickle
import socket
from collections import deque
from collections.abc import Iterator
from typing import Any

from stepscope._telemetry import descriptors, session, streams
from stepscope._telemetry.descriptors import Descriptor
from stepscope._telemetry.distribution import Distribution
from stepscope._telemetry.interruptions import tolerate

_BUFFER_BYTES = 1 << 20
_ITEMS_A_MESSAGE = 32
_SAMPLES_AN_ITEM = 256
_MAX_WAITING = 16_384


class Inbox:
    """The parent's end. Pass `address` to each worker as it is started."""

    def __init__(self) -> None:
        ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        for end in ends:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        self._socket, self.address = (descriptors.adopt(end, blocking=False) for end in ends)

    def is_open(self) -> bool:
        return self._socket.is_open() and self.address.is_open()

    def receive(self) -> Iterator[Any]:
        """Merge the metrics that have arrived, and yield the notes that came with them."""
        with tolerate(OSError):  # nothing more has come, or the job has closed the socket
            while True:
                for definition, labels, value in pickle.loads(self._socket.read(_BUFFER_BYTES)):
                    if definition is None:
                        yield value
                    else:
                        _merge(streams.declare(definition), labels, value)

    def close(self) -> None:
        self._socket.close()
        self.address.close()


def _merge(stream: streams.Stream, labels: streams.Labels, value: Any) -> None:
    if not stream.definition.quiet:
        session.start()
    if stream.definition.kind == "counter":
        stream.add(labels, value)
    elif stream.definition.kind == "histogram":
        stream.record(labels, value, Distribution.of(value, stream.definition.bounds))
    else:
        stream.set(labels, value)


class Outbox:
    """The worker's end. From its creation on, the process exports nothing itself."""

    def __init__(self, address: Descriptor) -> None:
        session.stop()  # a spawned worker may have recorded while it imported the script
        session.release_endings()
        session.in_worker = True
        self._address = address
        self._changes = streams.Changes()
        list(self._changes.read())
        self._waiting: deque[tuple[Any, streams.Labels, Any]] = deque()
        streams.deliver = self._keep_samples

    def note(self, value: Any) -> None:
        self._waiting.append((None, (), value))

    def send(self) -> None:
        """What does not fit in the socket waits for the next call."""
        with streams.LOCK:
            if len(self._waiting) < _MAX_WAITING:
                self._waiting += [
                    (stream.definition, labels, value)
                    for stream, labels, value in self._changes.read()
                    if stream.definition.kind != "histogram"
                ]
            while self._waiting:
                count = min(len(self._waiting), _ITEMS_A_MESSAGE)
                items = [self._waiting.popleft() for _ in range(count)]
                with tolerate(OSError):  # full, or the parent has gone
                    self._address.write(pickle.dumps(items))
                    continue
                self._waiting.extendleft(reversed(items))
                return

    def _keep_samples(
        self, stream: streams.Stream, labels: streams.Labels, samples: Any, exemplar: object
    ) -> bool:
        for first in range(0, len(samples), _SAMPLES_AN_ITEM):
            part = samples[first : first + _SAMPLES_AN_ITEM]
            if len(self._waiting) < _MAX_WAITING:
                self._waiting.append((stream.definition, labels, part))
            else:
                streams.count_dropped("samples", stream.name, len(part))
        return True
