"""Adds a probed step's log up: by module, by Python loop, and as spans."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from stepscope.instrumentation._internal import Anatomy, Location, Series, SpanRecord, names
from stepscope_instrumentation.torch import _graph
from stepscope_instrumentation.torch._calls import REPEATS, Call, Log

_MAX_MODULES = 40
_MAX_SPANS = 64
_MAX_OPERATORS = 3
_MAX_LOOPS = 2
_LEAST_SHARE = 0.005
_OPERATOR_SHARE = 0.1
_LOOP_NODES = 64  # a turn of a loop has several, and a function without one has fewer

Figures = dict[Series, float]


def anatomy(calls: list[Call], log: Log, is_higher_order: bool) -> Anatomy:
    """`calls` are in the order in which they began, the step itself first."""
    operators: dict[tuple[str, str], float] = defaultdict(float)
    for start, end, call, is_backward, operator in log.slices():
        if is_backward:
            call.own_backward += end - start
        elif call.parent:  # between its modules, the step does much else
            call.own_forward += end - start
        if operator:
            operators[call.path or names.NO_MODULE, operator] += end - start
    for call in reversed(calls):
        call.forward_seconds += call.own_forward
        call.backward_seconds += call.own_backward
        if call.parent:
            call.parent.forward_seconds += call.forward_seconds
            call.parent.backward_seconds += call.backward_seconds
    total = calls[0].forward_seconds + calls[0].backward_seconds
    dearest = heapq.nlargest(_MAX_OPERATORS, operators.items(), lambda row: row[1])
    figures = [*_modules(calls, total), *_loops(calls, is_higher_order)]
    figures += [
        {(names.MODULE_OPERATOR_COST, labels): seconds}
        for labels, seconds in dearest
        if seconds > total * _OPERATOR_SHARE
    ]
    return Anatomy(figures, _spans(calls, log, total * _LEAST_SHARE))


def _modules(calls: list[Call], total: float) -> Iterator[Figures]:
    forward, backward = defaultdict[str, float](float), defaultdict[str, float](float)
    backward[names.NO_MODULE], counts = calls[0].own_backward, Counter[str]()
    for call in calls:
        if call.parent and call.parent.path != call.path:
            forward[call.path] += call.forward_seconds
            backward[call.path] += call.backward_seconds
            counts[call.path] += call.forward_seconds > 0
    seconds = {path: forward[path] + backward[path] for path in backward}
    # A parent takes no less than its child, and is shorter, so it always comes first.
    for path in sorted(seconds, key=lambda path: (-seconds[path], len(path)))[:_MAX_MODULES]:
        if seconds[path] > total * _LEAST_SHARE:
            figures: Figures = {
                (names.MODULE_COST, (path, names.FORWARD)): forward[path],
                (names.MODULE_COST, (path, names.BACKWARD)): backward[path],
            }
            yield figures | ({(names.MODULE_CALLS, (path,)): n} if (n := counts[path]) > 1 else {})


def _loops(calls: list[Call], is_higher_order: bool) -> list[Figures]:
    """A loop shows as one module called again and again, or as many nodes of the caller's own."""
    found: dict[tuple[str, ...], Figures] = defaultdict(lambda: defaultdict(float))
    for call in calls:
        has_many = len(call.nodes) >= _LOOP_NODES and (not call.parent or call.is_users())
        # A gradient of a gradient has many nodes with no loop.
        if call.has_inner_loop or not (call.site or (has_many and not is_higher_order)):
            continue
        repeated = [
            c for same in (call.repeats or {}).values() if len(same) >= REPEATS for c in same
        ]
        nodes = [*call.nodes, *_all_nodes(repeated)]
        place = call.site or call.location() or Location("")
        labels = (call.path or names.NO_MODULE, *place.labels()[:3])
        # Each call's loop is judged alone, so the depths add up as the nodes do.
        for metric, label, amount in (
            (names.MODULE_LOOP_SIZE, "nodes", len(nodes)),
            (names.MODULE_LOOP_SIZE, "depth", _graph.depth(nodes)),
            (
                names.MODULE_LOOP_COST,
                names.FORWARD,
                call.own_forward + sum(c.forward_seconds for c in repeated),
            ),
            (
                names.MODULE_LOOP_COST,
                names.BACKWARD,
                call.own_backward + sum(c.backward_seconds for c in repeated),
            ),
        ):
            found[labels][metric, (*labels, label)] += amount
    return heapq.nlargest(_MAX_LOOPS, found.values(), _seconds)


def _seconds(figures: Figures) -> float:
    return sum(value for (metric, _), value in figures.items() if metric is names.MODULE_LOOP_COST)


def _all_nodes(outermost: list[Call]) -> Iterator[_graph.NodeFacts]:
    calls = outermost[:]
    for call in calls:
        calls += (child for same in (call.repeats or {}).values() for child in same)
        yield from call.nodes


def _spans(calls: list[Call], log: Log, least: float) -> list[SpanRecord]:
    """One for each stretch in which a call or its children run, so the longest have a parent."""
    for call in calls:
        if call.parent:
            is_long = max(call.forward_seconds, call.backward_seconds) > least
            call.shown = call if is_long and call.path != call.parent.path else call.parent.shown
    spans: list[SpanRecord] = []
    running: dict[tuple[Call, bool], SpanRecord] = {}
    for (innermost, is_backward), run in itertools.groupby(
        log.slices(), lambda s: (s[2].shown, s[3])
    ):
        pieces = list(run)
        start, end = pieces[0][0], pieces[-1][1]
        before, running, parent = running, {}, None
        for call in _outermost_first(innermost):
            if not (span := before.get((call, is_backward))):
                name = call.kind.__name__ if call.kind else call.path.rpartition("/")[2]
                spans.append(
                    span := SpanRecord(name, start, end, {names.MODULE: call.path}, None, parent)
                )
            span.end = end
            parent = running[call, is_backward] = span
    longest = heapq.nlargest(_MAX_SPANS, spans, lambda span: span.end - span.start)
    return [span for span in longest if span.end - span.start > least]


def _outermost_first(call: Call | None) -> list[Call]:
    chain = []
    while call and call.parent:
        chain.append(call)
        call = call.parent.shown
    return chain[::-1]
