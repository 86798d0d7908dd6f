"""Tells from the host alone whether a loop that stands still is waiting for other ranks.

A device's collectives never block the host. It runs on, until it needs a result or has filled the
device's queue.
"""

from stepscope import _names as names
from stepscope._diagnostics import blocking, bytecode, locations
from stepscope._diagnostics.stacks import Frame, Stack
from stepscope._recording.events import Role
from stepscope._recording.loop import Loop

WAITS = "true"

_OPERATORS = "torch._ops"  # through which compiled code waits for its collectives
_COLLECTIVES = "torch.distributed."
_FILES = "torch.distributed.checkpoint"
_HOST_CALLS = frozenset(("sleep", "acquire", "open", "read", "readline", "write", "recv", "get"))


def waiting(loop: Loop, stack: Stack) -> str:
    """`WAITS`, `names.PERHAPS`, or nothing if the loop is held up on its own host."""
    if loop.position().activity.role is Role.WAIT:
        return WAITS
    frames = [f for f in stack if not locations.is_ours(f) and f.module != _OPERATORS]
    if not frames or loop.runtime.identity.rank_and_size()[1] < 2:
        return ""
    if frames[0].module.startswith(_COLLECTIVES) and not frames[0].module.startswith(_FILES):
        return WAITS
    if not loop.runtime.loops.has_accelerator:
        return names.PERHAPS if stack[0].module == _OPERATORS else ""
    # A conversion or a test of truth need not be of a tensor.
    if blocking.of_stack(stack, in_python=True):
        return WAITS
    return "" if _is_on_host(frames[0]) else names.PERHAPS


def _is_on_host(frame: Frame) -> bool:
    called = bytecode.called_name(frame.code, bytecode.index_at(frame.code, frame.offset))
    return called in _HOST_CALLS or locations.is_standard_library(frame.code)
