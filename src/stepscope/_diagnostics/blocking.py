"""Tells from a stack that its thread waits for a device. No call on a tensor is wrapped for it."""

import functools
import re
from types import CodeType

from stepscope import _names as names
from stepscope._diagnostics import bytecode, locations
from stepscope._diagnostics.locations import Location
from stepscope._diagnostics.stacks import Stack

_WAITS = frozenset(("item", "cpu", "masked_select"))  # each needs a result on the host
# These do that for a tensor, and then release the GIL. For anything else they mostly keep it.
_CONVERSIONS = frozenset(("float", "int", "bool", "tolist", "numpy"))
_COPIES = frozenset(("to", "cuda", "xpu", "copy_"))
_FACTORIES = frozenset(("tensor", "as_tensor"))  # which copy, if they are given a device
_DTYPE = re.compile(r".*dtype|b?float\d*|u?int\d*|double|half|long|bool")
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
    elif called in _COPIES or (called in _FACTORIES and not in_python):
        work = names.COPY
    else:
        return None
    return locations.of_caller(stack)._replace(callee=called, work=work, part=names.DEVICE_WAIT)


@functools.lru_cache(maxsize=1024)
def _called(code: CodeType, offset: int) -> str:
    instruction = bytecode.instructions(code)[index := bytecode.index_at(code, offset)]
    if any(word in instruction.opname for word in _TESTS):
        return "" if bytecode.goes_round(instruction) else "bool"
    called, given = bytecode.called_name(code, index), bytecode.arguments(code, index) or {}
    last_names = (str(bytecode.instructions(code)[span[-1]].argval) for span in given.values())
    only_casts = called == "to" and all(map(_DTYPE.fullmatch, last_names))
    return "" if only_casts or (called in _FACTORIES and "device" not in given) else called
