"""Calls of `fit`, `evaluate` and `predict` that do a batch or two, at a high fixed cost."""

import sys
import threading
from functools import partial
from time import perf_counter
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import (
    Function,
    local,
    locations,
    names,
    runtime,
    stacks,
    wrap_all,
)

_PART = "Keras's short calls"
_FEW_BATCHES = 2


class _Thread(threading.local):
    batches = 0
    in_batches = began = 0.0  # seconds


_thread = _Thread()


def install(keras: ModuleType, patches: Patches) -> None:
    for method, kind in (("fit", "train"), ("evaluate", "test"), ("predict", "predict")):
        batch = f"callbacks.CallbackList.on_{kind}_batch"
        hooks = {f"{batch}_begin": _counted, f"{batch}_end": _ended}
        # Without either, the batches would count as the call's fixed cost.
        if wrap_all(patches, keras, hooks, _PART):
            patches.wrap(keras, f"Model.{method}", partial(_timed, method=method), _PART)


def _counted(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        _thread.batches += 1
        _thread.began = perf_counter()
        return original(*args, **kwargs)

    return call


def _ended(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        _thread.in_batches += perf_counter() - _thread.began
        _thread.began = perf_counter()
        return original(*args, **kwargs)

    return call


def _timed(original: Function, method: str) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        start, batches = perf_counter() - _thread.in_batches, _thread.batches
        result = original(*args, **kwargs)
        if _thread.batches - batches <= _FEW_BATCHES:
            _record(method, max(perf_counter() - _thread.in_batches - start, 0.0))
        return result

    return call


@guarded
def _record(method: str, seconds: float) -> None:
    callers = stacks.from_frame(sys._getframe())
    if local.loop.trains and (place := locations.of_line(callers)):
        labels = (*place.labels()[:3], method)
        runtime().metrics.counter(names.SHORT_CALLS, *labels).increase_by(1)
        runtime().metrics.counter(names.SHORT_CALL_TIME, *labels).increase_by(seconds)
