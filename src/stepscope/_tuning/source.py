"""Rewrites the arguments of one call in the user's source, and keeps the rest as it is written."""

import ast
import itertools
import linecache
from collections.abc import Collection
from typing import NamedTuple

from stepscope._dry_run.protocol import Site

_MOST_POSITIONAL = 3  # arguments; a further one may be the setting itself

Position = tuple[int, int]  # a line from 1, and a byte in its UTF-8
Replacement = tuple[Position, Position, str]


class Rewrite(NamedTuple):
    line: int
    old: str  # whole lines, from that one on
    new: str = ""  # empty where it is not certain


def as_it_is(site: Site) -> Rewrite:
    return Rewrite(site.line, linecache.getline(site.file, site.line).rstrip())


def with_argument(site: Site, value: str) -> Rewrite:
    """For a call with just one."""
    if not (call := _call_at(site)) or len(call.args) != 1:
        return as_it_is(site)
    return _rewritten(site, call, [(_start(call.args[0]), _end(call.args[0]), value)])


def with_keywords(site: Site, keywords: dict[str, str]) -> Rewrite:
    """One that is to be None is only put where the call has it."""
    if not (call := _call_at(site)):
        return as_it_is(site)
    added = {name: f"{name}={value}" for name, value in keywords.items()}
    replaced = [(_start(k), _end(k), added.pop(k.arg)) for k in call.keywords if k.arg in added]
    added = {name: text for name, text in added.items() if keywords[name] != "None"}
    if added and _may_hide_keywords(call):
        return as_it_is(site)
    line, column = _end(call)
    end, text = (line, column - 1), ", ".join(added.values())
    given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if last := max(given, key=_end, default=None):
        before = linecache.getline(site.file, last.lineno)[: last.col_offset]
        separator = f",\n{before}" if before.isspace() else ", "
        end, text = _end(last), "".join(separator + keyword for keyword in added.values())
    return _rewritten(site, call, [*replaced, (end, end, text)])


def expressions(site: Site, keywords: Collection[str]) -> dict[str, str]:
    """What those are given now, where that is more than a constant."""
    given = call.keywords if (call := _call_at(site)) else []
    values = {str(keyword.arg): keyword.value for keyword in given if keyword.arg in keywords}
    return {name: ast.unparse(v) for name, v in values.items() if not isinstance(v, ast.Constant)}


def _call_at(site: Site) -> ast.Call | None:
    """Unless the line has several of that name."""
    try:
        tree = ast.parse("".join(linecache.getlines(site.file)))
    except SyntaxError:  # written for a later Python than ours
        return None
    calls = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and site.line in (node.lineno, node.func.end_lineno)
        and ast.unparse(node.func).rpartition(".")[2] == site.call
    ]
    return calls[0] if len(calls) == 1 else None


def _may_hide_keywords(call: ast.Call) -> bool:
    is_unpacked = any(isinstance(argument, ast.Starred) for argument in call.args)
    return is_unpacked or len(call.args) > _MOST_POSITIONAL or not all(k.arg for k in call.keywords)


def _start(node: ast.expr | ast.keyword) -> Position:
    return node.lineno, node.col_offset


def _end(node: ast.expr | ast.keyword) -> Position:
    return node.end_lineno or 0, node.end_col_offset or 0


def _rewritten(site: Site, call: ast.Call, replacements: list[Replacement]) -> Rewrite:
    whole = linecache.getlines(site.file)
    own = whole[call.lineno - 1 : call.end_lineno]
    lines = [line.encode() for line in own]
    starts, text = [0, *itertools.accumulate(map(len, lines))], b"".join(lines)
    for *span, replacement in sorted(replacements, reverse=True):
        start, end = (starts[line - call.lineno] + column for line, column in span)
        text = text[:start] + replacement.encode() + text[end:]
    try:
        ast.parse("".join([*whole[: call.lineno - 1], text.decode(), *whole[call.end_lineno :]]))
    except SyntaxError:  # as after an argument in brackets of its own
        return as_it_is(site)
    return Rewrite(call.lineno, "".join(own).rstrip(), text.decode().rstrip())
