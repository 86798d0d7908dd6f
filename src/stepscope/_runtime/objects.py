"""Looks at the job's objects, and keeps notes on them, without running their code."""

import functools
import weakref
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

V = TypeVar("V")


def fields(thing: object) -> Mapping[str, Any]:
    """Its own attributes, past any property, `__getattr__` or `__getattribute__`."""
    try:
        found: Mapping[str, Any] = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}
    return found


class Notes(Generic[V]):
    """A value for each object, while it lives. A `WeakKeyDictionary` would call its `__hash__`."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], V]] = {}

    def get(self, thing: object) -> V | None:
        entry = self._entries.get(id(thing))
        return entry[1] if entry else None

    def set(self, thing: object, value: V) -> None:
        """An object that takes no weak reference gets no note."""
        if type(thing).__weakrefoffset__:
            self._entries[id(thing)] = (forgetful_ref(thing, self._entries), value)

    def __len__(self) -> int:
        return len(self._entries)


def forgetful_ref(thing: object, by_id: dict[int, Any]) -> "weakref.ref[Any]":
    """A weak reference that takes the object's id out of `by_id` when it dies.

    The callback is no Python function, which could fail late in the interpreter's shutdown.
    """
    return weakref.ref(thing, functools.partial(by_id.pop, id(thing)))
