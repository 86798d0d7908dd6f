"""Tells from a stack that its thread waits for a device. No call on a tensor is wrapped for it."""

import functools
from types import CodeType

from stepscope import _names as names
from stepscope._diagnostics import bytecode, locations
from stepscope._diagnostics.locations import Location
from stepscope._diagnostics.stacks import Stack

# Each needs a result on the host, if only its size.
_WAITS = frozenset(("item", "cpu", "nonzero", "masked_select"))
# These do that for a tensor, and then release the GIL. For anything else they mostly keep it.
_CONVERSIONS = frozenset(("float", "int", "bool", "tolist", "numpy"))
_COPIES = frozenset(("to", "cuda", "xpu", "copy_"))
_PRINTING = "torch._tensor_str"
_TESTS = ("TO_BOOL", "UNARY_NOT", "IF_TRUE", "IF_FALSE")


def of_stack(stack: Stack, in_python: bool = False) -> Location | None:
    """The line that makes the call, with the `work` of `names.BLOCKING`."""
    if not stack or locations.is_ours(innermost := stack[0]):
        return None
    called = _called(innermost.code, innermost.offset)
    if innermost.module == _PRINTING:
        called, work = "print", names.SYNC
    elif "synchronize" in called:  # also `_cuda_synchronize`, inside PyTorch's own
        called, work = "synchronize", names.SYNC
    elif called in _WAITS or (called in _CONVERSIONS and not in_python):
        work = names.SYNC
    elif called in _COPIES:
        work = names.COPY
    else:
        return None
    return locations.of_caller(stack)._replace(callee=called, work=work, part=names.DEVICE_WAIT)


@functools.lru_cache(maxsize=1024)
def _called(code: CodeType, offset: int) -> str:
    instruction = bytecode.instructions(code)[index := bytecode.index_at(code, offset)]
    if any(word in instruction.opname for word in _TESTS):
        return "" if bytecode.goes_round(instruction) else "bool"
    return bytecode.called_name(code, index)
