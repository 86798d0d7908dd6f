"""Moves data to a destination on a thread of its own, so that the job never waits for it."""

import threading
from collections import deque
from collections.abc import Callable, Iterator

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from stepscope._telemetry import streams, threads
from stepscope._telemetry.guard import guarded

SPAN_BATCH = 512
MAX_QUEUED_SPANS = 8192


class Pump:
    """Runs `work` at intervals and on request.

    The SDK's own threads restart in each forked child, and a flush through them has no deadline.
    """

    def __init__(self, name: str, work: Callable[[], None], interval: Callable[[], float]) -> None:
        self._work = guarded(work)
        self._interval = interval
        self._woken = threading.Event()
        self._waiters: deque[threading.Event] = deque()
        self._stopping = False
        self._thread = threads.start(name, self._run)

    def wake(self) -> None:
        self._woken.set()

    def flush(self) -> threading.Event:
        """Ask for a round of work; the event is set when that round is done."""
        done = threading.Event()
        self._waiters.append(done)
        if self._thread:
            self.wake()
        else:
            self._do_round()
        return done

    def stop(self, timeout: float) -> None:
        self._stopping = True
        self.wake()
        if self._thread:
            self._thread.join(timeout)

    def _run(self) -> None:
        while True:
            self._woken.wait(self._interval())
            self._woken.clear()
            if self._stopping:
                return
            self._do_round()

    def _do_round(self) -> None:
        waiters = [self._waiters.popleft() for _ in range(len(self._waiters))]
        self._work()
        for done in waiters:
            done.set()


class SpanQueue(SpanProcessor):
    """Holds ended spans for a pump, and counts those that do not fit."""

    def __init__(self, destination: str, on_full_batch: Callable[[], None]) -> None:
        self._destination = destination
        self._on_full_batch = on_full_batch
        self._spans: deque[ReadableSpan] = deque()

    def on_end(self, span: ReadableSpan) -> None:
        if len(self._spans) >= MAX_QUEUED_SPANS:
            streams.count_dropped("spans", self._destination)
            return
        self._spans.append(span)
        if len(self._spans) == SPAN_BATCH:
            self._on_full_batch()

    def put_back(self, batch: list[ReadableSpan]) -> None:
        self._spans.extendleft(reversed(batch))

    def batches(self) -> Iterator[list[ReadableSpan]]:
        """What is queued now; later spans wait, so that a round of work always ends."""
        left = len(self._spans)
        while left:
            size = min(left, SPAN_BATCH)
            left -= size
            yield [self._spans.popleft() for _ in range(size)]
        if len(self._spans) >= SPAN_BATCH:
            self._on_full_batch()
