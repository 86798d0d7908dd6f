"""Hooks `jax.jit`, `jax.pmap` and the backward pass."""

import os
import sys
from functools import partial
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import Function, has, listen, runtime
from stepscope_instrumentation.jax import _ahead_of_time, _compiler, _functions, _jitted, _steps
from stepscope_instrumentation.jax._threads import thread

_CALLS = "JAX's jitted functions"
_SLOWER = "measuring a jitted call costs more"
_STEPS = "JAX's training step"
_OUR_LINES = "JAX's messages may name stepscope's lines"
_AHEAD = "JAX's ahead-of-time compilation"


def install(jax: ModuleType, patches: Patches) -> None:
    _compiler.install(jax, patches)
    _jitted.is_on = True
    can_ask = has(jax, "_src.core.trace_state_clean", otherwise=_SLOWER)
    _jitted.at_top_level = jax._src.core.trace_state_clean if can_ask else None
    patches.on_undo(_stop)
    listen(patches, runtime().listeners.loop_start, _steps.withdraw_notes)
    listen(patches, runtime().listeners.probes, _steps.describe)
    patches.wrap(jax, "jit", _transformation, _CALLS)
    patches.wrap(jax, "pmap", _transformation, _CALLS)
    patches.wrap(jax, "stages.Traced.lower", _ahead_of_time.next_stage, _AHEAD)
    patches.wrap(jax, "stages.Lowered.compile", _ahead_of_time.next_stage, _AHEAD)
    patches.wrap(jax, "stages.Compiled.__call__", _compiled_call, _AHEAD)
    if ad := patches.find(jax, "_src.interpreters.ad", _STEPS):
        name = "backward_pass3" if hasattr(ad, "backward_pass3") else "backward_pass"
        patches.wrap(ad, name, _backward_pass, _STEPS)
    # So that JAX goes on naming the job's lines, not ours, in its errors and its programs.
    for module in ("source_info_util", "traceback_util"):
        if has(jax, f"_src.{module}.register_exclusion", otherwise=_OUR_LINES):
            getattr(jax._src, module).register_exclusion(os.path.dirname(__file__))


def _stop() -> None:
    _jitted.is_on = False
    _steps.stop()
    _functions.forget()


def _transformation(original: Function) -> Function:
    def transform(*args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        if sys._getframe(1).f_globals.get("__name__", "").startswith("jax._src."):
            return made
        if not args:  # given only its options, as a decorator
            return made if "fun" in kwargs else partial(transform, **kwargs)
        return _watched(made, args[0], kwargs) or made

    return transform


@guarded
def _watched(jitted: Any, function: Any, options: dict[str, Any]) -> _jitted.Jitted | None:
    if not _jitted.is_on or str(getattr(function, "__module__", "")).startswith("jax."):
        return None
    runtime().prepare()
    return _jitted.Jitted(jitted, _functions.Site(function, options))


def _compiled_call(original: Function) -> Function:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if site := _ahead_of_time.site_of(self):
            return _jitted.call(site, self, partial(original, self), args, kwargs)
        return original(self, *args, **kwargs)

    return call


def _backward_pass(original: Function) -> Function:
    count_gradient = guarded(lambda: _steps.current().count_eager_gradient())

    def call(*args: Any, **kwargs: Any) -> Any:
        if thread.in_backward_pass:
            return original(*args, **kwargs)
        thread.backward_passes += 1
        if not thread.in_call and not thread.open_stages:
            count_gradient()
        thread.in_backward_pass = True
        try:
            return original(*args, **kwargs)
        finally:
            thread.in_backward_pass = False

    return call
