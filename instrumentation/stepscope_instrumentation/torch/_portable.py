"""Wrappers that can be pickled by value, and then hold nothing of stepscope's.

`torch.optim` deletes the names of its modules, so dill cannot refer to an optimizer's class. It
copies the class instead, with every method's code, globals and closure, and the global hooks.
"""

import builtins
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

from stepscope.instrumentation._internal import Activity, Function, local
from stepscope_instrumentation.torch._frames import is_tracing, wrapper


class LeftBehind(SimpleNamespace):
    """Holds all that a portable function needs of ours. In a copy it is None."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def portable(function: Any) -> Function:
    """The same function with no globals, so it can use only its closure."""
    names = {"__name__": __name__, "__builtins__": builtins}
    return wrapper(FunctionType(function.__code__, names, closure=function.__closure__))


def timed_portably(activity: Activity) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        ours, tracing = LeftBehind(local=local, activity=activity), is_tracing

        def call(*args: Any, **kwargs: Any) -> Any:
            if tracing() or ours is None:
                return original(*args, **kwargs)
            loop = ours.local.loop
            loop.enter(ours.activity)
            try:
                return original(*args, **kwargs)
            finally:
                loop.leave()

        return portable(call)

    return make
