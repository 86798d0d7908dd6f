"""Forward and backward passes: what a `GradientTape` records, and its `gradient`."""

from types import ModuleType
from typing import Any

import tensorflow as tf

from stepscope.instrumentation import BACKWARD, FORWARD, Patches, timed
from stepscope.instrumentation._internal import Function, local, wrap_all
from stepscope_instrumentation.tensorflow._graphs import Contents, add_to_open_graphs
from stepscope_instrumentation.tensorflow._updates import expect_steps, inside


def install(tensorflow: ModuleType, patches: Patches) -> None:
    recording = {"GradientTape.__enter__": _enter, "GradientTape.__exit__": _exit}
    wrap_all(patches, tensorflow, recording, "the forward pass")
    patches.wrap(tensorflow, "GradientTape.gradient", _gradient, "the backward pass")


def _enter(original: Function) -> Function:
    def call(self: Any) -> Any:
        result = original(self)
        if tf.executing_eagerly():
            loop = local.loop
            expect_steps(loop)
            loop.enter(FORWARD)
            inside.tapes.add(id(self))
        return result

    return call


def _exit(original: Function) -> Function:
    def call(self: Any, *error: Any) -> Any:
        if id(self) in inside.tapes:
            inside.tapes.remove(id(self))
            local.loop.leave()
        return original(self, *error)

    return call


def _gradient(original: Function) -> Function:
    backward = timed(BACKWARD)(original)

    def call(*args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly():
            return backward(*args, **kwargs)
        add_to_open_graphs(Contents(gradients=True))
        return original(*args, **kwargs)

    return call
