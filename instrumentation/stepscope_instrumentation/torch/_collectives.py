"""Times the calls in which a rank waits for the others.

With NCCL they return at once, and only make a stream wait. The device's clock then shows that.
"""

import functools
import sys
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import COMMUNICATION, Function, listen, runtime
from stepscope_instrumentation.torch._frames import bookkeeping, is_tracing, timed, wrapper

_PART = "communication"

_WAITS = (
    "distributed.Work.wait",
    "nn.parallel.DistributedDataParallel._distributed_broadcast_coalesced",
)
# A synchronous one of these may return no `Work`. Each version has some of the names.
_GROUP_METHODS = (
    *("allreduce", "allreduce_coalesced", "barrier", "broadcast", "gather", "reduce", "scatter"),
    *("allgather", "_allgather_base", "all_gather_single"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
    *("alltoall", "alltoall_base", "all_to_all_single"),
)
_FUNCTIONAL = "torch.distributed._functional_collectives"
_FSDP = "torch.distributed.fsdp."

_timed = timed(COMMUNICATION)


def install(torch: ModuleType, patches: Patches) -> None:
    for path in _WAITS:
        patches.wrap(torch, path, _timed, _PART)
    group = torch.distributed.ProcessGroup
    bookkeeping(_GroupMethod.__get__)
    for name in vars(group).keys() & _GROUP_METHODS:
        patches.put(group, name, _GroupMethod(group, vars(group)[name]))

    @functools.cache
    def watch_tensor_parallelism(module: ModuleType) -> None:
        """Dynamo traces `wait_tensor` itself, but never these."""
        for name in ("trigger_wait", "wait"):
            patches.wrap(module, f"AsyncCollectiveTensor.{name}", _first_use, _PART)

    @functools.cache
    def watch_fsdp(stream: type) -> None:
        for name in ("wait_event", "wait_stream"):
            if isinstance(getattr(stream, name, None), FunctionType):
                patches.wrap(stream, name, _from_fsdp, _PART)

    @guarded
    def start_loop() -> None:
        """By now, the job has imported what it uses."""
        if module := sys.modules.get(_FUNCTIONAL):
            watch_tensor_parallelism(module)
        if _FSDP[:-1] in sys.modules and (device := torch.accelerator.current_accelerator()):
            watch_fsdp(getattr(torch.get_device_module(device), "Stream", None))

    listen(patches, runtime().listeners.loop_start, start_loop)


class _GroupMethod:
    """A Python subclass gets the original: C++ would take ours for an override, and call it."""

    def __init__(self, owner: type, original: Any) -> None:
        self._owner, self._original = owner, original
        self._timed = functools.wraps(original)(_timed(original.__get__(None, owner)))

    def __get__(self, group: Any, owner: type | None = None) -> Any:
        chosen = self._timed if type(group) is self._owner else self._original
        return chosen.__get__(group, owner)


def _first_use(original: Function) -> Function:
    waiting = _timed(original)

    @wrapper
    def call(self: Any) -> Any:
        is_over = is_tracing() or getattr(self, "completed", False)
        return (original if is_over else waiting)(self)

    return call


def _from_fsdp(original: Function) -> Function:
    waiting = _timed(original)

    @wrapper
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_wait = not is_tracing() and _holds_up_model(self, sys._getframe().f_back)
        return (waiting if is_wait else original)(self, *args, **kwargs)

    return call


@guarded
def _holds_up_model(stream: Any, caller: FrameType | None) -> bool:
    """Others make a stream wait for copies and kernels, and FSDP has side streams too."""
    if not (caller and str(caller.f_globals.get("__name__")).startswith(_FSDP)):
        return False
    return bool(stream.stream_id == torch.accelerator.current_stream(stream.device_index).stream_id)
