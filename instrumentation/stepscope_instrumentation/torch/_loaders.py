"""Waits for a `DataLoader`, or for a loader that is built on its iterators."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import Function, Notes, fields, local, locations
from stepscope_instrumentation.torch import _optimizers, _workers
from stepscope_instrumentation.torch._epochs import Pass
from stepscope_instrumentation.torch._frames import bookkeeping, is_tracing, wrapper
from stepscope_instrumentation.torch._prefetchers import Prefetchers

_PART = "the DataLoader"


def install(torch: ModuleType, patches: Patches) -> None:
    passes: Notes[Pass] = Notes()  # by iterator
    iterate = partial(_iterate, passes=passes)
    _workers.install(torch, patches)
    patches.wrap(torch, "utils.data.DataLoader.__iter__", iterate, _PART)
    construct = partial(_construct, passes=passes, follow=_subclass_follower(patches, iterate))
    patches.wrap(torch, f"{_workers.ITERATOR}.__init__", construct, _PART)
    fetch = partial(_fetch, passes=passes, prefetchers=Prefetchers(patches))
    patches.wrap(torch, f"{_workers.ITERATOR}.__next__", fetch, "the wait for data")


def _subclass_follower(patches: Patches, iterate: Function) -> Callable[[type], None]:
    """Times the later passes of a library's loader that makes its own iterators.

    The user's own classes are left alone, since they may be pickled by value.
    """

    def follow(kind: type) -> None:
        owner = next((base for base in kind.__mro__ if "_get_iterator" in vars(base)), kind)
        method = vars(owner).get("__iter__")
        if not inspect.isfunction(method) or hasattr(method, "__wrapped__"):
            return
        is_plain = "_get_iterator" in vars(owner) and not inspect.isgeneratorfunction(method)
        if is_plain and not locations.is_users(method.__code__):
            patches.wrap(owner, "__iter__", iterate, _PART)

    return follow


@guarded
def _begin_pass(source: Any) -> Pass:
    loop, dataset = local.loop, fields(source).get("dataset", source)
    if loop.has_ended:
        loop.look_back()
    _optimizers.expect_steps(loop, is_outside_step=True)
    begun = Pass(source, dataset)
    begun.describe(source, dataset)
    return begun


@guarded
def _adopt(iterator: Any, passes: Notes[Pass]) -> Pass:
    """For an iterator that was made before our patch."""
    passes.set(iterator, adopted := Pass(iterator, fields(iterator).get("_dataset", iterator)))
    return adopted


def _iterate(original: Function, passes: Notes[Pass]) -> Function:
    remember, opening = guarded(passes.set), _workers.opening

    @wrapper
    def call(self: Any) -> Any:
        outer = opening.source
        begun = None if is_tracing() or outer is self else _begin_pass(self)
        if not begun:
            return original(self)
        loop, outer_pass = local.loop, opening.begun
        loop.enter(begun.loader.start_workers if begun.starting else begun.loader.open)
        try:
            opening.source, opening.begun = self, begun
            iterator = original(self)
        finally:
            opening.source, opening.begun = outer, outer_pass
            loop.leave()
        remember(iterator, begun)
        return iterator

    return call


def _construct(original: Function, passes: Notes[Pass], follow: Callable[[type], None]) -> Function:
    """Each iterator starts here, also one that is made with no `DataLoader.__iter__`."""

    @guarded
    def note(iterator: Any, source: Any) -> None:
        opening = _workers.opening
        if opening.source is not source:
            follow(type(source))
        if begun := opening.begun if opening.source is source else _begin_pass(source):
            passes.set(iterator, begun)
            opening.loaders.set(iterator, begun.loader)

    @wrapper
    def call(self: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        if not is_tracing():
            note(self, loader)
        original(self, loader, *args, **kwargs)

    return call


def _fetch(original: Function, passes: Notes[Pass], prefetchers: Prefetchers) -> Function:
    bookkeeping(Notes.get)
    optimizers = _optimizers.alive

    @wrapper
    def call(self: Any) -> Any:
        current = None if is_tracing() else passes.get(self) or _adopt(self, passes)
        if not current:
            return original(self)
        loop, loader = local.loop, current.loader
        activity, timing, batch = loader.fetch, None, None
        if loop.has_ended:
            loop.look_back()
        if inference := loop.inference:
            inference.reads_loader = True
        if current.workers:
            activity = loader.first_fetch if current.before_waiting(self) else activity
        else:
            current.until_timing -= 1
            timing = current.time_work(None) if current.until_timing <= 0 else None
        if prefetching := not loop.is_running and prefetchers.is_prefetching(loop, current):
            loop.runtime.loops.loaders.fetching_threads[loop.thread.ident or 0] = loader
        if probe := loop.probe:
            probe.is_fetching = True
        try:
            if prefetching:
                batch = original(self)
            else:
                # The call site only tells whose batch it is, where there are several optimizers.
                caller = None if len(optimizers) == 1 else sys._getframe().f_back
                site = (loader, caller.f_lasti) if caller else loader
                batch = loop.fetch(activity, site, current.measure, original, self)
            if probe:
                probe.note_batch(batch)
            if timing:
                current.time_work(timing)
            return batch
        finally:
            if inference:
                inference.note_fetched(batch is not None)
            if probe:
                probe.is_fetching = False
            if prefetching:
                loop.runtime.loops.loaders.fetching_threads.pop(loop.thread.ident or 0, None)
            if batch is None and current.workers:
                loop.runtime.loops.loaders.receive()

    return call
