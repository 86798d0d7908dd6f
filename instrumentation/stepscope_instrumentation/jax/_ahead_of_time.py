"""Follows a function through `trace`, `lower` and `compile`, to know the compiled one again."""

import weakref
from typing import Any

from stepscope.instrumentation import guarded
from stepscope.instrumentation._internal import Function
from stepscope_instrumentation.jax._functions import Site

sites: weakref.WeakKeyDictionary[Any, Site] = weakref.WeakKeyDictionary()


@guarded
def remember(stage: Any, site: Site) -> None:
    if hasattr(stage, "__weakref__"):
        sites[stage] = site


def site_of(stage: Any) -> Site | None:
    return sites.get(stage) if hasattr(stage, "__weakref__") else None


def next_stage(original: Function) -> Function:
    def advance(self: Any, *args: Any, **kwargs: Any) -> Any:
        stage = original(self, *args, **kwargs)
        if site := site_of(self):
            remember(stage, site)
        return stage

    return advance
