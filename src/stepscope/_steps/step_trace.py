"""Builds a step's trace from its timestamps and the scopes that were kept with it."""

import itertools
from bisect import bisect_right

from stepscope import _names as names
from stepscope._steps.activities import SUSPENDED
from stepscope._steps.stretch import Stretch
from stepscope._telemetry import identity
from stepscope._telemetry.record import SpanRecord

MAX_PHASE_SPANS = 64
_SLIVER = 0.02  # of the step: shorter runs of `other` get no span
_CLOCK_SKEW = 5e-6  # seconds by which a framework's profiler may disagree with our clock


def build(step: Stretch, number: int, count: int, slow: bool, kept: list[SpanRecord]) -> SpanRecord:
    attributes = {**identity.attributes(), names.STEP: number, names.SLOW: slow}
    if count > 1:
        attributes[names.STEP_COUNT] = count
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


def _phase_spans(step: Stretch) -> list[SpanRecord]:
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
