"""`step`, `phase` and `scope`: for loops that no instrumentor recognises, and for more detail."""

import operator
import weakref
from types import TracebackType

from stepscope import _names as names
from stepscope._metrics.cells import as_text
from stepscope._recording.blocks import Block
from stepscope._recording.events import MARKED, Authority, Mark
from stepscope._recording.loop import Loop
from stepscope._recording.scopes import OpenScope, open_scope
from stepscope._runtime.current import local

_FAILED = Mark(Authority.USER, count=0)


class step(Block[None]):
    """Marks the end of a training step, and turns the detection of steps off.

    The step runs from the end of the one before, so a batch fetched just outside the block is
    part of it. A block that raises is not counted. `samples` is the size of its batch.
    """

    __slots__ = ("__weakref__", "_loop", "_mark")

    def __init__(self, *, samples: int | None = None) -> None:
        if samples is not None and (samples := operator.index(samples)) < 0:
            raise ValueError(f"samples cannot be negative, but is {samples}")
        self._mark = Mark(Authority.USER, samples=samples)
        self._loop: Loop | None = None

    def __enter__(self) -> "step":
        loop = local.loop
        outermost = loop.marked and loop.marked()
        if outermost is None:
            if not loop.runtime.started:
                loop.runtime.start()
            loop.begin_step(Authority.USER)
            loop.keeps_scopes, self._loop = True, loop
            loop.marked, loop.marked_depth = weakref.ref(self), 1
        elif outermost is self:
            loop.marked_depth += 1
        return self

    def __exit__(
        self,
        error: type[BaseException] | None,
        value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # A generator may have taken the block to another thread.
        for loop in (local.loop, self._loop):
            if loop and loop.marked and loop.marked() is self:
                loop.marked_depth -= 1
                if not loop.marked_depth:
                    loop.marked, loop.keeps_scopes = None, False
                    loop.end_step(_FAILED if error else self._mark)
                return

    def _for_call(self) -> "step":
        return step(samples=self._mark.samples)


class phase(Block[Loop]):
    """Counts the time inside it under one of the phases, such as `data` or `forward`."""

    __slots__ = ("_activity",)

    def __init__(self, name: str) -> None:
        if as_text(name, "a phase") not in MARKED:
            raise ValueError(
                f"{name!r} is not a phase; the phases are {', '.join(names.PHASES)}. "
                "For a name of your own, use stepscope.scope()."
            )
        self._activity = MARKED[name]

    def _begin(self) -> Loop:
        loop = local.loop
        loop.enter(self._activity)
        return loop

    def _end(self, loop: Loop, error: type[BaseException] | None) -> None:
        loop.leave()


class scope(Block[OpenScope]):
    """Times a part of the code under a name of your own, and traces it as a span."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = as_text(name, "a scope's name")

    def _begin(self) -> OpenScope | None:
        return open_scope(self._name)

    def _end(self, entered: OpenScope, error: type[BaseException] | None) -> None:
        entered.close(error)
