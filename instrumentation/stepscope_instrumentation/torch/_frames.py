"""Keeps our hooks out of `torch.compile`, so that it makes the graphs that it would without us."""

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import Activity, Function, Inference, Loop, local

# True only in code that Dynamo is tracing. A wrapper must then do nothing but pass the call on.
is_tracing: Callable[[], bool] = torch.compiler.is_dynamo_compiling
# Keeps our look at a tensor from its subclass's `__torch_function__`, and from the job's modes.
unobserved: Callable[[], Any] = getattr(torch._C, "DisableTorchFunction", contextlib.nullcontext)


def can_hide(torch: ModuleType, patches: Patches) -> bool:
    needed = ("set_code_exec_strategy", "_FrameExecStrategy", "_FrameAction")
    if not all(patches.find(torch, f"_C._dynamo.eval_frame.{name}", "PyTorch") for name in needed):
        return False
    bookkeeping(Loop.enter, Loop.leave, Loop.leave_update, Loop.setting_up)
    bookkeeping(Inference.note_fetched)
    bookkeeping(type(vars(type(local))["loop"]).__get__)
    wrapper(Loop.fetch)
    bookkeeping(guarded(print))  # all guarded functions share one frame's code
    return True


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
    frames = torch._C._dynamo.eval_frame
    actions = frames._FrameAction
    strategy = frames._FrameExecStrategy(actions.SKIP, getattr(actions, inside))
    frames.set_code_exec_strategy(function.__code__, strategy)
