"""What a function's bytecode says of the place where a frame stands."""

import bisect
import builtins
import dis
import functools
import sys
from types import BuiltinFunctionType, CodeType, ModuleType

from stepscope._diagnostics.stacks import Frame

_PREFIXES = ("PUSH_NULL", "EXTENDED_ARG")
_PLAIN_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_METHOD")


@functools.lru_cache(maxsize=256)
def loops(code: CodeType) -> list[tuple[int, int]]:
    """The first and the last offset of each."""
    return [(jump.argval, jump.offset) for jump in instructions(code) if goes_round(jump)]


def is_interpreting(frame: Frame) -> bool:
    """True only where no native call can be under way: at a function's start or a loop's end."""
    instruction = instructions(frame.code)[index_at(frame.code, frame.offset)]
    return instruction.opname == "RESUME" or frame.offset <= 0 or goes_round(instruction)


def takes_lock(frame: Frame) -> bool:
    """Whether the innermost frame stands at a `with` or an `acquire()` that is written in C."""
    listed, index = instructions(frame.code), index_at(frame.code, frame.offset)
    if not is_call(frame.code, index):
        return listed[index].opname in ("BEFORE_WITH", "SETUP_WITH")
    call = listed[expression_start(frame.code, index) : index]
    return any(part.argval == "acquire" or part.argrepr == "__enter__" for part in call)


def called_package(frame: Frame) -> str:
    """That of a call such as `np.dot(a, b)` or `sleep(1)`; empty if no global name tells."""
    name = _first_name(frame.code, index_at(frame.code, frame.offset))
    value = getattr(sys.modules.get(frame.module), "__dict__", {}).get(name)
    if issubclass(type(value), ModuleType):
        module = ModuleType.__getattribute__(value, "__dict__").get("__name__")
    elif type(value) is BuiltinFunctionType:
        module = value.__module__
    else:
        return ""
    return "" if module in (None, builtins.__name__) else str(module).partition(".")[0]


@functools.lru_cache(maxsize=1024)
def _first_name(code: CodeType, index: int) -> str:
    """Goes back from a call to where its expression begins, and gives the global name there."""
    if not is_call(code, index):
        return ""
    start = expression_start(code, index)
    first, second = instructions(code)[start : start + 2]
    if first.opname in _PREFIXES:
        return str(second.argval) if second.opname == "LOAD_NAME" else ""
    return str(first.argval) if first.opname in ("LOAD_GLOBAL", "LOAD_NAME") else ""


def called_name(code: CodeType, index: int) -> str:
    """The last name in what is called there: `to` for `x.to(device)`. Empty if it is no call."""
    if (given := arguments(code, index)) is None:
        return ""
    before = instructions(code)[: min((span.start for span in given.values()), default=index)]
    named = next((p for p in reversed(before) if p.opname not in (*_PREFIXES, "PRECALL")), None)
    return str(named.argval) if named and named.opname.startswith("LOAD") else ""


def is_call(code: CodeType, index: int) -> bool:
    return instructions(code)[index].opname.startswith("CALL")


def arguments(code: CodeType, call: int) -> dict[int | str, range] | None:
    """The instructions of each, by position or keyword. None if they are unpacked."""
    listed = instructions(code)
    if listed[call].opname not in _PLAIN_CALLS:
        return None
    last, keywords = call - 1 - (listed[call - 1].opname == "PRECALL"), ()
    if listed[call].opname.endswith("_KW") or listed[last].opname == "KW_NAMES":
        last, keywords = last - 1, code.co_consts[listed[last].arg or 0]
    spans: dict[int | str, range] = {}
    for key in reversed([*range((listed[call].arg or 0) - len(keywords)), *keywords]):
        last -= listed[last].opname == "EXTENDED_ARG"
        spans[key] = range(expression_start(code, last), last + 1)
        last = spans[key].start - 1
    return spans


def expression_start(code: CodeType, last: int, values: int = 1) -> int:
    """The index from which the instructions up to `last` leave that many values on the stack."""
    listed = instructions(code)
    for index in range(last, 0, -1):
        values -= dis.stack_effect(listed[index].opcode, listed[index].arg, jump=False)
        if values <= 0:
            return index
    return 0


@functools.lru_cache(maxsize=256)
def instructions(code: CodeType) -> list[dis.Instruction]:
    return [part for whole in dis.get_instructions(code) for part in _parts(whole)]


def _parts(instruction: dis.Instruction) -> list[dis.Instruction]:
    """From Python 3.13 on, one may load or store two variables."""
    if instruction.opname.count("FAST") < 2:
        return [instruction]
    names = [f"{verb}_FAST" for verb in instruction.opname.split("_") if verb in ("LOAD", "STORE")]
    return [
        instruction._replace(opname=name, opcode=dis.opmap[name], argval=variable)
        for name, variable in zip(names, instruction.argval, strict=True)
    ]


def index_at(code: CodeType, offset: int) -> int:
    """Of the instruction that runs there. On Python 3.11, one call may run from either of two."""
    listed = instructions(code)
    index = max(bisect.bisect_right(listed, offset, key=lambda i: i.offset) - 1, 0)
    return index + (listed[index].opname == "PRECALL")


def goes_round(jump: dis.Instruction) -> bool:
    is_from_handler = "NO_INTERRUPT" in jump.opname
    return "JUMP" in jump.opname and not is_from_handler and jump.argval < jump.offset
