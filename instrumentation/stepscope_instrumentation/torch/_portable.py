"""Wrappers that can be pickled by value, and then hold nothing of stepscope's.

`torch.optim` deletes the names of its modules, so dill cannot refer to an optimizer's class. It
copies the class instead, with every method's code, globals and closure.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from stepscope_instrumentation._patches import Function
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

        no_globals = {"__name__": __name__}
        return wrapper(FunctionType(call.__code__, no_globals, closure=call.__closure__))

    return make_portable
