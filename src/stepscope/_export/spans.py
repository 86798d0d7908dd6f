"""Sends spans to every tracer in use, under the same ids, and queues them for export."""

import random
from typing import Any

from opentelemetry import context, trace

from stepscope import _names as names
from stepscope._export.randomness import NextIds
from stepscope._export.record import SpanRecord
from stepscope._runtime import clock

_ROOT = trace.set_span_in_context(trace.INVALID_SPAN, context.Context())


class SpanSender:
    def __init__(self) -> None:
        self.ids = NextIds(random.Random())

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
