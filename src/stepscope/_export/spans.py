"""Sends spans to every tracer in use, under the same ids, and queues them for export."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, Tracer
from opentelemetry.sdk.trace.sampling import Sampler

from stepscope import _names as names
from stepscope._export.encoding import SCOPE
from stepscope._export.randomness import NextIds
from stepscope._export.record import SpanRecord
from stepscope._metrics.registry import Registry
from stepscope._runtime import clock

SPAN_BATCH = 512
MAX_QUEUED_SPANS = 8192
_ROOT = trace.set_span_in_context(trace.INVALID_SPAN, context.Context())


class SpanSender:
    def __init__(self) -> None:
        self.ids = NextIds(random.Random())

    def private_tracer(self, sampler: Sampler, resource: Resource, queue: "SpanQueue") -> Tracer:
        """A provider would add a warnings filter, and start threads in each forked child."""
        return Tracer(sampler, resource, queue, self.ids, None, SpanLimits(), SCOPE)  # type: ignore[arg-type]

    def send(
        self, tracers: list[trace.Tracer], root: SpanRecord, trace_id: int | None
    ) -> context.Context:
        epoch_ns = clock.epoch_ns()

        def send(record: SpanRecord, parent: context.Context) -> context.Context:
            self.ids.choose(trace_id)
            start_ns, end_ns = (epoch_ns + int(at * 1e9) for at in (record.start, record.end))
            spans = [
                t.start_span(record.name, parent, attributes=record.attributes, start_time=start_ns)
                for t in tracers
            ]
            _end(spans, record.error, end_ns)
            return trace.set_span_in_context(spans[-1], _ROOT)

        root_context = send(root, _ROOT)
        waiting = [(child, root_context) for child in reversed(root.children)]
        while waiting:
            record, parent = waiting.pop()
            sent = send(record, parent)
            waiting += [(child, sent) for child in reversed(record.children)]
        return root_context

    def begin(
        self, tracers: list[trace.Tracer], name: str, attributes: dict[str, Any] | None
    ) -> "LiveSpan":
        self.ids.choose()
        return LiveSpan(tracers, name, attributes)


class LiveSpan:
    """Current from its creation to `leave`, so that the user's own spans nest under it."""

    __slots__ = ("_before", "_spans")

    def __init__(
        self, tracers: list[trace.Tracer], name: str, attributes: dict[str, Any] | None
    ) -> None:
        self._before = before = context.get_current()
        self._spans = [t.start_span(name, before, attributes=attributes) for t in tracers]
        context.attach(trace.set_span_in_context(self._spans[-1], before))

    def is_current(self) -> bool:
        return trace.get_current_span() is self._spans[-1]

    def leave(self) -> None:
        # A token would serve only the thread or task that made it.
        context.attach(self._before)

    def end(self, error: str | None) -> None:
        _end(self._spans, error, None)


def _end(spans: list[trace.Span], error: str | None, end_ns: int | None) -> None:
    for span in spans:
        if error:  # only the type: an exception's message may hold training data
            span.set_attribute(names.ERROR_TYPE, error)
            span.set_status(trace.StatusCode.ERROR, error)
        span.end(end_ns)


class SpanQueue(SpanProcessor):
    """Holds ended spans for a periodic worker, and counts those that do not fit."""

    def __init__(self, registry: Registry, sink: str, on_full_batch: Callable[[], None]) -> None:
        self._registry, self._sink = registry, sink
        self._on_full_batch = on_full_batch
        self._spans: deque[ReadableSpan] = deque()

    def on_end(self, span: ReadableSpan) -> None:
        if len(self._spans) >= MAX_QUEUED_SPANS:
            self._registry.count_dropped("spans", self._sink)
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
