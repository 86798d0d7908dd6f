"""Checkpoints and saved models."""

from types import ModuleType
from typing import Any

import tensorflow as tf

from stepscope.instrumentation import CHECKPOINT, Patches, timed
from stepscope.instrumentation._internal import Function

_PART = "saving in TensorFlow"


def install(tensorflow: ModuleType, patches: Patches) -> None:
    patches.wrap(tensorflow, "train.Checkpoint.save", _save, _PART)
    # Under `write`, and under each call of `CheckpointManager.save` that really saves.
    patches.wrap(tensorflow, "train.Checkpoint._write", _save, _PART)
    # Under `tf.saved_model.save`, which has several public names.
    patches.wrap(tensorflow, "python.saved_model.save.save_and_return_nodes", _save, _PART)


def _save(original: Function) -> Function:
    checkpoint = timed(CHECKPOINT)(original)

    def call(*args: Any, **kwargs: Any) -> Any:
        return (checkpoint if tf.executing_eagerly() else original)(*args, **kwargs)

    return call
