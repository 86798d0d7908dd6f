"""Optimizer updates, which end steps."""

import sys
import threading
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

from torch.nn import Parameter

from stepscope.instrumentation import OPTIMIZER, Patches, guarded
from stepscope.instrumentation._internal import (
    UPDATE,
    Function,
    Loop,
    fields,
    forgetful_ref,
    has,
    local,
)
from stepscope_instrumentation.torch._frames import is_tracing, timed, wrapper
from stepscope_instrumentation.torch._portable import LeftBehind, portable, timed_portably

# By id, which is cheaper than a WeakSet and asks nothing of the optimizer.
alive: dict[int, "weakref.ref[Any]"] = {}
_step_code: set[CodeType] = set()  # of what calls the hooks


def install(torch: ModuleType, patches: Patches) -> None:
    from torch.optim import optimizer

    has(torch, "Tensor._version", otherwise="an update that is compiled or by hand may end no step")
    before, after = _step_hooks()
    patches.on_undo(optimizer.register_optimizer_step_pre_hook(before).remove)
    patches.on_undo(optimizer.register_optimizer_step_post_hook(after).remove)
    patches.on_undo(alive.clear)
    patches.on_undo(lambda: local.loop.trials.optimizers.clear())
    patches.wrap(torch, "optim.Optimizer.__init__", _construct, "the optimizer's set-up")
    patches.wrap(torch, "optim.Optimizer.zero_grad", timed_portably(OPTIMIZER), "zero_grad")
    patches.wrap(torch, "nn.Module.zero_grad", timed(OPTIMIZER), "zero_grad")
    patches.wrap(torch, "amp.GradScaler.step", _scaled_step, "the AMP scaler")


@guarded
def expect_steps(loop: Loop, is_outside_step: bool = False) -> None:
    """Start watching before the first step has ended, which a job that hangs never does."""
    if alive and (loop.trains or loop.thread is threading.main_thread()):
        loop.start(is_outside_step)


@guarded
def _remember(optimizer: Any) -> None:
    alive[id(optimizer)] = forgetful_ref(optimizer, alive)


@guarded
def _set_up(optimizer: Any) -> None:
    _remember(optimizer)
    loop = local.loop
    _end_failed_updates(loop, sys._getframe())
    if loop.updates_by_hand or (loop.trials.has_updated and _trains_another_model(optimizer, loop)):
        loop.start_anew()
        loop.updates_by_hand = False
    loop.setting_up()


def _trains_another_model(optimizer: Any, loop: Loop) -> bool:
    """By the parameters' ids, since `swap_tensors` refuses a tensor with a weak reference."""
    trials = loop.trials
    # Bare tensors beside a model are its input: an adversarial example, a latent code.
    if trials.models and not any(
        Parameter in type(p).__mro__ or "_is_param" in fields(p) for p in _parameters(optimizer)
    ):
        return False
    if not (trials.models or trials.optimizers):
        return trials.has_had_models
    trained = {id(p) for module in modules_of(loop) for p in own_parameters(module).values()}
    for reference in list(trials.optimizers.values()):
        trained.update(map(id, _parameters(reference())))
    return trained.isdisjoint(map(id, _parameters(optimizer)))


def modules_of(loop: Loop) -> Iterator[Any]:
    """Those of the models that ran before its first update, last layers first."""
    return _submodules([reference() for reference in list(loop.trials.models.values())])


def weights_of(model: Any) -> Iterator[Any]:
    for module in _submodules([model]):
        yield from (weight for weight in own_parameters(module).values() if weight is not None)


def _submodules(waiting: list[Any]) -> Iterator[Any]:
    seen = set[int]()
    while waiting:
        if (module := waiting.pop()) is not None and id(module) not in seen:
            seen.add(id(module))
            yield module
            waiting += fields(module).get("_modules", {}).values()


def own_parameters(module: Any) -> dict[str, Any]:
    return dict(fields(module).get("_parameters", {}).items())


def version_of(tensor: Any) -> int:
    """How often it has been changed in place."""
    return getattr(tensor, "_version", 0)


def all_parameters() -> list[Any]:
    return [parameter for ref in list(alive.values()) for parameter in _parameters(ref())]


def _parameters(optimizer: Any) -> list[Any]:
    groups = fields(optimizer).get("param_groups", ())
    return [parameter for group in groups for parameter in group["params"]]


def _construct(original: Function) -> Function:
    ours, tracing = LeftBehind(set_up=_set_up), is_tracing

    def call(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if not tracing() and ours is not None:
            ours.set_up(self)

    return portable(call)


def _step_hooks() -> tuple[Function, Function]:
    ours, tracing = LeftBehind(local=local, alive=alive, update=UPDATE, check=_check), is_tracing

    def before(optimizer: Any, args: Any, kwargs: Any) -> None:
        if not tracing() and ours is not None:
            loop, key = ours.local.loop, id(optimizer)
            if loop.open_updates or key not in loop.trials.optimizers:
                ours.check(loop, optimizer)
            loop.open_updates += 1
            loop.enter(ours.update, key)

    def after(optimizer: Any, args: Any, kwargs: Any) -> None:
        if not tracing() and ours is not None and (loop := ours.local.loop).open_updates:
            loop.open_updates -= 1
            loop.ended_updates += 1
            loop.leave_update(len(ours.alive) == 1)

    return portable(before), portable(after)


@guarded
def _check(loop: Loop, optimizer: Any) -> None:
    """Before the first update by this optimizer, or one while another seems to be under way."""
    step = sys._getframe(3)
    _step_code.add(step.f_code)
    _end_failed_updates(loop, step.f_back)
    if id(optimizer) not in alive:
        _remember(optimizer)
    if id(optimizer) not in loop.trials.optimizers:
        loop.trials.note_update(optimizer)


def _end_failed_updates(loop: Loop, frame: FrameType | None) -> None:
    """No hook tells that a `step` has raised, but then none is on the stack."""
    while loop.open_updates and frame and frame.f_code not in _step_code:
        frame = frame.f_back
    while loop.open_updates and not frame:
        loop.open_updates -= 1
        loop.leave_abandoned()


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
