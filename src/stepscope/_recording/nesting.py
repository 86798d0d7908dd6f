"""Makes a step the parent of the job's own spans, where it is known ahead to be traced."""

import functools
import os
import threading
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any

from stepscope import _names as names
from stepscope._export.record import Ids, SpanRecord
from stepscope._recording import traces
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext

    from stepscope._recording.loop import Loop


class _ComingStep:
    """Once it has been asked for, it keeps its ids, and some span must be sent with them."""

    def __init__(self, loop: "Loop", ordinal: int, number: int) -> None:
        self.publisher, self.ordinal = loop.publisher, ordinal
        self.is_given_out = False
        self._runtime, self._number = loop.runtime, number
        self.start = loop.runtime.clock()

    @functools.cached_property
    def ids(self) -> Ids:
        return traces.step_ids(self._runtime, self.publisher.metrics, self._number)

    @functools.cached_property
    def context(self) -> "SpanContext | None":
        """None if the step will not be exported."""
        sinks, attributes = self._runtime.output.sinks, self._runtime.identity.attributes()
        attributes[names.STEP] = self._number
        context = sinks.spans.foresee(sinks.export_sampler(), names.STEP_SPAN, attributes, self.ids)
        return context if context.trace_flags.sampled else None


class Nesting:
    """A loop's. It changes the context only on the loop's thread, and only between steps."""

    def __init__(self, loop: "Loop") -> None:
        self._loop: Loop = weakref.proxy(loop)
        self._runtime = loop.runtime
        self._pid = os.getpid()
        self.step: _ComingStep | None = None
        self._given_out: deque[_ComingStep] = deque()  # other threads only append
        self._seen: tuple[Any, int] = (None, 0)  # the job's own span, and before which step

    @guarded
    def prepare(self) -> None:
        """A job may have a span of its own open in every hook that comes after the set-up."""
        if self._is_wanted():
            self._stand_in()

    @guarded
    def begin(self, is_outside_step: bool) -> None:
        """The loop starts, or a pass over a loader does."""
        if self._is_wanted():
            self.step = step = self.step or self._foresee(*self._loop.coming_step())
            span = self._runtime.output.sinks.spans.own_context()
            is_within_step = step and step.is_given_out and span.trace_id == step.ids.trace_id
            if step and (not span.is_valid or (is_outside_step and not is_within_step)):
                self._stand_in()

    @guarded
    def restore(self) -> None:
        """A token of the job's may have taken the stand-in away."""
        spans = self._runtime.output.sinks.spans
        if not (spans.has_stand_in() or spans.own_context().is_valid):
            self._stand_in()

    @guarded
    def after_update(self, ends_step: bool) -> int | None:
        """Returns in how many steps it must be called again."""
        if not self._is_wanted():
            self.step = None
            return None
        ordinal, number, count = self._loop.coming_step()
        ahead = self._steps_ahead(ordinal, number, count)
        if ends_step and (self.step or ahead <= count):
            spans = self._runtime.output.sinks.spans
            self.step, span = self._foresee(ordinal, number, count), spans.own_context()
            # A span that lasts for less than a step keeps its own children.
            is_around_steps = span is self._seen[0] and ordinal != self._seen[1]
            self._seen = span, ordinal
            if not self.step:
                spans.stand_down()
            elif is_around_steps or not span.is_valid or spans.has_stand_in():
                self._stand_in()
        return 1 if self.step else max(ahead - count, 1)

    def end(self) -> None:
        self.step = None
        if self._loop.thread is threading.current_thread():
            self._runtime.output.leave_context()

    def keep_promises(self, outgoing: list[traces.Outgoing]) -> list[SpanRecord]:
        """Call it under the lock. Returns spans to stand for the steps that never came."""
        if not self._given_out:
            return []
        unkept = []
        for coming in [self._given_out.popleft() for _ in range(len(self._given_out))]:
            if (place := _place_of(coming, outgoing)) is not None:
                outgoing[place] = outgoing[place]._replace(ids=coming.ids)
            elif coming is self.step or self._may_come(coming):
                self._given_out.append(coming)
            elif coming.context:
                attributes, end = self._runtime.identity.attributes(), self._runtime.clock()
                name = names.BETWEEN_STEPS_SPAN
                unkept.append(SpanRecord(name, coming.start, end, attributes, ids=coming.ids))
        return unkept

    def _may_come(self, coming: _ComingStep) -> bool:
        is_same_loop = self._loop.is_running and coming.publisher is self._loop.publisher
        return is_same_loop and coming.publisher.steps < coming.ordinal

    def _is_wanted(self) -> bool:
        """A step that only the run store gets can be no parent of spans that go elsewhere."""
        return (
            self._runtime.may_record() and self._runtime.output.sinks.export_sampler() is not None
        )

    def _steps_ahead(self, ordinal: int, number: int, count: int) -> int:
        publisher = self._loop.publisher
        return publisher.policy.steps_until_planned(number, count, ordinal - publisher.steps - 1)

    def _foresee(self, ordinal: int, number: int, count: int) -> _ComingStep | None:
        step = self.step
        if step and (step.publisher, step.ordinal) == (self._loop.publisher, ordinal):
            return step
        if self._steps_ahead(ordinal, number, count):
            return None
        return _ComingStep(self._loop, ordinal, number + count - 1)

    def _stand_in(self) -> None:
        self._runtime.output.sinks.spans.stand_in(functools.partial(self._find, self.step))

    def _find(self, made_for: _ComingStep | None) -> "SpanContext | None":
        """Another thread works for the step in which it was handed the context, and no other."""
        loop, step = self._loop, self.step
        if not step or os.getpid() != self._pid:
            return None
        if loop.thread is not threading.current_thread():
            if step is not made_for:
                return None
        elif (monitor := self._runtime.monitor) and monitor.has_gone_on(loop):
            return None
        if not step.is_given_out:
            step.is_given_out = True
            self._given_out.append(step)
        return step.context


def _place_of(coming: _ComingStep, outgoing: list[traces.Outgoing]) -> int | None:
    for place, (_, step, ids) in enumerate(outgoing):
        is_of_loop = step and not ids and step.metrics is coming.publisher.metrics
        if step and is_of_loop and 0 <= step.ordinal - coming.ordinal < step.repeats:
            return place
    return None
