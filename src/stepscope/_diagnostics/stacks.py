"""Reads another thread's stack without disturbing it."""

import gc
import itertools
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

MAX_DEPTH = 256

_call = operator.methodcaller("__call__")
_FACTS = operator.attrgetter("f_code", "f_lasti", "f_lineno", "f_globals")


class Frame(NamedTuple):
    """What we keep of a frame: never the frame itself, which would keep its variables alive."""

    code: CodeType
    offset: int
    line: int
    module: str


Stack = list[Frame]  # innermost first


def can_read_other_threads() -> bool:
    """Without the GIL, frames change while they are being read."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def of_thread(thread_id: int) -> Stack:
    return of_threads([thread_id])[thread_id] if can_read_other_threads() else []


def of_threads(thread_ids: Sequence[int], first: Iterable[object] = ()) -> dict[int, Stack]:
    """They are read right after `first` has run to its end, if that is made of C functions."""
    getters = [operator.methodcaller("get", thread_id) for thread_id in thread_ids]
    innermost = [map(get, _calls(sys._current_frames)) for get in getters]
    return dict(zip(thread_ids, _walk(innermost, first), strict=True))


def from_frame(frame: FrameType | None) -> Stack:
    return _walk([[frame]])[0]


def from_top_level(stack: Stack) -> Stack:
    """Outermost first, from the script or the cell: a notebook's own loop never ends."""
    top = next((n for n, frame in enumerate(stack) if frame.code.co_name == "<module>"), len(stack))
    return stack[top::-1]


def _walk(
    innermost: Sequence[Iterable[FrameType | None]], first: Iterable[object] = ()
) -> list[Stack]:
    """All frames are read and let go of in one C call, in which no other thread runs.

    A frame that was still held when its function returned would keep the job's variables alive.
    And on CPython 3.11 a finalizer in the middle of a walk can free the frames under it, so the
    collector is paused within that same call.
    """
    read: list[list[Any]] = [[] for _ in innermost]
    was_collecting: list[bool] = []
    resume = map(_call, itertools.compress([gc.enable], was_collecting))
    steps = itertools.chain(
        first,
        map(was_collecting.append, _calls(gc.isenabled)),
        _calls(gc.disable),
        *map(_reading, innermost, read),
        resume,
    )
    try:
        deque(steps, maxlen=0)
    finally:
        deque(resume, maxlen=0)  # if an audit hook has refused the walk
    return [list(itertools.starmap(_frame, facts[:MAX_DEPTH])) for facts in read]


def _reading(innermost: Iterable[FrameType | None], into: list[Any]) -> Iterator[None]:
    path: Iterator[Any] = itertools.chain(innermost, itertools.repeat("f_back"))
    outwards = itertools.takewhile(bool, itertools.accumulate(path, getattr))
    return map(into.append, map(_FACTS, outwards))


def _frame(code: CodeType, offset: int, line: int | None, names: dict[str, Any]) -> Frame:
    return Frame(code, offset, line or 0, dict.get(names, "__name__") or "")


def _calls(function: Callable[[], Any]) -> Iterator[Any]:
    return map(_call, [function])
