"""Stands in the job's context for a step, whose span is built only when the step has ended."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import wrapt
from opentelemetry import trace

from stepscope._export import randomness
from stepscope._runtime.guard import guarded


class StepParent(wrapt.ObjectProxy):  # type: ignore[misc, unused-ignore]
    """It is the span that it hides, but gives the ids of a step while that is traced.

    So what the job writes to the current span still gets there. And it does no harm where the
    job's own tokens bring it back, long after its step.
    """

    def __init__(self, hidden: trace.Span, find: Callable[[], trace.SpanContext | None]) -> None:
        super().__init__(hidden)
        self._self_find = guarded(find)

    def get_span_context(self) -> trace.SpanContext:
        asker, own = sys._getframe(1), self.__wrapped__.get_span_context()
        if randomness.picks_exemplars(asker) or not (step := self._self_find()):
            return own  # type: ignore[no-any-return]
        if not own.is_valid:
            guarded(randomness.draw_as_for_a_root)(asker)
        return step

    def __eq__(self, other: object) -> bool:
        """Log handlers ask whether it is the invalid span."""
        if other is trace.INVALID_SPAN and not randomness.picks_exemplars(sys._getframe(1)):
            return self.__wrapped__ is other and not self._self_find()
        return other is self or other is self.__wrapped__

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __copy__(self) -> Any:
        return copy.copy(self.__wrapped__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__wrapped__.__reduce_ex__(protocol)


def own_span() -> trace.Span:
    """The current span, as it would be without stepscope's steps."""
    span = trace.get_current_span()
    return span.__wrapped__ if type(span) is StepParent else span
