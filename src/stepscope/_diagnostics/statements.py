"""A function's bytecode as statements, with the names that each reads and writes.

The source would be easier to read, but people edit it while the job runs.
"""

import dis
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

from stepscope._diagnostics import bytecode

Name = tuple[str, ...]  # a variable, and the attributes after it

_VARIABLES = ("FAST", "NAME", "GLOBAL", "DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_LEAVING = ("RETURN", "RAISE", "RERAISE")
_NO_WAY_ON = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", *_LEAVING)
_COMPREHENDING = ("LIST_APPEND", "SET_ADD", "MAP_ADD")  # inline from Python 3.12 on
_NOT_UPDATES = ("clip_grad_norm_", "clip_grad_value_", "requires_grad_")
_FILLING = ("append", "appendleft", "extend", "add", "push", "put", "put_nowait", "insert", "store")


@dataclass(eq=False)
class Statement:
    """A condition counts as part of the statement that follows it."""

    span: range  # of the instructions' indices
    reads: list[tuple[int, Name]] = field(default_factory=list)  # each with its index
    writes: set[Name] = field(default_factory=set)
    called: list[Name] = field(default_factory=list)  # the outermost last
    fills: set[Name] = field(default_factory=set)  # containers
    is_conditional: bool = False
    subtracts: bool = False  # in place
    unpacks: int = 0
    before: list["Statement"] = field(default_factory=list, repr=False)  # may run just before it

    @property
    def changes_in_place(self) -> bool:
        """As a tensor's `-=`, `add_` or `data =` does."""
        methods = [name[-1] for name in self.called if name[-1] not in _NOT_UPDATES]
        in_place = any(method.endswith("_") and not method.endswith("__") for method in methods)
        return self.subtracts or in_place or any(name[-1] == "data" for name in self.writes)

    def names(self, first: int = 0, last: float = float("inf")) -> list[Name]:
        return [name for index, name in self.reads if first <= index <= last]


@functools.lru_cache(maxsize=128)
def of_code(code: CodeType) -> list[Statement]:
    """The statement of each instruction."""
    listed = bytecode.instructions(code)
    statements = [_statement(code, span) for span in _spans(listed)]
    owners = [statement for statement in statements for _ in statement.span]
    for statement, following in zip(statements, [*statements[1:], None], strict=True):
        if following and not listed[statement.span[-1]].opname.startswith(_NO_WAY_ON):
            following.before.append(statement)
        for jump in listed[statement.span.start : statement.span.stop]:
            if jump.opcode in dis.hasjrel or jump.opcode in dis.hasjabs:
                target = owners[bytecode.index_at(code, jump.argval)]
                if target is not statement:
                    target.before.append(statement)
                    statement.is_conditional |= "IF" in jump.opname
    return owners


def _spans(listed: list[dis.Instruction]) -> Iterator[range]:
    start, has_stored = 0, False
    for index, instruction in enumerate(listed[:-1]):
        name, following = instruction.opname, listed[index + 1].opname
        has_stored = name.startswith("STORE") or (has_stored and name.startswith("UNPACK"))
        goes_on = following.startswith(("STORE", "UNPACK"))
        turns = bytecode.goes_round(instruction) and listed[index - 1].opname not in _COMPREHENDING
        # After a statement, a jump ends a branch; within one, it is part of an expression.
        is_last = name.startswith(_NO_WAY_ON if index == start else _LEAVING)
        is_last |= turns or (name == "POP_TOP" and listed[index - 1].opname != "END_FOR")
        if is_last or (has_stored and not goes_on) or _begins_loop(listed, index + 1):
            yield range(start, start := index + 1)
    yield range(start, len(listed))


def _begins_loop(listed: list[dis.Instruction], index: int) -> bool:
    """A long jump has a prefix, which belongs to it."""
    if listed[index - 1].opname == "EXTENDED_ARG":
        return False
    operations = (instruction.opname for instruction in listed[index : index + 4])
    return next(name for name in operations if name != "EXTENDED_ARG") == "FOR_ITER"


def _statement(code: CodeType, span: range) -> Statement:
    made, listed = Statement(span), bytecode.instructions(code)
    reads, in_name = made.reads, False
    for index in span:
        operation, argument = listed[index].opname, listed[index].argval
        if operation == "EXTENDED_ARG":
            continue
        was_in_name, in_name = in_name, False
        if operation in (*_ATTRIBUTES, "STORE_ATTR") and was_in_name:
            reads[-1] = reads[-1][0], (*reads[-1][1], argument)
            if not (in_name := operation != "STORE_ATTR"):
                made.writes.add(reads.pop()[1])
        elif any(kind in operation for kind in _VARIABLES):
            if in_name := operation.startswith("LOAD"):
                reads.append((index, (argument,)))
            elif operation.startswith("STORE"):
                made.writes.add((argument,))
        elif operation == "STORE_SUBSCR":
            made.fills.update(made.names(bytecode.expression_start(code, index - 1, 2))[:1])
        elif operation == "INPLACE_SUBTRACT" or listed[index].argrepr == "-=":
            made.subtracts = True
        elif operation == "UNPACK_SEQUENCE":
            made.unpacks = made.unpacks or argument
        elif bytecode.is_call(code, index):
            made.called += made.names(bytecode.expression_start(code, index))[:1]
        elif operation == "POP_TOP":
            methods = [name for name in made.called[-1:] if name[1:]]
            made.fills.update(name[:-1] for name in methods if name[-1] in _FILLING)
        elif operation == "FOR_ITER":  # the iterator has no name, so it gets one
            reads.append((index, (f"iterator {span.start}",)))
    if span.stop < len(listed) and _begins_loop(listed, span.stop):
        made.writes.add((f"iterator {span.stop}",))
    return made
