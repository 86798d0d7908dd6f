"""Wrappers that can be pickled by value, and then hold nothing of stepscope's.

`torch.optim` deletes the names of its modules, so dill cannot refer to an optimizer's class. It
copies the class instead, with every method's code, globals and closure.
"""

import builtins
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from stepscope.instrumentation._internal import Function
from stepscope_instrumentation.torch._frames import is_tracing, wrapper


class _Measured(functools.partial[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def portable(make: Callable[[Function], Function]) -> Callable[[Function], Function]:
    def make_portable(original: Function) -> Function:
        measured: Function | None = _Measured(make(original))
        tracing = is_tracing

        def call(*args: Any, **kwargs: Any) -> Any:
            if tracing() or measured is None:
                return original(*args, **kwargs)
            return measured(*args, **kwargs)

        return _without_globals(call)

    return make_portable


def portable_hook(hook: Function) -> Function:
    """The same for a global hook of the optimizers, whose table is copied with their class."""
    measured: Function | None = _Measured(hook)
    tracing = is_tracing

    def call(optimizer: Any, args: Any, kwargs: Any) -> None:
        if not tracing() and measured is not None:
            measured(optimizer, args, kwargs)

    return _without_globals(call)


def _without_globals(function: Any) -> Function:
    names = {"__name__": __name__, "__builtins__": builtins}
    return wrapper(FunctionType(function.__code__, names, closure=function.__closure__))
