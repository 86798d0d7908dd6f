"""`step`, `phase` and `scope`: for loops that no instrumentor recognises, and for more detail."""

import operator
import weakref
from types import TracebackType

from stepscope import _names as names
from stepscope._metrics.cells import as_text
from stepscope._steps import watch  # noqa: F401  (starts with the first step)
from stepscope._steps.activities import MARKED, Authority, Mark
from stepscope._steps.blocks import Block
from stepscope._steps.scopes import OpenScope, open_scope
from stepscope._steps.track import Track, local
from stepscope._telemetry import session

_FAILED = Mark(Authority.USER, count=0)


class step(Block[None]):
    """Marks the end of a training step, and turns the detection of steps off.

    The step runs from the end of the one before, so a batch fetched just outside the block is
    part of it. A block that raises is not counted. `samples` is the size of its batch.
    """

    __slots__ = ("__weakref__", "_mark", "_track")

    def __init__(self, *, samples: int | None = None) -> None:
        if samples is not None and (samples := operator.index(samples)) < 0:
            raise ValueError(f"samples cannot be negative, but is {samples}")
        self._mark = Mark(Authority.USER, samples=samples)
        self._track: Track | None = None

    def __enter__(self) -> "step":
        track = local.track
        outermost = track.marked and track.marked()
        if outermost is None:
            if not session.started:
                session.start()
            track.begin_step(Authority.USER)
            track.keeps_scopes, self._track = True, track
            track.marked, track.marked_depth = weakref.ref(self), 1
        elif outermost is self:
            track.marked_depth += 1
        return self

    def __exit__(
        self,
        error: type[BaseException] | None,
        value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # A generator may have taken the block to another thread.
        for track in (local.track, self._track):
            if track and track.marked and track.marked() is self:
                track.marked_depth -= 1
                if not track.marked_depth:
                    track.marked, track.keeps_scopes = None, False
                    track.end_step(_FAILED if error else self._mark)
                return

    def _for_call(self) -> "step":
        return step(samples=self._mark.samples)


class phase(Block[Track]):
    """Counts the time inside it under one of the phases, such as `data` or `forward`."""

    __slots__ = ("_activity",)

    def __init__(self, name: str) -> None:
        if as_text(name, "a phase") not in MARKED:
            raise ValueError(
                f"{name!r} is not a phase; the phases are {', '.join(names.PHASES)}. "
                "For a name of your own, use stepscope.scope()."
            )
        self._activity = MARKED[name]

    def _begin(self) -> Track:
        track = local.track
        track.enter(self._activity)
        return track

    def _end(self, track: Track, error: type[BaseException] | None) -> None:
        track.leave()


class scope(Block[OpenScope]):
    """Times a part of the code under a name of your own, and traces it as a span."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = as_text(name, "a scope's name")

    def _begin(self) -> OpenScope | None:
        return open_scope(self._name)

    def _end(self, entered: OpenScope, error: type[BaseException] | None) -> None:
        entered.close(error)
