"""The base of everything that is both a `with` block and a decorator."""

import functools
import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from types import TracebackType
from typing import Any, ClassVar, Generic, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S")
B = TypeVar("B", bound="Block[Any]")

# A block's only open entry is kept by the block, so that any thread can end it, as happens when
# a generator moves between threads. Entries that overlap it belong to their thread or task.
_sole: "dict[Block[Any], tuple[Any]]" = {}
_overlapping: "ContextVar[tuple[tuple[Block[Any], Any], ...]]" = ContextVar(
    "stepscope.blocks", default=()
)


class Block(Generic[S]):
    """Each entry has its own state, so one object serves threads, tasks and recursion."""

    __slots__ = ()
    _follows_generators: ClassVar[bool] = True

    def _begin(self) -> S | None:
        """The state of a new entry, or None if there will be nothing to end."""
        raise NotImplementedError

    def _end(self, state: S, error: type[BaseException] | None) -> None:
        raise NotImplementedError

    def _for_call(self) -> "Block[S]":
        return self

    def __enter__(self: B) -> B:
        entry = (self._begin(),)
        entries = _overlapping.get()
        if entries or _sole.setdefault(self, entry) is not entry:
            _overlapping.set((*entries, (self, entry[0])))
        return self

    def __exit__(
        self,
        error: type[BaseException] | None,
        value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        entry = _take_overlapping(self) if _overlapping.get() else None
        (state,) = entry or _sole.pop(self, (None,))
        if state is not None:
            self._end(state, error)

    def __call__(self, function: F) -> F:
        """Run each call, each run of a coroutine or each advance of a generator in the block."""

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._for_call():
                return function(*args, **kwargs)

        async def run(*args: Any, **kwargs: Any) -> Any:
            with self._for_call():
                return await function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from _Advancing(self, function(*args, **kwargs)))

        wrapper = run if inspect.iscoroutinefunction(function) else call
        if self._follows_generators and inspect.isgeneratorfunction(function):
            wrapper = generate
        return cast(F, functools.wraps(function)(wrapper))


def _take_overlapping(block: Block[Any]) -> tuple[Any] | None:
    entries = _overlapping.get()
    # Nearly always the last, but a suspended generator can leave its block open.
    for index in range(len(entries) - 1, -1, -1):
        if entries[index][0] is block:
            _overlapping.set(entries[:index] + entries[index + 1 :])
            return (entries[index][1],)
    return None


class _Advancing(Generator[Any, Any, Any]):
    """A generator that is inside the block while it runs, and not while its consumer does."""

    def __init__(self, block: Block[Any], generator: Generator[Any, Any, Any]) -> None:
        self._block = block
        self._generator = generator

    def send(self, value: Any) -> Any:
        return self._advance(self._generator.send, value)

    def throw(self, *error: Any) -> Any:
        return self._advance(self._generator.throw, *error)

    def close(self) -> None:
        self._generator.close()

    def _advance(self, resume: Callable[..., Any], *args: Any) -> Any:
        with self._block:
            try:
                return resume(*args)
            except StopIteration as stop:  # no error, so the block must not see it
                result = stop.value
        raise StopIteration(result)
