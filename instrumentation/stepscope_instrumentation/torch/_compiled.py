"""Calls of compiled functions, inside which modules and optimizers give no event."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import (
    UPDATE,
    Activity,
    Function,
    Loop,
    Role,
    fields,
    local,
    names,
)
from stepscope_instrumentation.torch import _optimizers
from stepscope_instrumentation.torch._frames import is_tracing, unobserved
from stepscope_instrumentation.torch._passes import before_call

_BY_GRAD_MODE = {
    True: Activity(names.COMPUTE, Role.TRAIN),
    False: Activity(names.COMPUTE, Role.INFER),
}
_PARAMETERS_WATCHED = 4
_PART = "compiled functions"

Versions = dict[int, list[int]]


def install(dynamo: ModuleType, patches: Patches) -> None:
    """Dynamo calls its context's hooks around each call, so the function itself stays as it is."""

    def hooking(original: Function) -> Function:
        def call(context: Any, *args: Any, **kwargs: Any) -> None:
            original(context, *args, **kwargs)
            if not is_tracing() and (hooks := patches.find(context, "enter_exit_hooks", _PART)):
                hooks.append(functools.partial(_enter, patches, id(context)))

        return call

    patches.wrap(dynamo, "eval_frame.OptimizeContext.__init__", hooking, _PART)


def _enter(patches: Patches, context: int) -> Callable[[], object]:
    """Returns what Dynamo is to call afterwards."""
    loop = local.loop
    if patches.active and not loop.in_forward:
        before_call(loop, context, is_inference=not torch.is_grad_enabled())
    if probe := loop.probe:
        probe.enter(None)
    if not patches.active or loop.in_forward:
        return probe.leave if probe else lambda: None
    before, hooked = _versions(), loop.ended_updates
    loop.enter(_BY_GRAD_MODE[torch.is_grad_enabled()])
    return functools.partial(_leave, loop, probe, before, hooked)


def _leave(loop: Loop, probe: Any, before: Versions | None, hooked: int) -> None:
    if probe:
        probe.leave()
    loop.leave()
    if before and loop.ended_updates == hooked:
        _note_updates(loop, before)


@guarded
def _versions() -> Versions:
    """Hooks would break a compiled optimizer's graph, but its parameters count their changes."""
    versions = {}
    for key, reference in list(_optimizers.alive.items()):
        if groups := fields(reference()).get("param_groups"):
            parameters = groups[-1]["params"]
            watched = parameters[:: -max(len(parameters) // _PARAMETERS_WATCHED, 1)]
            with unobserved():
                versions[key] = list(map(_optimizers.version_of, watched))
    return versions


@guarded
def _note_updates(loop: Loop, before: Versions) -> None:
    for key, versions in (_versions() or {}).items():
        if versions != before.get(key, versions):
            loop.ended_updates += 1
            if key not in loop.trials.optimizers:
                loop.trials.note_update(_optimizers.alive[key]())
            loop.enter(UPDATE, key)
            loop.leave_update(len(_optimizers.alive) == 1)
