"""Builds a step's trace from its timestamps and the scopes that were kept with it, and sends it."""

import itertools
from bisect import bisect_right
from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple

from stepscope import _names as names
from stepscope._export.record import Ids, SpanRecord
from stepscope._metrics.own import OwnMetrics
from stepscope._recording.events import SUSPENDED
from stepscope._recording.publisher import Traced
from stepscope._recording.segment import Segment
from stepscope._recording.steps import Steps
from stepscope._recording.trace_policy import shared_trace_id

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

MAX_PHASE_SPANS = 64
_SLIVER = 0.02  # of the step: shorter runs of `other` get no span
_CLOCK_SKEW = 5e-6  # seconds by which a framework's profiler may disagree with our clock


class Outgoing(NamedTuple):
    records: list[SpanRecord]
    step: Traced | None  # None for scopes that turned out to lie in no single step
    ids: Ids | None = None  # that the step has given to its children


def gather(kept: deque[SpanRecord], steps: Steps, traced: dict[int, Traced]) -> list[Outgoing]:
    """Take from `kept`, which is in order of ending, all that the steps account for."""
    if not kept:
        return [Outgoing([], step) for step in traced.values()]
    outgoing: list[Outgoing] = []
    strays: list[SpanRecord] = []
    for row, mark in enumerate(steps.marks):
        inside: list[SpanRecord] = []
        while mark.count and kept and kept[0].end <= steps.ends[row]:
            record = kept.popleft()
            (inside if record.start >= steps.starts[row] else strays).append(record)
        if row in traced:
            outgoing.append(Outgoing(inside, traced[row]))
    return [*outgoing, Outgoing(strays, None)] if strays else outgoing


def all_strays(kept: deque[SpanRecord]) -> Outgoing:
    return Outgoing([kept.popleft() for _ in range(len(kept))], None)


def send(runtime: "Runtime", outgoing: list[Outgoing]) -> None:
    for records, step, ids in outgoing:
        if step:
            _send_step(runtime, step, records, ids)
    if strays := [record for records, step, _ in outgoing if not step for record in records]:
        admitted = [record for record in reversed(strays) if runtime.loops.span_budget.spend()]
        if len(admitted) < len(strays):
            runtime.registry.count_dropped("spans", "budget", len(strays) - len(admitted))
        for root in nest(admitted):
            runtime.output.send(root)


def _send_step(
    runtime: "Runtime", step: Traced, records: list[SpanRecord], ids: Ids | None
) -> None:
    attributes: dict[str, Any] = runtime.identity.attributes() | dict(step.metrics.labels)
    attributes |= {names.STEP: step.number, names.SLOW: step.slow}
    if any(names.MODULE in (record.attributes or ()) for record in records):
        attributes[names.PROBED] = True
    if step.repeats > 1:
        attributes[names.STEP_COUNT] = step.repeats
    context = None
    try:
        if runtime.output.tracers():
            root = build(step.segment, attributes, records)
            root.ids = ids or step_ids(runtime, step.metrics, step.number)
            root.links = runtime.run_trace.links() if runtime.run_trace else ()
            context = runtime.output.send(root)
            if runtime.run_trace and context:
                runtime.run_trace.link_to(step, context)
    finally:
        durations = step.metrics.sampler(names.STEP_DURATION)
        durations.add_traced([step.seconds] * step.repeats, context)


def step_ids(runtime: "Runtime", metrics: OwnMetrics, number: int) -> Ids:
    loop = str(dict(metrics.labels).get(names.LOOP, ""))
    return runtime.output.sinks.spans.new_ids(shared_trace_id(runtime.identity, number, loop))


def build(step: Segment, attributes: dict[str, Any], kept: list[SpanRecord]) -> SpanRecord:
    phases = _phase_spans(step)
    root = SpanRecord(names.STEP_SPAN, step.start, step.end, attributes, children=list(phases))
    starts = [phase.start for phase in phases]
    for record in nest(kept):
        index = bisect_right(starts, record.start)
        inside_phase = index and record.end <= phases[index - 1].end + _CLOCK_SKEW
        (phases[index - 1] if inside_phase else root).children.append(record)
    return root


def nest(records: list[SpanRecord]) -> list[SpanRecord]:
    """Hang each record under its parent, and return those whose parent is not among them."""
    present = set(records)
    roots: list[SpanRecord] = []
    for record in sorted(records, key=lambda record: record.start):
        (record.parent.children if record.parent and record.parent in present else roots).append(
            record
        )
    return roots


def _phase_spans(step: Segment) -> list[SpanRecord]:
    sliver = (step.end - step.start) * _SLIVER
    spans: list[SpanRecord] = []
    for edges in step.outline:
        for (start, activity), (end, _) in itertools.pairwise(edges):
            is_sliver = activity.phase == names.OTHER and end - start < sliver
            if end == start or is_sliver or activity is SUSPENDED:
                continue
            if spans and spans[-1].name == activity.phase:
                spans[-1].end = end
            else:
                spans.append(SpanRecord(activity.phase, start, end))
    return spans[:MAX_PHASE_SPANS]
