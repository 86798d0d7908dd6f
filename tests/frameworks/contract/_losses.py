"""Makes a framework's name vanish for stepscope alone, as if a release had renamed it."""

import contextlib
import inspect
import sys
from types import ModuleType
from unittest import mock

from stepscope.instrumentation import _lookups

_child = _lookups._child
_IMMUTABLE = 1 << 8  # a flag of types that are written in C


def _caller():
    """The module that asks, past those that only look names up."""
    frame = sys._getframe(2)
    while frame.f_globals["__name__"].startswith("stepscope.instrumentation."):
        frame = frame.f_back
    return frame.f_globals["__name__"]


def _place(owner):
    return owner if isinstance(owner, type | ModuleType) else type(owner)


def noting(asked, framework):
    """Fills `asked` with the private names that an instrumentor checks, and all that it patches."""
    look_up, steps = _lookups.look_up, []

    def child(owner, name):
        steps.append((_place(owner), name))
        return _child(owner, name)

    def noted(root, path, otherwise):
        steps.clear()
        found = look_up(root, path, otherwise)
        if _caller().startswith(f"stepscope_instrumentation.{framework}"):
            for place, name in steps:
                if _is_private(name) or (place, name) == steps[-1]:
                    asked[f"{place.__name__}.{name}"] = place, name
        return found

    stack = contextlib.ExitStack()
    stack.enter_context(mock.patch.multiple(_lookups, _child=child, look_up=noted))
    stack.enter_context(mock.patch("stepscope.instrumentation._patches.look_up", noted))
    return stack


def _is_private(name):
    return name.startswith("_") and not name.endswith("__")


class _Hidden:
    """So that a use which skips the check fails too."""

    def __init__(self, kind, name):
        self._name, self._original = name, inspect.getattr_static(kind, name, _lookups.GONE)

    def __get__(self, instance, kind):
        if not sys._getframe(1).f_globals["__name__"].startswith("stepscope"):
            if self._name in getattr(instance, "__dict__", ()):
                return vars(instance)[self._name]
            if hasattr(self._original, "__get__"):
                return self._original.__get__(instance, kind)
            if self._original is not _lookups.GONE:
                return self._original
        raise AttributeError(self._name)

    def __set__(self, instance, value):
        vars(instance)[self._name] = value


@contextlib.contextmanager
def losing(place, name):
    def child(owner, wanted):
        is_lost = wanted == name and _place(owner) is place
        return _lookups.GONE if is_lost else _child(owner, wanted)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(_lookups, "_child", child))
        if _is_private(name) and type(place) is ModuleType:
            place.__class__ = type("module", (ModuleType,), {name: _Hidden(ModuleType, name)})
            stack.callback(setattr, place, "__class__", ModuleType)
        elif _is_private(name) and isinstance(place, type) and not place.__flags__ & _IMMUTABLE:
            stack.enter_context(mock.patch.object(place, name, _Hidden(place, name), create=True))
        yield
