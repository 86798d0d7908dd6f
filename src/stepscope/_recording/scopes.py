"""Scopes: named intervals that are always timed, and become spans as far as the budget goes."""

import functools
from contextvars import ContextVar
from time import perf_counter
from typing import TYPE_CHECKING, Any

from stepscope import _names as names
from stepscope._export.record import SpanRecord
from stepscope._metrics.cells import TotalCell
from stepscope._metrics.own import OwnMetrics
from stepscope._recording.loop import Loop
from stepscope._runtime.current import local, runtime
from stepscope._runtime.guard import guarded
from stepscope._text import exportable

if TYPE_CHECKING:
    from stepscope._export.spans import LiveSpan


MAX_KEPT = 2048  # scopes a thread, until their steps end

_innermost: "ContextVar[OpenScope | None]" = ContextVar("stepscope.scope", default=None)


class OpenScope:
    """One entry into a scope; `open_scope` makes it."""

    __slots__ = ("_live", "_loop", "_out_of_turn", "_outer", "_record", "_to_leave", "_unsent")
    _out_of_turn: bool
    _record: SpanRecord
    _to_leave: "LiveSpan | None"

    def __init__(self, name: str, attributes: dict[str, Any] | None) -> None:
        loop = local.loop
        if not (owner := loop.runtime).started:
            owner.start()
        outer = _innermost.get()
        if outer and outer._out_of_turn:  # it was closed from another thread or task
            outer._skip_those_out_of_turn()
            if outer._live and outer._to_leave and outer._live.is_current():
                outer._to_leave.leave()
            outer = outer._outer
        self._outer: OpenScope | None = outer
        if outer and outer._record.end:  # this task has outlived the scope that started it
            outer = None
        self._live: LiveSpan | None = None
        self._unsent = self._out_of_turn = False
        # A thread that was handed this context, as by `asyncio.to_thread`, works for its step.
        self._loop: Loop | None = loop if loop.keeps_scopes else outer._loop if outer else None
        self._record = SpanRecord(
            name, 0.0, 0.0, attributes, None, outer._record if outer else None
        )
        if self._loop is None and (tracers := owner.output.tracers()):
            if (outer and outer._unsent) or not owner.loops.span_budget.spend():
                self._unsent = True
            else:
                self._live = owner.output.sinks.spans.begin(tracers, name, attributes)
        self._to_leave = self._live
        _innermost.set(self)
        self._record.start = perf_counter()

    @guarded
    def close(self, error: type[BaseException] | None = None) -> None:
        record = self._record
        record.end = perf_counter()
        if error and issubclass(error, Exception):
            record.error = error.__qualname__
        self._skip_those_out_of_turn()
        if _innermost.get() is self:
            _innermost.set(self._outer)
            if self._to_leave:
                self._to_leave.leave()
        else:  # it was held open across a `yield`
            self._out_of_turn = True
            record.parent = None
        seconds, calls = _cells(runtime().metrics, record.name)
        seconds.increase_by(record.end - record.start)
        calls.increase_by(1)
        if self._live:
            self._live.end(record.error)
        elif self._loop:
            _keep(self._loop, record)
        elif self._unsent:
            _count_dropped()

    def _skip_those_out_of_turn(self) -> None:
        """Take over the leaving of enclosing scopes that could not leave when they closed."""
        while (outer := self._outer) and outer._out_of_turn:
            self._outer, self._to_leave = outer._outer, outer._to_leave or self._to_leave


_open_guarded = guarded(OpenScope)


def open_scope(name: str, attributes: dict[str, Any] | None = None) -> OpenScope | None:
    """Enter a scope. The result is None after a fault of ours, and needs no closing then."""
    return _open_guarded(_span_name(name), attributes)


def _keep(loop: Loop, record: SpanRecord) -> None:
    if len(loop.kept) < MAX_KEPT:
        loop.kept.append(record)
        if len(loop.kept) == MAX_KEPT // 4:
            loop.steps_until_batch = 0
    else:
        _count_dropped()


def _count_dropped() -> None:
    runtime().metrics.counter(names.DROPPED, "spans", "budget").increase_by(1)


_span_name = functools.lru_cache(maxsize=1024)(exportable)


@functools.lru_cache(maxsize=1024)
def _cells(metrics: OwnMetrics, name: str) -> tuple[TotalCell, TotalCell]:
    return metrics.counter(names.SCOPE_TIME, name), metrics.counter(names.SCOPE_CALLS, name)


def leave_all_scopes() -> None:
    """Or a forked loader worker would keep its scopes for the parent's step."""
    _innermost.set(None)
