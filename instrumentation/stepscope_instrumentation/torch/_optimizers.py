"""Optimizer updates, which end steps."""

import sys
import threading
import weakref
from types import FrameType, ModuleType
from typing import Any

from stepscope.instrumentation import OPTIMIZER, Patches, guarded
from stepscope.instrumentation._internal import UPDATE, Function, Loop, fields, forgetful_ref, local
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
    patches.on_undo(lambda: local.loop.trials.optimizers.clear())
    patches.wrap(torch, "optim.Optimizer.__init__", portable(_construct), "the optimizer's set-up")
    patches.wrap(torch, "optim.Optimizer.zero_grad", portable(timed(OPTIMIZER)), "zero_grad")
    patches.wrap(torch, "nn.Module.zero_grad", timed(OPTIMIZER), "zero_grad")
    patches.wrap(torch, "amp.GradScaler.step", _scaled_step, "the AMP scaler")


@guarded
def expect_steps(loop: Loop) -> None:
    """Start watching before the first step has ended, which a job that hangs never does."""
    if alive and (loop.trains or loop.thread is threading.main_thread()):
        loop.start()


@guarded
def _remember(optimizer: Any) -> None:
    alive[id(optimizer)] = forgetful_ref(optimizer, alive)


@guarded
def _set_up(optimizer: Any) -> None:
    _remember(optimizer)
    loop = local.loop
    if loop.trials.has_updated and _trains_another_model(optimizer, loop):
        loop.start_anew()
    loop.setting_up()


def _trains_another_model(optimizer: Any, loop: Loop) -> bool:
    """By the parameters' ids, since `swap_tensors` refuses a tensor with a weak reference."""
    trials = loop.trials
    if not (trials.models or trials.optimizers):
        return trials.has_had_models
    modules = [reference() for reference in list(trials.models.values())]
    seen, trained = set(map(id, modules)), set[int]()
    for module in modules:
        trained.update(map(id, fields(module).get("_parameters", {}).values()))
        for child in fields(module).get("_modules", {}).values():
            if id(child) not in seen:
                seen.add(id(child))
                modules.append(child)
    for reference in list(trials.optimizers.values()):
        trained.update(_parameter_ids(reference()))
    return trained.isdisjoint(_parameter_ids(optimizer))


def _parameter_ids(optimizer: Any) -> list[int]:
    groups = fields(optimizer).get("param_groups", ())
    return [id(parameter) for group in groups for parameter in group["params"]]


@guarded
def note_update(loop: Loop, optimizer: Any) -> None:
    if id(optimizer) not in alive:
        _remember(optimizer)
    loop.trials.note_update(optimizer)


def _construct(original: Function) -> Function:
    @wrapper
    def call(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _set_up(self)

    return call


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    loop = local.loop
    if updates.open and not _inside_another(sys._getframe(2)):
        # An earlier `step` raised, and no hook tells of that.
        for _ in range(updates.open):
            loop.leave()
        updates.open = 0
    if id(optimizer) not in loop.trials.optimizers:
        note_update(loop, optimizer)
    updates.open += 1
    loop.enter(UPDATE, id(optimizer))


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if updates.open:
        updates.open -= 1
        updates.ended += 1
        local.loop.leave_update(len(alive) == 1)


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
        loop = local.loop
        loop.enter(UPDATE, id(optimizer))
        try:
            return original(self, optimizer, *args, **kwargs)
        finally:
            loop.leave_update(len(alive) == 1)

    return call
