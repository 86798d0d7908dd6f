"""Tells a function's first trace from a later one, and says what changed."""

import inspect
import weakref
from dataclasses import dataclass
from typing import Any

from stepscope.instrumentation._internal import locations, record_compilation
from stepscope_instrumentation.tensorflow._graphs import place_of


@dataclass
class _History:
    signature: Any
    last_run: float | None = None  # of a graph that had run before


_histories: "weakref.WeakKeyDictionary[Any, _History]" = weakref.WeakKeyDictionary()
_traced_code: set[locations.Location] = set()


def usual_run(function: Any) -> float | None:
    history = _histories.get(function)
    return history.last_run if history else None


def note_run(function: Any, seconds: float) -> None:
    if history := _histories.get(function):
        history.last_run = seconds


def note_traced(function: Any, signature: Any, seconds: float) -> None:
    place = place_of(function) if hasattr(function, "python_function") else None
    if not place:
        return
    if history := _histories.get(function):
        record_compilation(place, seconds, True, _difference(history.signature, signature))
        history.signature = signature
        return
    _histories[function] = _History(signature)
    again = place in _traced_code and _is_users_plain_function(function.python_function)
    _traced_code.add(place)
    record_compilation(place, seconds, again, "it was wrapped in a new tf.function")


def forget() -> None:
    _histories.clear()
    _traced_code.clear()


def _is_users_plain_function(function: Any) -> bool:
    """Each instance rightly has its own copy of a method, and each Keras model its own steps."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return False
    code = function.__code__
    return locations.is_users(code) and code.co_varnames[:1] != ("self",)


def _difference(before: Any, after: Any) -> str:
    """Names, shapes and types only: a signature also holds the values of Python arguments."""
    for name, parameter in after.parameters.items():
        if name not in before.parameters:
            return f"it was given the new argument {name}"
        old, new = before.parameters[name].type_constraint, parameter.type_constraint
        if old == new:
            continue
        old_tensors, new_tensors = old.flatten(), new.flatten()
        if len(old_tensors) != len(new_tensors):
            return f"the length of the argument {name} changed"
        for was, now in zip(old_tensors, new_tensors, strict=True):
            if was.dtype != now.dtype:
                return f"the dtype of {name} changed from {was.dtype.name} to {now.dtype.name}"
            if was.shape != now.shape:
                return f"the shape of {name} changed from {was.shape} to {now.shape}"
        return f"the argument {name} was another Python value or object"
    return ""
