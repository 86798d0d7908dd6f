"""Each run of a model is a scope: always timed, and a span as far as the budget goes."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import Function, names, open_scope

# None of these calls another, so no run is counted twice.
_RUNNERS = {
    "interpreter": ("Interpreter.invoke", "SignatureRunner.__call__"),
    "compiled_model": ("CompiledModel.run_by_index", "CompiledModel.run_by_name"),
}


def install(module: ModuleType, patches: Patches) -> None:
    for path in _RUNNERS[module.__name__.rpartition(".")[2]]:
        patches.wrap(module, path, _scoped(path), f"LiteRT's {path}")


def _scoped(path: str) -> Callable[[Function], Function]:
    attributes = {names.FUNCTION: path}

    def make(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            scope, failure = open_scope(names.INVOKE_SPAN, attributes), None
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                failure = type(error)
                raise
            finally:
                if scope:
                    scope.close(failure)

        return call

    return make
