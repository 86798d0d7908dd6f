"""The device, the size and the modes of the model that a loop trains."""

import math
from collections import Counter
from types import ModuleType
from typing import Any

import tensorflow as tf

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import Loop, has, listen, names, runtime
from stepscope_instrumentation.tensorflow import _updates


def install(tensorflow: ModuleType, patches: Patches) -> None:
    listen(patches, runtime().listeners.probes, _describe)


def _describe(loop: Loop) -> None:
    known = [_updates.alive[key] for key in list(loop.trials.optimizers) if key in _updates.alive]
    trained = [v for each in known for v in _updates.variables_of(each.reference())]
    # On another back end, Keras's variables are not TensorFlow's.
    variables = [v if isinstance(v, tf.Variable) else _value(v) for v in trained]
    variables = [variable for variable in variables if isinstance(variable, tf.Variable)]
    if not variables:
        return
    table, seconds = loop.publisher.model, loop.publisher.phase_seconds
    table.note_modes(
        functions_run_eagerly=tf.config.functions_run_eagerly(),
        eager_step=seconds.get(names.BACKWARD, 0.0) > 0,
    )
    places = Counter[tuple[str, str]]()
    for variable in variables:
        device = variable.device.rpartition("device:")[2].lower().removesuffix(":0")
        places[device, variable.dtype.name] += math.prod(variable.shape)
    device, precision = max(places, key=places.__getitem__)
    table.describe(device=device)
    if device.partition(":")[0] not in ("", "cpu"):
        loop.runtime.loops.note_clock(names.HOST_CLOCK)
    table.suggest(precision=precision, trainable=places.total())


def _value(variable: Any) -> Any:
    is_shown = has(variable, "_value", otherwise="TensorFlow's models are not described")
    return variable._value if is_shown else None
