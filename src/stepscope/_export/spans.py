"""Sends spans to every tracer in use, under the same ids."""

import random
from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, Sampler
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from stepscope import _names as names
from stepscope._export.parents import StepParent, own_span
from stepscope._export.randomness import NextIds
from stepscope._export.record import Ids, SpanRecord
from stepscope._runtime import clock
from stepscope._runtime.guard import warn_once

_ROOT = trace.set_span_in_context(trace.INVALID_SPAN, context.Context())
_INTERNAL = trace.SpanKind.INTERNAL


class SpanSender:
    def __init__(self) -> None:
        self.ids = NextIds(random.Random())

    def new_ids(self, trace_id: int | None = None) -> Ids:
        return self.ids.draw(trace_id)

    def send(
        self, tracers: list[trace.Tracer], root: SpanRecord, parent: trace.SpanContext | None
    ) -> context.Context:
        epoch_ns = clock.epoch_ns()

        def send(record: SpanRecord, parent: context.Context) -> context.Context:
            self.ids.choose(record.ids)
            start_ns, end_ns = (epoch_ns + int(at * 1e9) for at in (record.start, record.end))
            links = [trace.Link(_context_of(ids)) for ids in record.links]
            spans = [
                t.start_span(record.name, parent, _INTERNAL, record.attributes, links, start_ns)
                for t in tracers
            ]
            _end(spans, record.error, end_ns)
            return trace.set_span_in_context(spans[-1], _ROOT)

        root_context = send(root, _under(parent))
        waiting = [(child, root_context) for child in reversed(root.children)]
        while waiting:
            record, above = waiting.pop()
            sent = send(record, above)
            waiting += [(child, sent) for child in reversed(record.children)]
        return root_context

    def foresee(
        self,
        sampler: Sampler | None,
        name: str,
        attributes: dict[str, Any],
        ids: Ids,
        parent: trace.SpanContext | None = None,
    ) -> trace.SpanContext:
        """The context that a span will have, for children that come before it is built."""
        result = (sampler or ALWAYS_ON).should_sample(
            _under(parent), ids.trace_id, name, _INTERNAL, attributes
        )
        return _context_of(ids, result.decision is Decision.RECORD_AND_SAMPLE, result.trace_state)

    def inherited(self, environment: Mapping[str, str]) -> trace.SpanContext | None:
        """The span of the orchestrator that started the process."""
        header = environment.get("TRACEPARENT", "").strip()
        carrier = {"traceparent": header, "tracestate": environment.get("TRACESTATE", "")}
        found = TraceContextTextMapPropagator().extract(carrier, _ROOT)
        parent = trace.get_current_span(found).get_span_context()
        if header and not parent.is_valid:
            warn_once("TRACEPARENT", f"TRACEPARENT={header!r} is no W3C trace parent. Ignoring it.")
        return parent if parent.is_valid else None

    def exported_ids(self, sent: context.Context) -> Ids | None:
        span = trace.get_current_span(sent).get_span_context()
        return Ids(span.trace_id, span.span_id) if span.trace_flags.sampled else None

    def own_context(self) -> trace.SpanContext:
        """That of the job's own current span."""
        return own_span().get_span_context()

    def has_stand_in(self) -> bool:
        return type(trace.get_current_span()) is StepParent

    def stand_in(self, find: Callable[[], trace.SpanContext | None]) -> None:
        context.attach(trace.set_span_in_context(StepParent(own_span(), find)))

    def stand_down(self) -> None:
        if self.has_stand_in():
            span, found = own_span(), context.get_current().items()
            rest = context.Context((k, v) for k, v in found if type(v) is not StepParent)
            context.attach(rest if span is trace.INVALID_SPAN else trace.set_span_in_context(span))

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
        parent = trace.set_span_in_context(own_span(), before)
        self._spans = [t.start_span(name, parent, attributes=attributes) for t in tracers]
        context.attach(trace.set_span_in_context(self._spans[-1], before))

    def is_current(self) -> bool:
        return trace.get_current_span() is self._spans[-1]

    def leave(self) -> None:
        # A token would serve only the thread or task that made it.
        context.attach(self._before)

    def end(self, error: str | None) -> None:
        _end(self._spans, error, None)


def _context_of(
    ids: Ids, is_sampled: bool = True, state: trace.TraceState | None = None
) -> trace.SpanContext:
    return trace.SpanContext(*ids, False, trace.TraceFlags(is_sampled), state)


def _under(parent: trace.SpanContext | None) -> context.Context:
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), _ROOT) if parent else _ROOT


def _end(spans: list[trace.Span], error: str | None, end_ns: int | None) -> None:
    for span in spans:
        if error:  # only the type: an exception's message may hold training data
            span.set_attribute(names.ERROR_TYPE, error)
            span.set_status(trace.StatusCode.ERROR, error)
        span.end(end_ns)
