"""Replaces functions by wrappers that pass for them, and undoes that."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from stepscope._runtime.guard import guarded
from stepscope._runtime.objects import fields

Function = Callable[..., Any]


class Replacements:
    def __init__(self) -> None:
        self.active = True
        self._undo: list[Callable[[], object]] = []

    def replace(self, owner: Any, name: str, make: Callable[[Function], Function]) -> None:
        """Put `make(function)`, a plain closure for speed, wherever the function is known.

        A function is pickled as the name under which it was defined, so that is one such place.
        """
        if isinstance(owner, type):
            owner = next(base for base in owner.__mro__ if name in vars(base))
        original = getattr(owner, name)
        wrapper = _disguise(make(original), original)
        self.put(owner, name, wrapper)
        for place, alias in _other_places(original, owner, name):
            if fields(place).get(alias) is original:
                self.put(place, alias, wrapper)

    def put(self, owner: Any, name: str, replacement: object) -> None:
        inherited = name not in vars(owner)
        stored = vars(owner).get(name)
        setattr(owner, name, replacement)

        def undo() -> None:
            if vars(owner).get(name) is not replacement:  # someone has wrapped ours in turn
                return
            if inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, stored)

        self.on_undo(undo)

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        self.active = False
        while self._undo:
            guarded(self._undo.pop())()


def _disguise(wrapper: Any, original: Function) -> Function:
    functools.update_wrapper(wrapper, original)
    if isinstance(original, FunctionType):
        wrapper.__kwdefaults__ = original.__kwdefaults__
        if not wrapper.__code__.co_argcount:
            wrapper.__defaults__ = original.__defaults__
        if not hasattr(original, "__wrapped__"):  # for `getfullargspec`, which does not unwrap
            wrapper.__signature__ = inspect.signature(original)
    return wrapper  # type: ignore[no-any-return]


def _other_places(function: Function, owner: Any, name: str) -> Iterator[tuple[Any, str]]:
    """Where it says that it was defined, and the public modules of its package."""
    home: Any = sys.modules.get(getattr(function, "__module__", None) or "")
    *parents, own_name = getattr(function, "__qualname__", name).split(".")
    for parent in parents:
        home = fields(home).get(parent)
    yield home, own_name
    if isinstance(owner, ModuleType) and "__path__" in vars(owner):
        package = owner.__name__.partition(".")[0]
        for path, module in list(sys.modules.items()):
            if path.partition(".")[0] == package and "._" not in path:
                yield module, name
