"""Follows a batch outwards, from a call of a model through the functions that lead to it."""

import functools
import inspect
from types import CodeType

from stepscope._diagnostics import bytecode, dataflow, statements
from stepscope._diagnostics.dataflow import Site
from stepscope._diagnostics.statements import Name

Chain = tuple[tuple[CodeType, int], ...]  # each function and its call's index, outermost first
Sites = dict[CodeType, frozenset[Site]]


@functools.lru_cache(maxsize=16)
def of_chains(chains: frozenset[Chain]) -> Sites:
    sites: Sites = {}
    for chain in chains:
        inner = None
        for code, call in reversed(chain):
            site = _site(code, call, inner) if bytecode.is_call(code, call) else Site(call)
            sites[code], inner = sites.get(code, frozenset()) | {site}, (code, site)
    return sites


def _site(code: CodeType, call: int, inner: tuple[CodeType, Site] | None) -> Site:
    statement, first = statements.of_code(code)[call], bytecode.expression_start(code, call)
    called, *given = statement.names(first, call) or [("",)]
    passed = inner and _by_parameter(code, call, called, inner[0])
    if inner is None or passed is None:  # so any argument may be the batch
        after = next((n for n, _ in statement.reads if n >= first), first) + 1
        batch = (range(after, call),) * (after < call)
        return Site(call, batch, tuple(given), () if inner else (called,))
    callee, site = inner
    used = [*site.given, *(n for source in dataflow.sources(callee, site) for n in source.names())]
    roots = {name[0] for name in used if name not in site.models}
    names = {key: statement.names(span[0], span[-1]) for key, span in passed.items()}
    return Site(
        call,
        tuple(span for key, span in passed.items() if key in roots),
        tuple(name for key in passed if key in roots for name in names[key]),
        tuple(name for key in passed if (key,) in site.models for name in names[key][:1]),
    )


def _by_parameter(
    code: CodeType, call: int, called: Name, callee: CodeType
) -> dict[str, range] | None:
    arguments = bytecode.arguments(code, call)
    takes_any = callee.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    if arguments is None or takes_any or called[-1] != callee.co_name:
        return None
    parameters = callee.co_varnames[: callee.co_argcount]
    is_bound = called[1:] and parameters[:1] in (("self",), ("cls",))
    by_position = dict[int | str, str](enumerate(parameters[1:] if is_bound else parameters))
    return {by_position.get(key, str(key)): span for key, span in arguments.items()}
