"""The process's rank, and the time for which it waits for the other ranks."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import (
    COMMUNICATION,
    Function,
    Loop,
    has,
    listen,
    runtime,
    tolerate,
)
from stepscope_instrumentation.torch import _collectives, _graph
from stepscope_instrumentation.torch._frames import bookkeeping, unobserved

_QUEUE = "autograd.Variable._execution_engine.queue_callback"
_NO_WAIT = "the wait for other ranks' gradients counts as backward"

has_peers = False


def install(torch: ModuleType, patches: Patches) -> None:
    global has_peers
    has_peers = False
    if not torch.distributed.is_available():
        return

    @guarded
    def find_rank() -> None:
        global has_peers
        if not has_peers and torch.distributed.is_initialized():
            size = torch.distributed.get_world_size()
            runtime().identity.set_rank(torch.distributed.get_rank(), size)
            if size > 1:
                has_peers = True
                _collectives.install(torch, patches)

    @functools.cache
    def agree_on_attempt() -> None:
        """One request to the group's store, which waits for no other rank."""
        find_store = patches.find(torch.distributed.group.WORLD, "get_group_store", "the attempt")
        if find_store:
            with tolerate(RuntimeError):  # its host has gone, or it is a store of the job's own
                runtime().identity.agree_on_attempt(
                    lambda key, value: find_store().compare_set(key, "", value).decode()
                )

    @guarded
    def start_loop() -> None:
        find_rank()  # for a group that was made another way
        if has_peers and torch.distributed.is_initialized():
            agree_on_attempt()

    def joining(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            find_rank()
            return result

        return call

    find_rank()
    patches.wrap(torch, "distributed.init_process_group", joining, "the rank")
    listen(patches, runtime().listeners.loop_start, start_loop)


@guarded
def watch_gradients(loop: Loop, outputs: Any) -> Callable[[], None] | None:
    """From the last gradient to the end of the backward pass, a rank waits for all-reduce.

    DDP and FSDP wait in a callback that they queue with the engine. Ours is queued before any
    gradient exists, so it runs first.
    """
    with unobserved():
        node = getattr(next(iter(outputs), None), "grad_fn", None)
    if node is None or _graph.is_compiled() or not has(torch, _QUEUE, otherwise=_NO_WAIT):
        return None
    waiting = False

    def gradients_done() -> None:
        nonlocal waiting
        waiting = True
        loop.enter(COMMUNICATION)
        if loop.probe:
            loop.probe.leave_graph()

    def queue(_: Any) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(gradients_done)

    def finish() -> None:
        handle.remove()
        if waiting:
            loop.leave()

    bookkeeping(gradients_done, queue, finish)
    handle = node.register_prehook(queue)
    return finish
