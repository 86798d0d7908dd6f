"""Wraps the `Trainer`. A callback of ours would show in the job's callback list."""

from types import ModuleType
from typing import Any

from stepscope.instrumentation import FORWARD, OPTIMIZER, Patches, guarded, timed
from stepscope.instrumentation._internal import (
    MARKED,
    SCORING,
    Activity,
    Authority,
    Function,
    Mark,
    is_older,
    local,
    names,
    wrap_all,
)

_STEPS = "the Trainer's step number"
_CHECKPOINTS = "the whole of a Trainer's checkpoint"
_EVALUATION = "the whole of a Trainer's evaluation"

_FETCH = Activity(names.DATA, opaque=True)  # from any iterable, not only a DataLoader
_SAVING = MARKED[names.CHECKPOINT]  # also from a callback inside an evaluation


def install(trainer: ModuleType, patches: Patches) -> None:
    steps = {
        "Trainer.train": _train,
        "CallbackHandler.on_epoch_begin": _begin_epoch,
        "CallbackHandler.on_step_begin": _begin_step,
        "CallbackHandler.on_step_end": _end_step,
    }
    wrap_all(patches, trainer, steps, _STEPS)  # or they are left to be detected
    for method, activity, part in (
        ("get_batch_samples", _FETCH, "the Trainer's wait for data"),
        ("training_step", FORWARD, "the whole of training_step"),
        ("evaluate", SCORING, _EVALUATION),
        ("evaluation_loop", SCORING, _EVALUATION),  # for a subclass with its own `evaluate`
        ("predict", SCORING, _EVALUATION),
        ("_save_checkpoint", _SAVING, _CHECKPOINTS),
        ("save_model", _SAVING, _CHECKPOINTS),
    ):
        patches.wrap(trainer, f"Trainer.{method}", timed(activity), part)
    if not is_older("transformers", "5.3"):  # those clip in the loop itself
        patches.wrap(trainer, "Trainer._clip_grad_norm", timed(OPTIMIZER), "clipping")


def _train(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            local.loop.end()

    return call


def _begin_epoch(original: Function) -> Function:
    """The first epoch begins after loading a checkpoint, and after `eval_on_start`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        loop = local.loop
        if not loop.detector.looping:
            loop.setting_up()
            loop.start(is_outside_step=True)
        return original(*args, **kwargs)

    return call


def _begin_step(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        local.loop.begin_step(Authority.FRAMEWORK)
        return original(*args, **kwargs)

    return call


def _end_step(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        local.loop.end_step(Mark(Authority.FRAMEWORK, number=_global_step(*args, **kwargs)))
        return original(*args, **kwargs)

    return call


@guarded
def _global_step(handler: Any, args: Any, state: Any, *_: Any, **__: Any) -> int:
    return int(state.global_step)
