"""Optimizer updates, which end steps."""

import threading
import weakref
from dataclasses import dataclass
from typing import Any

from stepscope._steps import watch  # noqa: F401  (starts with the first step)
from stepscope._steps.activities import OPTIMIZER, UPDATE
from stepscope._steps.track import Track
from stepscope._telemetry.guard import guarded
from stepscope._telemetry.objects import fields, forgetful_ref


@dataclass
class _Optimizer:
    reference: "weakref.ref[Any]"
    calls_an_update: int  # a Keras optimizer can accumulate gradients itself
    calls: int = 0


class _Open(threading.local):
    """What this thread is inside of."""

    model = False
    update = False

    def __init__(self) -> None:
        self.tapes: set[int] = set()  # ids


alive: dict[int, _Optimizer] = {}
inside = _Open()


@guarded
def remember(optimizer: Any) -> None:
    alive[id(optimizer)] = _Optimizer(
        forgetful_ref(optimizer, alive), fields(optimizer).get("gradient_accumulation_steps") or 1
    )


def expect_steps(track: Track) -> None:
    """Start watching before the first step has ended, which a job that hangs never does."""
    if alive and not track.armed and track.thread is threading.main_thread():
        track.arm()


def enter(track: Track, key: int) -> bool:
    """Returns whether this call updates the weights, which `leave` must be told."""
    updates = True
    if optimizer := alive.get(key):
        optimizer.calls += 1
        updates = optimizer.calls % optimizer.calls_an_update == 0
    track.enter(UPDATE if updates else OPTIMIZER, key)
    return updates


def leave(track: Track, updated: bool) -> None:
    if updated:
        track.leave_update(len(alive) == 1)
    else:
        track.leave()
