"""The wrappers that most hooks need. Each is given to `Patches.wrap`."""

import sys
from collections.abc import Callable
from typing import Any

from stepscope._recording.events import UPDATE, Activity
from stepscope._recording.loaders import Loader
from stepscope._runtime.current import local
from stepscope._runtime.guard import guarded
from stepscope._runtime.objects import Notes
from stepscope._runtime.replacements import Function
from stepscope.instrumentation._loop import loader_for

Wrapping = Callable[[Function], Function]


def timed(activity: Activity) -> Wrapping:
    """Each call is that activity."""

    def make(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            loop = local.loop
            loop.enter(activity)
            try:
                return original(*args, **kwargs)
            finally:
                loop.leave()

        return call

    return make


def timed_update() -> Wrapping:
    """For an optimizer's method that changes the weights. The last such call ends a step."""

    def make(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            loop, optimizer = local.loop, args[0] if args else original
            if id(optimizer) not in loop.trials.optimizers:
                loop.trials.note_update(optimizer)
            loop.enter(UPDATE, id(optimizer))
            try:
                return original(*args, **kwargs)
            finally:
                loop.leave_update(False)

        return call

    return make


def timed_fetch(samples: Callable[[Any], int] | None = None) -> Wrapping:
    """For a loader's method that gives the next batch, and raises when there is none."""
    loaders: Notes[Loader] = Notes()
    measure = guarded(lambda batch: (max(int(samples(batch)), 0) if samples else 0, 0))

    @guarded
    def loader_of(source: Any) -> Loader:
        if not (loader := loaders.get(source)):
            loaders.set(source, loader := loader_for(source, type(source).__name__))
        return loader

    def make(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not (loader := loader_of(args[0] if args else original)):
                return original(*args, **kwargs)
            caller = sys._getframe().f_back
            site = (loader, caller and caller.f_lasti)
            return local.loop.fetch(
                loader.fetch, site, measure, lambda _: original(*args, **kwargs), None
            )

        return call

    return make
