"""Wraps Lightning's loops. A callback of ours would show in the job's output and callback list."""

from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import FORWARD, Patches, guarded
from stepscope.instrumentation._internal import (
    COMMUNICATION,
    MARKED,
    SCORING,
    Activity,
    Authority,
    Function,
    Loop,
    Mark,
    is_older,
    local,
    names,
    wrap_all,
)
from stepscope_instrumentation.torch import _frames
from stepscope_instrumentation.torch._frames import is_tracing, timed, wrapper
from stepscope_instrumentation.torch._portable import timed_portably

_STEPS = "Lightning's step number"
_CHECKPOINTS = "the whole of a Lightning checkpoint"
_VALIDATION = "the whole of Lightning's validation"
_CALLBACKS = "a Lightning callback inside the optimizer"

_FETCH = Activity(names.DATA, opaque=True)  # from any iterable, not only a DataLoader
_CALLBACK = Activity(names.OTHER)
_SAVING = MARKED[names.CHECKPOINT]  # also from inside validation, where `ModelCheckpoint` saves
# The hooks that run inside `optimizer.step`, or inside a manual `training_step`.
_ENCLOSED_HOOKS = frozenset(
    ("on_before_zero_grad", "on_before_backward", "on_after_backward", "on_before_optimizer_step")
)


def install(lightning: ModuleType, patches: Patches) -> None:
    _frames.hide(torch, patches)
    steps: dict[str, Function] = {
        "loops._FitLoop.run": _fit,
        "loops._AutomaticOptimization.run": _batch,
        "loops._ManualOptimization.run": _batch,
    }
    if patches.find(lightning, "Trainer.global_step", _STEPS):
        wrap_all(patches, lightning, steps, _STEPS)  # or they are left to be detected
    for path, activity, part in (
        ("strategies.Strategy.training_step", FORWARD, "the whole of training_step"),
        ("loops.fetchers._PrefetchDataFetcher.__next__", _FETCH, "Lightning's wait for data"),
        ("Trainer.save_checkpoint", _SAVING, _CHECKPOINTS),
        ("strategies.Strategy.remove_checkpoint", _SAVING, _CHECKPOINTS),
    ):
        patches.wrap(lightning, path, timed(activity), part)
    # Its decorator leaves it with no name to be pickled by.
    patches.wrap(lightning, "loops._EvaluationLoop.run", timed_portably(SCORING), _VALIDATION)
    for caller in ("_call_callback_hooks", "_call_lightning_module_hook"):
        patches.wrap(lightning, f"trainer.call.{caller}", _hook, _CALLBACKS)
    # Later versions have the ranks meet before each batch, to learn of a SIGTERM together.
    if not is_older(lightning.__name__.partition(".")[0], "2.5.2"):
        path = "loops._TrainingEpochLoop._broadcast_sigterm_tensor"
        patches.wrap(lightning, path, timed(COMMUNICATION), "the ranks' wait")


def _fit(original: Function) -> Function:
    """This loop starts after the sanity check, and in each process that a strategy launches."""

    def call(*args: Any, **kwargs: Any) -> Any:
        loop = local.loop
        loop.setting_up()
        loop.start(is_outside_step=True)
        try:
            return original(*args, **kwargs)
        finally:
            loop.end()

    return call


def _batch(original: Function) -> Function:
    def call(batches: Any, *args: Any, **kwargs: Any) -> Any:
        loop, before = local.loop, _progress(batches)
        if not before:
            return original(batches, *args, **kwargs)
        loop.begin_step(Authority.FRAMEWORK)
        result = original(batches, *args, **kwargs)
        _end_if_updated(loop, batches, *before)
        return result

    return call


@guarded
def _progress(batches: Any) -> tuple[int, int]:
    return batches.trainer.global_step, local.loop.ended_updates


@guarded
def _end_if_updated(loop: Loop, batches: Any, number_before: int, updates_before: int) -> None:
    number, module = batches.trainer.global_step, batches.trainer.lightning_module
    if number != number_before:
        loop.end_step(Mark(Authority.FRAMEWORK, number=number))
    elif local.loop.ended_updates != updates_before and not module.automatic_optimization:
        # `global_step` stands still for an optimizer that Lightning has not wrapped.
        loop.end_step(Mark(Authority.FRAMEWORK))


def _hook(original: Function) -> Function:
    @wrapper
    def call(trainer: Any, hook_name: str, *args: Any, **kwargs: Any) -> Any:
        if hook_name not in _ENCLOSED_HOOKS or is_tracing():
            return original(trainer, hook_name, *args, **kwargs)
        loop = local.loop
        loop.enter(_CALLBACK)
        try:
            return original(trainer, hook_name, *args, **kwargs)
        finally:
            loop.leave()

    return call
