"""Hooks `fit`, `evaluate` and saving.

A callback of ours would turn asynchronous dispatch off, so the list of callbacks is wrapped.
"""

import inspect
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepscope.instrumentation import CHECKPOINT, EVALUATION, Patches, guarded, timed
from stepscope.instrumentation._internal import (
    Function,
    Loop,
    declare_inference,
    has,
    listen,
    local,
    runtime,
    wrap_all,
)
from stepscope_instrumentation.keras import _calls, _sources
from stepscope_instrumentation.keras._batches import Batches, Tally
from stepscope_instrumentation.keras._fit import Fit

_STEPS = "Keras's training step"
_DATA = "Keras's wait for data"
_SAVING = "Keras's saving"
_EVENT = "callbacks.CallbackList.on"
_FETCHING_IN_PYTHON = {"jax": "JAXEpochIterator", "torch": "TorchEpochIterator"}


class _Thread(threading.local):
    fit: Fit | None = None


_thread = _Thread()


def install(keras: ModuleType, patches: Patches) -> None:
    steps = {
        "Model.fit": _fit,
        f"{_EVENT}_train_begin": _around(after=Fit.begin_training),
        f"{_EVENT}_epoch_begin": _around(before=Fit.begin_epoch),
        f"{_EVENT}_train_batch_begin": _around(after=Fit.begin_batch),
        f"{_EVENT}_train_batch_end": _around(Fit.stop_computing, Fit.end_batch),
        f"{_EVENT}_epoch_end": _around(before=Fit.stop_computing),
    }
    wrap_all(patches, keras, steps, _STEPS)  # or they are left to be detected
    patches.wrap(keras, "Model.evaluate", _evaluate, "Keras's evaluation")
    patches.wrap(keras, "Model.predict", _predict, _STEPS)
    for path in ("Model.save", "Model.save_weights", "Model.export"):
        patches.wrap(keras, path, timed(CHECKPOINT), _SAVING)
    patches.wrap(keras, "saving.save_model", timed(CHECKPOINT), _SAVING)
    patches.wrap(keras, "saving.save_weights", timed(CHECKPOINT), _SAVING)
    patches.wrap(keras, f"{_EVENT}_predict_batch_end", _predicted, _STEPS)
    _calls.install(keras, patches)
    _sources.install(keras, patches)
    _install_back_end(keras, patches)
    listen(patches, runtime().listeners.probes, _describe)


def _install_back_end(keras: ModuleType, patches: Patches) -> None:
    name = keras.config.backend()
    path = f"src.backend.{name}.trainer"
    if name in _FETCHING_IN_PYTHON:
        patches.wrap(keras, f"{path}.{_FETCHING_IN_PYTHON[name]}._get_iterator", _batches, _DATA)
    elif name == "tensorflow":
        patches.wrap(keras, f"{path}.TFEpochIterator.__iter__", _epoch, "a short group of steps")
    trainer = sys.modules.get(f"keras.{path}")
    if name == "jax" and (jit := getattr(trainer, "jit", None)):
        jax = sys.modules["jax"]
        # Keras keeps the `jax.jit` of the time of its import, which may have been before our hook.
        if inspect.unwrap(jit) is inspect.unwrap(jax.jit):
            patches.put(trainer, "jit", lambda *args, **options: jax.jit(*args, **options))


def _describe(loop: Loop) -> None:
    if fit := _thread.fit:
        fit.describe()


def _fit(original: Function) -> Function:
    begin = guarded(Fit)

    def call(*args: Any, **kwargs: Any) -> Any:
        local.loop.setting_up()
        outer, fit = _thread.fit, args and begin(args[0])
        # A model that is fitted by another's callback, such as a probe, makes no steps.
        if outer or not fit:
            return _aside(original)(*args, **kwargs)
        fit.choose_loop()
        _thread.fit = fit
        try:
            return original(*args, **kwargs)
        finally:
            _thread.fit = None
            fit.end()

    return call


def _evaluate(original: Function) -> Function:
    return _aside(timed(EVALUATION)(original))


def _predict(original: Function) -> Function:
    aside = _aside(original)

    def call(*args: Any, **kwargs: Any) -> Any:
        if _thread.fit or not (inference := declare_inference(local.loop)):
            return aside(*args, **kwargs)
        try:
            inference.is_in_call = True
            return original(*args, **kwargs)
        finally:
            inference.is_in_call = False

    return call


def _predicted(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        loop = local.loop
        if loop.inference and loop.inference.is_in_call:
            loop.inference.note_pass(0)
            loop.look_back()
        return original(*args, **kwargs)

    return call


def _aside(original: Function) -> Function:
    """What happens in the call is no part of the `fit` around it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not (fit := _training()):
            return original(*args, **kwargs)
        fit.stop_computing()
        fit.is_aside = True
        try:
            return original(*args, **kwargs)
        finally:
            fit.is_aside = False

    return call


def _training() -> Fit | None:
    fit = _thread.fit
    return None if fit is None or fit.is_aside else fit


def _around(
    before: Callable[[Fit], object] | None = None, after: Callable[[Fit], object] | None = None
) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not (fit := _training()):
                return original(*args, **kwargs)
            if before:
                before(fit)
            fit.is_aside = True  # a callback may itself be a list of callbacks
            try:
                result = original(*args, **kwargs)
            finally:
                fit.is_aside = False
            if after:
                after(fit)
            return result

        return call

    return make


def _batches(original: Function) -> Function:
    watched = guarded(Batches)

    def call(self: Any) -> Any:
        source = original(self)
        if not has(
            self, "data_adapter", "steps_per_execution", otherwise=f"{_DATA} is not measured"
        ):
            return source
        if fit := _training():
            return watched(source, self, fit.tally) or source
        is_measured = _thread.fit or local.loop.inference
        return (watched(source, self, Tally()) if is_measured else None) or source

    return call


def _epoch(original: Function) -> Function:
    def call(self: Any) -> Any:
        if fit := _training():
            fit.epochs = self
        return original(self)

    return call
