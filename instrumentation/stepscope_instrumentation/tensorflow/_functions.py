"""Calls of a `tf.function`: its tracing, its run, and the updates that its graph holds."""

import threading
from time import perf_counter
from types import ModuleType
from typing import Any

import tensorflow as tf

from stepscope.instrumentation import COMPILE, COMPUTE, Patches, guarded
from stepscope.instrumentation._internal import (
    Activity,
    Function,
    Loop,
    Role,
    local,
    names,
    runtime,
    runtime_metrics,
)
from stepscope_instrumentation.tensorflow import _graphs, _retracing, _updates
from stepscope_instrumentation.tensorflow._updates import inside

_MODULES = "python.eager.polymorphic_function"
_PART = "tf.function"
_LONG_TRACE = 0.5  # seconds
_TRAINING = Activity(names.COMPUTE, Role.TRAIN)
_INFERRING = Activity(names.COMPUTE, Role.INFER)


class _Call:
    """One call from eager code."""

    signature: Any = None  # of the first trace, if it traced
    tracing = 0.0
    running = 0.0
    optimizing = 0.0
    ran: _graphs.Contents | None = None

    def __init__(self, function: Any) -> None:
        self.function = function


class _Thread(threading.local):
    call: _Call | None = None
    tracing = False


_thread = _Thread()


def install(tensorflow: ModuleType, patches: Patches) -> None:
    patches.on_undo(_retracing.forget)
    for path, make in (
        ("polymorphic_function.Function.__call__", _call),
        ("concrete_function.ConcreteFunction.__call__", _call),
        ("concrete_function.ConcreteFunction._call_flat", _run),
        ("tracing_compilation._create_concrete_function", _trace),
    ):
        patches.wrap(tensorflow, f"{_MODULES}.{path}", make, _PART)


def _call(original: Function) -> Function:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _thread.call or not tf.executing_eagerly() or tf.config.functions_run_eagerly():
            return original(self, *args, **kwargs)
        loop, current = local.loop, _Call(self)
        own_phase = not (inside.tapes or inside.model or inside.update)
        if own_phase:
            loop.enter(COMPUTE)
        _thread.call = current
        try:
            result = original(self, *args, **kwargs)
        finally:
            _thread.call = None
            if own_phase:
                loop.leave()
        _finish(loop, current)
        return result

    return call


def _run(original: Function) -> Function:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        current, contents = _thread.call, _graphs.contents.get(self.graph)
        if not tf.executing_eagerly():
            if contents:
                _graphs.add_to_open_graphs(contents)
            return original(self, *args, **kwargs)
        if not current or _thread.tracing:
            return original(self, *args, **kwargs)
        loop = local.loop
        trains = contents and (contents.gradients or contents.optimizers)
        if trains:
            _updates.expect_steps(loop)
            if loop.calls_to_note and contents and contents.gradients:
                loop.note_model_call()
        own_phase = not (inside.tapes or inside.model or inside.update)
        if own_phase:
            loop.enter(_TRAINING if trains else _INFERRING)
        start = perf_counter()
        try:
            result = original(self, *args, **kwargs)
            current.running, current.ran = perf_counter() - start, contents
            if current.tracing:
                _note_first_run(loop, current)
            return result
        finally:
            if own_phase:
                loop.leave()

    return call


def _trace(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if _thread.tracing:
            return original(*args, **kwargs)
        loop, start = local.loop, perf_counter()
        loop.enter(COMPILE)
        _thread.tracing = True
        try:
            traced = original(*args, **kwargs)
        finally:
            _thread.tracing = False
            loop.leave()
        _note_trace(traced, perf_counter() - start)
        return traced

    return call


@guarded
def _note_trace(traced: Any, seconds: float) -> None:
    if current := _thread.call:
        current.tracing += seconds
        if current.signature is None:
            current.signature = traced.function_type
        if runtime().started or _updates.alive:  # or merely using TensorFlow would start a run
            runtime_metrics.update_graph_build_time(round(seconds * 1e6))
            if seconds > _LONG_TRACE:
                _graphs.note_unrolling(traced.graph)


@guarded
def _note_first_run(loop: Loop, current: _Call) -> None:
    """A new graph is optimized inside its first run, where only an estimate can part the two."""
    usual = _retracing.usual_run(current.function)
    current.optimizing = (
        min(current.running, current.tracing) if usual is None else max(current.running - usual, 0)
    )
    loop.backdate(COMPILE, current.optimizing)


@guarded
def _finish(loop: Loop, call: _Call) -> None:
    if call.tracing:
        _retracing.note_traced(call.function, call.signature, call.tracing + call.optimizing)
    else:
        _retracing.note_run(call.function, call.running)
    if call.ran and not inside.update:
        for key in call.ran.optimizers:
            _updates.leave(loop, key, _updates.enter(loop, key))
