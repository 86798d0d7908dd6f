"""Optimizer updates, which end steps."""

import sys
import threading
import weakref
from types import FrameType, ModuleType
from typing import Any

from stepscope._steps import watch  # noqa: F401  (starts with the first step)
from stepscope._steps.activities import OPTIMIZER, UPDATE
from stepscope._steps.track import Track, local
from stepscope._telemetry.guard import guarded
from stepscope._telemetry.objects import forgetful_ref
from stepscope_instrumentation._patches import Function, Patches
from stepscope_instrumentation.torch._frames import bookkeeping, is_tracing, timed, wrapper
from stepscope_instrumentation.torch._portable import portable, portable_hook

# By id, which is cheaper than a WeakSet and asks nothing of the optimizer.
alive: dict[int, "weakref.ref[Any]"] = {}


class _Updates(threading.local):
    open = 0
    ended = 0


updates = _Updates()


def install(torch: ModuleType, patches: Patches) -> None:
    from torch.optim import optimizer

    bookkeeping(_before_step, _after_step)
    patches.on_undo(optimizer.register_optimizer_step_pre_hook(portable_hook(_before_step)).remove)
    patches.on_undo(optimizer.register_optimizer_step_post_hook(portable_hook(_after_step)).remove)
    patches.on_undo(alive.clear)
    patches.wrap(torch, "optim.Optimizer.__init__", portable(_construct), "the optimizer's set-up")
    patches.wrap(torch, "optim.Optimizer.zero_grad", portable(timed(OPTIMIZER)), "zero_grad")
    patches.wrap(torch, "nn.Module.zero_grad", timed(OPTIMIZER), "zero_grad")
    patches.wrap(torch, "amp.GradScaler.step", _scaled_step, "the AMP scaler")


@guarded
def expect_steps(track: Track) -> None:
    """Start watching before the first step has ended, which a job that hangs never does."""
    if alive and track.thread is threading.main_thread():
        track.arm()


@guarded
def _remember(optimizer: Any) -> None:
    alive[id(optimizer)] = forgetful_ref(optimizer, alive)


def _construct(original: Function) -> Function:
    @wrapper
    def call(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _remember(self)
        local.track.setting_up()

    return call


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    track = local.track
    if updates.open and not _inside_another(sys._getframe(2)):
        # An earlier `step` raised, and no hook tells of that.
        for _ in range(updates.open):
            track.leave()
        updates.open = 0
    if id(optimizer) not in alive:
        _remember(optimizer)
    updates.open += 1
    track.enter(UPDATE, id(optimizer))


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if updates.open:
        updates.open -= 1
        updates.ended += 1
        local.track.leave_update(len(alive) == 1)


def _inside_another(step: FrameType) -> bool:
    frame = step.f_back
    while frame and frame.f_code is not step.f_code:
        frame = frame.f_back
    return frame is not None


def _scaled_step(original: Function) -> Function:
    """An update that the scaler skips never reaches the optimizer, but it still ends the step."""

    @wrapper
    def call(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return original(self, optimizer, *args, **kwargs)
        track = local.track
        track.enter(UPDATE, id(optimizer))
        try:
            return original(self, optimizer, *args, **kwargs)
        finally:
            track.leave_update(len(alive) == 1)

    return call
