"""Stands in for a jitted function, whose own type can be neither patched nor subclassed."""

import operator
from types import MethodType
from typing import Any

import jax

from stepscope.instrumentation import guarded
from stepscope.instrumentation._internal import Function
from stepscope_instrumentation.jax import _ahead_of_time, _compiler, _steps
from stepscope_instrumentation.jax._functions import Arguments, Site, Variant
from stepscope_instrumentation.jax._threads import thread

is_on = False
at_top_level: Function | None = None  # JAX's test for being outside every transformation


class Jitted:
    __slots__ = ("__dict__", "__weakref__", "_stepscope_site", "_stepscope_target")

    def __init__(self, target: Any, site: Site) -> None:
        self._stepscope_target = target
        self._stepscope_site = site
        self.__dict__ = target.__dict__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        target = self._stepscope_target
        return call(self._stepscope_site, target, target, args, kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        return _staged(self._stepscope_site, self._stepscope_target.lower, (args, kwargs))

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        return _staged(self._stepscope_site, self._stepscope_target.trace, (args, kwargs))

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return _traced(self._stepscope_site, self._stepscope_target.eval_shape, (args, kwargs))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stepscope_target, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._stepscope_target)

    def __repr__(self) -> str:
        return repr(self._stepscope_target)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles as the function itself, so that it loads where stepscope is not installed."""
        return operator.getitem, ((self._stepscope_target,), 0)


def call(
    site: Site, function: Any, run: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if not is_on:
        return run(*args, **kwargs)
    arguments = (args, kwargs)
    if thread.in_call or not (at_top_level() if at_top_level else _seems_top_level(arguments)):
        return _traced(site, run, arguments)
    finder = _steps.current()
    if not (expected := finder.before(site, arguments)):
        return run(*args, **kwargs)
    passes, compilations = thread.backward_passes, thread.compilations
    called, seconds = expected, thread.compile_seconds
    thread.in_call = True
    try:
        result = run(*args, **kwargs)
        seconds = thread.compile_seconds - seconds
        if seconds or thread.backward_passes != passes:
            called = _learn(site, arguments, thread.backward_passes != passes) or expected
        finder.returned(site, expected, called, arguments, result)
    finally:
        thread.in_call = False
        finder.loop.leave()
    if thread.compilations != compilations:
        _compiled(site, function, arguments, seconds, thread.backward_passes - passes)
    finder.after(called, result, bool(seconds))
    return result


_compiled = guarded(_compiler.compiled)


@guarded
def _seems_top_level(arguments: Arguments) -> bool:
    leaves = jax.tree_util.tree_leaves(arguments)
    return not thread.open_stages and not any(isinstance(x, jax.core.Tracer) for x in leaves)


@guarded
def _learn(site: Site, arguments: Arguments, took_gradient: bool) -> Variant:
    site.traced(arguments, took_gradient)
    return site.variant(arguments)


def _traced(site: Site, run: Function, arguments: Arguments) -> Any:
    """JAX keeps a trace for the next call, which will then show no gradient being taken."""
    passes = thread.backward_passes
    result = run(*arguments[0], **arguments[1])
    if thread.backward_passes != passes:
        _learn(site, arguments, True)
    elif site.takes_gradient and site.variant(arguments).takes_gradient:
        thread.backward_passes += 1  # for the function around this one
    return result


def _staged(site: Site, run: Function, arguments: Arguments) -> Any:
    stage = _traced(site, run, arguments)
    _learn(site, arguments, False)
    _ahead_of_time.remember(stage, site)
    return stage
