"""Carries a loader worker's metrics to its parent, which exports them as its own.

Workers leave without running exit hooks, and a pipeline in each would be slow to start and to
stop. Datagrams never block a worker, and one that is killed leaves no lock held and no torn
message.
"""

import pickle
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stepscope._metrics.distribution import Distribution
from stepscope._metrics.registry import Changes, Labels, Registry, Stream
from stepscope._runtime import descriptors
from stepscope._runtime.descriptors import Descriptor
from stepscope._runtime.interruptions import tolerate

_BUFFER_BYTES = 1 << 20
_ITEMS_PER_MESSAGE = 32
_SAMPLES_PER_ITEM = 256
_MAX_WAITING = 16_384


class Inbox:
    """The parent's end. Pass `address` to each worker as it is started."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        for end in ends:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        self._socket, self.address = (descriptors.adopt(end, blocking=False) for end in ends)

    def is_open(self) -> bool:
        return self._socket.is_open() and self.address.is_open()

    def receive(self, loop_of: Callable[[str], Labels]) -> Iterator[Any]:
        """Merge the metrics that have arrived, and yield the notes that came with them."""
        with tolerate(OSError):  # nothing more has come, or the job has closed the socket
            while True:
                loader, items = pickle.loads(self._socket.read(_BUFFER_BYTES))
                for definition, labels, value in items:
                    if definition is None:
                        yield value
                    else:
                        stream = self._registry.declare(definition)
                        _merge(stream, labels + loop_of(loader) * stream.is_per_loop, value)

    def close(self) -> None:
        self._socket.close()
        self.address.close()


def _merge(stream: Stream, labels: Labels, value: Any) -> None:
    if not stream.definition.quiet:
        stream.registry.wake()
    if stream.definition.kind == "counter":
        stream.add(labels, value)
    elif stream.definition.kind == "histogram":
        stream.record(labels, value, Distribution.of(value, stream.definition.bounds))
    else:
        stream.set(labels, value)


class Outbox:
    """The worker's end."""

    def __init__(self, registry: Registry, address: Descriptor, loader: str) -> None:
        self._registry, self._address, self._loader = registry, address, loader
        self._changes = Changes()
        list(self._changes.of(registry.collect()))
        self._waiting: deque[tuple[Any, Labels, Any]] = deque()

    def note(self, value: Any) -> None:
        self._waiting.append((None, (), value))

    def send(self) -> None:
        """What does not fit in the socket waits for the next call."""
        with self._registry.lock:
            if len(self._waiting) < _MAX_WAITING:
                self._waiting += [
                    (stream.definition, labels, value)
                    for stream, labels, value in self._changes.of(self._registry.collect())
                    if stream.definition.kind != "histogram"
                ]
            while self._waiting:
                count = min(len(self._waiting), _ITEMS_PER_MESSAGE)
                items = [self._waiting.popleft() for _ in range(count)]
                with tolerate(OSError):  # full, or the parent has gone
                    self._address.write(pickle.dumps((self._loader, items)))
                    continue
                self._waiting.extendleft(reversed(items))
                return

    def keep_samples(self, stream: Stream, labels: Labels, samples: Sequence[float]) -> bool:
        for first in range(0, len(samples), _SAMPLES_PER_ITEM):
            part = samples[first : first + _SAMPLES_PER_ITEM]
            if len(self._waiting) < _MAX_WAITING:
                self._waiting.append((stream.definition, labels, part))
            else:
                self._registry.count_dropped("samples", stream.name, len(part))
        return True
