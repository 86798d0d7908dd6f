"""Finds the line of the user's at which a setting is made."""

import os
import sys

from stepscope._diagnostics import locations, stacks
from stepscope._dry_run.protocol import TRANSFORMERS, Site

_TRAINERS = {
    "transformers.trainer": TRANSFORMERS,
    "lightning.pytorch.trainer.trainer": "lightning",
    "pytorch_lightning.trainer.trainer": "lightning",
}
_FRAMEWORKS = ("torch", "keras", "lightning", "pytorch_lightning", "transformers", "accelerate")


def running_site(call: str) -> Site:
    stack = [f for f in stacks.from_frame(sys._getframe()) if locations.is_worth_naming(f)]
    # A job that is installed like a library is whatever calls the framework.
    callers = list(filter(_is_users, stack)) or list(filter(_is_outside_frameworks, stack))
    if not callers:
        return Site("", 0)
    inner = stack[: stack.index(callers[0])]
    trainer = next((_TRAINERS[f.module] for f in inner if f.module in _TRAINERS), "")
    return Site(os.path.abspath(callers[0].code.co_filename), callers[0].line, call, trainer)


def _is_users(frame: stacks.Frame) -> bool:
    is_launcher = os.path.dirname(frame.code.co_filename) == os.path.join(sys.prefix, "bin")
    return locations.is_users(frame.code) and not is_launcher


def _is_outside_frameworks(frame: stacks.Frame) -> bool:
    is_frameworks = frame.module.partition(".")[0] in _FRAMEWORKS
    return not (is_frameworks or locations.is_standard_library(frame.code))
