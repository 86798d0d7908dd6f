"""Keeps our hooks out of `torch.compile`, so that it makes the graphs that it would without us."""

import contextlib
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded, leave_note
from stepscope.instrumentation._internal import (
    Activity,
    Function,
    Inference,
    Loop,
    has,
    local,
    runtime,
)

# True only in code that Dynamo is tracing. A wrapper must then do nothing but pass the call on.
is_tracing: Callable[[], bool] = torch.compiler.is_dynamo_compiling
# Keeps our look at a tensor from its subclass's `__torch_function__`, and from the job's modes.
unobserved: Callable[[], Any] = getattr(torch._C, "DisableTorchFunction", contextlib.nullcontext)


_NEEDED = "set_code_exec_strategy _FrameExecStrategy _FrameAction.SKIP _FrameAction.DEFAULT"
_CANNOT_HIDE = "nothing is measured after a call of torch.compile"
_OBSERVED = "the job's `__torch_function__` may see stepscope read its tensors"

_can_hide = False


def hide(torch: ModuleType, patches: Patches) -> None:
    """Call it before any patch. Hooks that cannot hide stay only until the job compiles."""
    global _can_hide
    has(torch, "_C.DisableTorchFunction", otherwise=_OBSERVED)
    paths = (f"_C._dynamo.eval_frame.{name}" for name in _NEEDED.split())
    _can_hide = has(torch, *paths, otherwise=_CANNOT_HIDE)
    # A dry run's hooks guard the user's files, and its graphs are thrown away.
    if not _can_hide and not runtime().dry_run:
        patches.wrap(torch, "compile", partial(_give_way, patches=patches), "torch.compile")
    bookkeeping(Loop.enter, Loop.leave, Loop.leave_update, Loop.setting_up)
    bookkeeping(Inference.note_fetched)
    bookkeeping(type(vars(type(local))["loop"]).__get__)
    wrapper(Loop.fetch)
    bookkeeping(guarded(print))  # all guarded functions share one frame's code


def wrapper(function: Function) -> Function:
    """Dynamo skips this frame, but still compiles what it calls."""
    _set_strategy(function, "DEFAULT")
    return function


def bookkeeping(*functions: Function) -> None:
    """Dynamo skips these frames and all that they call."""
    for function in functions:
        _set_strategy(function, "SKIP")


def timed(activity: Activity) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        @wrapper
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_tracing():
                return original(*args, **kwargs)
            loop = local.loop
            loop.enter(activity)
            try:
                return original(*args, **kwargs)
            finally:
                loop.leave()

        return call

    return make


def _set_strategy(function: Function, inside: str) -> None:
    if _can_hide:
        frames = torch._C._dynamo.eval_frame
        actions = frames._FrameAction
        strategy = frames._FrameExecStrategy(actions.SKIP, getattr(actions, inside))
        frames.set_code_exec_strategy(function.__code__, strategy)


def _give_way(original: Function, patches: Patches) -> Function:
    @guarded
    def withdraw() -> None:
        if patches.active:
            local.loop.end()
            patches.undo()
            leave_note("torch.compile", f"With this version of PyTorch, {_CANNOT_HIDE}.")

    def call(*args: Any, **kwargs: Any) -> Any:
        withdraw()
        return original(*args, **kwargs)

    return call
