"""One call of `generate` is one batch of inference, however many tokens it makes."""

from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import INFERENCE, Function, local
from stepscope_instrumentation.torch._frames import hide, is_tracing, wrapper
from stepscope_instrumentation.torch._passes import before_call


def install(module: ModuleType, patches: Patches) -> None:
    hide(torch, patches)
    patches.wrap(module, "GenerationMixin.generate", _generate, "a batch of generation")


def _generate(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        loop = None if is_tracing() else local.loop
        if not (args and loop and loop.inference) or loop.in_forward:
            return original(*args, **kwargs)
        before_call(loop, id(args[0]), is_inference=True)
        loop.enter(INFERENCE)
        loop.in_forward = True
        try:
            return original(*args, **kwargs)
        finally:
            loop.in_forward = False
            loop.leave()

    return wrapper(call)
