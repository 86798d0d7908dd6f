"""Finds the statements of a function that make what its calls of a model are given."""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from types import CodeType
from typing import NamedTuple

from stepscope._diagnostics import bytecode, statements
from stepscope._diagnostics.statements import Name, Statement

_MAX_VISITS = 20_000
_GYM_RESULTS = (3, 4, 5)  # observation, reward, one or two flags, and perhaps the info
_ENVIRONMENT = re.compile(r"(?<![a-z])(v|vec)?env(s|ironment)?(?![a-z])")

Indices = frozenset[int]  # of instructions


class Site(NamedTuple):
    """A call of a model, or of a function that leads to one."""

    call: int
    batch: tuple[range, ...] = ()  # the arguments that reach the model
    given: tuple[Name, ...] = ()  # the names in those
    models: tuple[Name, ...] = ()


@functools.lru_cache(maxsize=256)
def feeding(code: CodeType, sites: frozenset[Site]) -> Indices:
    """Not what works on the model or its results, as a loss's inputs or a hidden state do."""
    owners, calls, found = statements.of_code(code), calls_of(sites), set[int]()
    calling, models = {owners[call] for call in calls}, {m for site in sites for m in site.models}
    around = _around(code, calls)
    given_back = calling | {s for s in around if any("grad" in name for name in s.names())}
    results = _derived(around, [name for statement in given_back for name in statement.writes])

    def is_input(names: list[Name]) -> bool:
        return models.isdisjoint(names) and not _any_overlap(results, names)

    for site in sites:
        for span in site.batch:
            if calls.isdisjoint(span) and is_input(owners[site.call].names(span[0], span[-1])):
                found.update(span)
        for source in sources(code, site) - calling:
            if is_input(source.names()):
                found.update(_inner_loop(code, source, calls) if source.fills else source.span)
    return frozenset(found)


def calls_of(sites: Iterable[Site]) -> Indices:
    return frozenset(site.call for site in sites)


@functools.lru_cache(maxsize=256)
def stepping_environment(
    code: CodeType, calls: Indices, step_is_models: bool
) -> tuple[Indices, Indices]:
    """The statements that do, and the loops around them in which nothing trains."""
    matches = functools.partial(_steps_environment, by_results=not step_is_models)
    steps = [s for s in _matching(code, matches) if calls.isdisjoint(s.span)]
    return _union(s.span for s in steps), _union(_inner_loop(code, s, calls) for s in steps)


@functools.lru_cache(maxsize=256)
def descending(code: CodeType, calls: Indices) -> Indices:
    """The loops that read gradients and change something in place, unlike those that log them."""
    owners, found = statements.of_code(code), []
    for change in _matching(code, lambda statement: statement.changes_in_place):
        loop = _inner_loop(code, change, calls)
        words = {word for n in loop for name in owners[n].names() for word in name}
        if any("grad" in word for word in words - {"no_grad"}):
            found.append(loop)
    return _union(found)


def sources(code: CodeType, site: Site) -> set[Statement]:
    """Goes back along every path, from each name's use to the statements that gave it its value."""
    before = statements.of_code(code)[site.call].before
    wanted = [(earlier, name) for earlier in before for name in site.given]
    found, seen = set[Statement](), set[tuple[Statement, Name]]()
    while wanted and len(seen) < _MAX_VISITS:
        if (visit := wanted.pop()) in seen:
            continue
        seen.add(visit)
        statement, name = visit
        is_replaced = any(name[: len(written)] == written for written in statement.writes)
        names = [] if is_replaced and not statement.is_conditional else [name]
        # What is filled after the call is a log or a history, not the next batch.
        filled = statement.fills if statement.span.start < site.call else set()
        if _any_overlap(statement.writes | filled, [name]):
            found.add(statement)
            names += statement.names()
        wanted += [(earlier, name) for earlier in statement.before for name in names]
    return found


def _derived(candidates: list[Statement], names: list[Name]) -> list[Name]:
    while reading := [s for s in candidates if _any_overlap(names, s.names())]:
        names += [name for statement in reading for name in statement.writes]
        candidates = [statement for statement in candidates if statement not in reading]
    return names


def _any_overlap(written: Collection[Name], read: Iterable[Name]) -> bool:
    """To be handed `self` is not to read all that it holds."""
    return any(
        one[: len(other)] == other[: len(one)] and (other != ("self",) or one == other)
        for other in read
        for one in written
    )


def _steps_environment(statement: Statement, by_results: bool) -> bool:
    """As `env.step(action)` does, or any method `step` whose results are those of Gym's."""
    is_like_gym = by_results and statement.unpacks in _GYM_RESULTS
    return any(
        _ENVIRONMENT.search(".".join(name[-2:])) or (is_like_gym and name[1:][-1:] == ("step",))
        for name in statement.called
        if "step" in name[-1].split("_")
    )


def _matching(code: CodeType, matches: Callable[[Statement], bool]) -> list[Statement]:
    return list(filter(matches, dict.fromkeys(statements.of_code(code))))


def _around(code: CodeType, calls: Indices) -> list[Statement]:
    """Those of the outermost loop with a call in it, or else all."""
    loops = [loop for loop in _loops(code) if any(call in loop for call in calls)]
    owners = statements.of_code(code)
    return list(dict.fromkeys(owners[n] for n in max(loops, key=len, default=range(len(owners)))))


def _inner_loop(code: CodeType, statement: Statement, calls: Indices) -> range:
    """The widest loop around the statement with none of the calls in it, or else its own span."""
    around = [loop for loop in _loops(code) if statement.span[-1] in loop]
    free = [loop for loop in around if not any(call in loop for call in calls)]
    return max(free, key=len, default=statement.span)


def _loops(code: CodeType) -> list[range]:
    """A `continue` jumps back too, but ends no loop."""
    ends = dict(sorted(bytecode.loops(code)))
    index = functools.partial(bytecode.index_at, code)
    return [range(index(first), index(last) + 1) for first, last in ends.items()]


def _union(spans: Iterable[range]) -> Indices:
    return frozenset(index for span in spans for index in span)
