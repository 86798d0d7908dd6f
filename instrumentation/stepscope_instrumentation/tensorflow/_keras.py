"""Keras's optimizers and layers, as a loop of the user's own calls them on TensorFlow."""

from types import ModuleType
from typing import Any

from stepscope.instrumentation import FORWARD, Patches
from stepscope.instrumentation._internal import INFERENCE, Function, local
from stepscope_instrumentation.tensorflow import _updates
from stepscope_instrumentation.tensorflow._updates import inside

_OPTIMIZER = "src.optimizers.base_optimizer.BaseOptimizer"
_PART = "a Keras optimizer's update"


def install(keras: ModuleType, patches: Patches) -> None:
    if keras.backend.backend() != "tensorflow":
        return
    patches.on_undo(_updates.alive.clear)
    patches.wrap(keras, f"{_OPTIMIZER}.__init__", _construct, _PART)
    patches.wrap(keras, f"{_OPTIMIZER}.apply", _apply, _PART)
    # It has its own `apply`, and an update that it skips still ends the step.
    patches.wrap(keras, "optimizers.LossScaleOptimizer.apply", _apply, _PART)
    patches.wrap(keras, "layers.Layer.__call__", _call_layer, "evaluation in eager loops")


def _construct(original: Function) -> Function:
    def call(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _updates.set_up(self)

    return call


def _apply(original: Function) -> Function:
    # Not at the top, because Keras may be running on another back end.
    import tensorflow as tf

    from stepscope_instrumentation.tensorflow._graphs import Contents, add_to_open_graphs

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if inside.update:
            return original(self, *args, **kwargs)
        optimizer = getattr(self, "inner_optimizer", self)
        if id(optimizer) not in _updates.alive:
            _updates.remember(optimizer)
        if optimizer is not self:
            _updates.alive.pop(id(self), None)
        loop, eager = local.loop, tf.executing_eagerly()
        updates = eager and _updates.enter(loop, id(optimizer))
        inside.update = True
        try:
            return original(self, *args, **kwargs)
        finally:
            inside.update = False
            if eager:
                _updates.leave(loop, id(optimizer), updates)
            else:
                add_to_open_graphs(Contents(optimizers={id(optimizer): None}))

    return call


def _call_layer(original: Function) -> Function:
    import tensorflow as tf

    def call(*args: Any, **kwargs: Any) -> Any:
        if inside.model or not args or not tf.executing_eagerly():
            return original(*args, **kwargs)
        loop = local.loop
        if inside.tapes:
            if loop.calls_to_note:
                loop.note_model_call()
            loop.enter(FORWARD, id(args[0]))
        else:
            loop.enter(INFERENCE, id(args[0]) if kwargs.get("training") is False else None)
        inside.model = True
        try:
            return original(*args, **kwargs)
        finally:
            inside.model = False
            loop.leave()

    return call
