"""Optimizer updates, which end steps."""

import threading
import weakref
from dataclasses import dataclass
from typing import Any

from stepscope.instrumentation import OPTIMIZER, guarded
from stepscope.instrumentation._internal import (
    UPDATE,
    Loop,
    Notes,
    fields,
    forgetful_ref,
    has,
    local,
)


@dataclass
class _Optimizer:
    reference: "weakref.ref[Any]"
    calls_per_update: int  # a Keras optimizer can accumulate gradients itself
    calls: int = 0
    follows_training: int | None = None  # on the thread with this id, where it was made after some


class _Open(threading.local):
    """What this thread is inside of."""

    model = False
    update = False

    def __init__(self) -> None:
        self.tapes: set[int] = set()  # ids


alive: dict[int, _Optimizer] = {}
inside = _Open()
_trained_variables: Notes[bool] = Notes()


@guarded
def remember(optimizer: Any) -> None:
    calls_per_update = fields(optimizer).get("gradient_accumulation_steps") or 1
    alive[id(optimizer)] = _Optimizer(forgetful_ref(optimizer, alive), calls_per_update)


@guarded
def set_up(optimizer: Any) -> None:
    """Whether it trains another model is known only once it has been given its variables."""
    remember(optimizer)
    loop = local.loop
    if loop.trials.has_updated and loop.trials.may_begin_another():
        alive[id(optimizer)].follows_training = loop.thread.ident
        loop.end()
    loop.setting_up()


def variables_of(optimizer: Any) -> list[Any]:
    """Those that it trains."""
    unknown = "TensorFlow's models are neither described nor told apart"
    is_shown = optimizer is not None and has(optimizer, "_trainable_variables", otherwise=unknown)
    return list(optimizer._trainable_variables) if is_shown else []


def expect_steps(loop: Loop, is_outside_step: bool = False) -> None:
    """Start watching before the first step has ended, which a job that hangs never does."""
    if loop.inference:
        loop.inference.end()
    if alive and not loop.is_running and loop.thread is threading.main_thread():
        loop.start(is_outside_step)


def enter(loop: Loop, key: int) -> bool:
    """Returns whether this call updates the weights, which `leave` must be told."""
    updates = True
    if optimizer := alive.get(key):
        optimizer.calls += 1
        updates = optimizer.calls % optimizer.calls_per_update == 0
    loop.enter(UPDATE if updates else OPTIMIZER, key)
    return updates


def leave(loop: Loop, key: int, updated: bool) -> None:
    if key not in loop.trials.optimizers and key in alive:
        _note_update(loop, alive[key])
    if updated:
        loop.leave_update(len(alive) == 1)
    else:
        loop.leave()


@guarded
def _note_update(loop: Loop, known: _Optimizer) -> None:
    optimizer = known.reference()
    variables = variables_of(optimizer)
    is_here = known.follows_training == loop.thread.ident
    is_new = is_here and not any(map(_trained_variables.get, variables))
    if is_new:  # those that were made with it, as a GAN's other one is, belong to the same loop
        for other in list(alive.values()):
            if other.follows_training == loop.thread.ident:
                other.follows_training = None
    for variable in variables:
        _trained_variables.set(variable, True)
    loop.trials.note_update(optimizer, is_new_loop=is_new and bool(variables))
