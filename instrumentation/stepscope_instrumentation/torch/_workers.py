"""Starts measuring inside each of a loader's workers, under fork, spawn and forkserver."""

import sys
import threading
from collections.abc import Callable
from multiprocessing.util import Finalize
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import Assignment, Function, Loader, Notes, runtime
from stepscope_instrumentation.torch._frames import bookkeeping

if TYPE_CHECKING:
    from stepscope_instrumentation.torch._epochs import Pass

PART = "a worker's time"
ITERATOR = "utils.data.dataloader._BaseDataLoaderIter"
FETCHES = [f"utils.data._utils.fetch._{kind}DatasetFetcher.fetch" for kind in ("Map", "Iterable")]
_ATTRIBUTE = "_worker_init_fn"
STARTING = (_ATTRIBUTE, "_workers", "_num_workers")  # what an iterator starts its workers by


class _Opening(threading.local):
    """The pass that this thread is opening."""

    source: Any = None
    begun: "Pass | None" = None

    def __init__(self) -> None:
        self.loaders: Notes[Loader] = Notes()  # by iterator


opening = _Opening()


def install(torch: ModuleType, patches: Patches) -> None:
    for path in FETCHES:  # here, so that a loss is told once and not by each forked worker
        patches.find(torch, path, PART)
    if iterator_type := patches.find(torch, ITERATOR, PART):
        bookkeeping(_get_start, _set_start)
        patches.put(iterator_type, _ATTRIBUTE, property(_get_start, _set_start))


def _get_start(iterator: Any) -> Any:
    """PyTorch's iterator keeps the user's function, but its new workers are given ours."""
    own = vars(iterator)
    if _ATTRIBUTE not in own:
        raise AttributeError(_ATTRIBUTE)
    users = own[_ATTRIBUTE]
    # It is read earlier too, to be wrapped and kept.
    is_starting = "_workers" in own and len(own["_workers"]) < own.get("_num_workers", 0)
    loader = opening.loaders.get(iterator) if is_starting else None
    assignment = guarded(runtime().loops.loaders.assignment_for)(loader) if loader else None
    return WorkerStart(assignment, users) if assignment else users


def _set_start(iterator: Any, users: Any) -> None:
    vars(iterator)[_ATTRIBUTE] = users


class WorkerStart(NamedTuple):
    assignment: Assignment
    users: Callable[[int], None] | None

    def __call__(self, number: int) -> None:
        _measure_worker(self.assignment, number, sys._getframe(1))
        if self.users is not None:
            self.users(number)


@guarded
def _measure_worker(assignment: Assignment, number: int, worker_loop: FrameType) -> None:
    opening.source = opening.begun = None  # a forked worker's copy
    worker = runtime().become_worker(assignment, number, worker_loop)
    Finalize(None, worker.finish, exitpriority=0)

    def timed(original: Function) -> Function:
        def fetch(*args: Any, **kwargs: Any) -> Any:
            worker.begin_batch()
            made = False
            try:
                batch = original(*args, **kwargs)
                made = True
                return batch
            finally:
                worker.end_batch(made)

        return fetch

    for path in FETCHES:
        Patches().wrap(torch, path, timed, PART)
