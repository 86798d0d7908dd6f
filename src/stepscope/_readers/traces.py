"""Finds a stored run's slowest traced steps."""

import dataclasses
import heapq
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stepscope import _names as names
from stepscope._readers import otlp
from stepscope._readers.requests import Requests
from stepscope._run import Run, Span, StepTrace

MAX_STEPS = 8
MAX_SPANS = 120  # per step; the longest are kept
MAX_DEPTH = 4


class _Step(NamedTuple):
    seconds: float  # per step, where one span stands for several
    number: int
    rank: int
    writer: otlp.Writer
    trace: str
    span: str
    start: int
    end: int
    loop: str


class _Child(NamedTuple):
    span: str
    name: str
    start: int
    end: int


_Children = dict[tuple[str, str], list[_Child]]  # by the ids of their trace and parent


def with_slowest_steps(run: Run, folder: Path) -> Run:
    """A step that several ranks traced counts once, at its longest. Probed ones do not count."""
    notes, is_inference = list[str](), run.typical.is_inference
    slowest: dict[tuple[str, int], _Step] = {}
    stored = Requests(folder, "traces", notes.append)
    for path in stored.paths():
        for steps in stored.read(path, _steps):
            for step in steps:
                if (step.loop == names.INFERENCE) == is_inference:
                    key = (step.loop, step.number)
                    slowest[key] = max(step, slowest.get(key, step))
            slowest = dict(heapq.nlargest(MAX_STEPS, slowest.items(), lambda item: item[1]))
    traces = [*slowest.values()]
    writers = {step.writer for step in traces}
    children = _children(folder, [p for p, own in stored.writers.items() if own & writers], traces)
    found = tuple(_trace(step, children) for step in traces)
    return dataclasses.replace(run.with_notes(notes), slowest=found)


def _times(span: otlp.Span) -> tuple[int, int]:
    start = int(otlp.required(span.start_time_unix_nano))
    end = int(otlp.required(span.end_time_unix_nano))
    if not 0 <= start <= end < 2**64:
        raise ValueError(start, end)
    return start, end


def _steps(request: otlp.Request) -> Iterator[_Step]:
    for span in otlp.spans(request):
        if span.name == names.STEP_SPAN:
            rank, labels = otlp.rank_and_labels(bytes(span.attributes))
            if (number := dict(labels).get(names.STEP)) and names.PROBED not in dict(labels):
                start, end = _times(span)
                seconds = (end - start) / 1e9 / int(dict(labels).get(names.STEP_COUNT, 1))
                ids, loop = (span.trace_id, span.span_id), dict(labels).get(names.LOOP, "")
                writer = otlp.writer_of(request)
                yield _Step(seconds, int(number), rank, writer, *ids, start, end, loop)


def _children(folder: Path, paths: list[Path], steps: list[_Step]) -> _Children:
    """A second pass, since a trace may be spread over several lines, in any order."""
    wanted = {step.trace for step in steps}

    def parse(request: otlp.Request) -> Iterator[tuple[tuple[str, str], _Child]]:
        for span in otlp.spans(request):
            if span.trace_id in wanted:
                child = _Child(span.span_id, span.name, *_times(span))
                yield (span.trace_id, span.parent_span_id), child

    by_parent, again = defaultdict(list), Requests(folder, "traces", lambda _: None)
    for path in paths:
        for found in again.read(path, parse):
            for parent, child in found:
                by_parent[parent].append(child)
    return by_parent


def _trace(step: _Step, children: _Children) -> StepTrace:
    spans: list[Span] = []
    parents = {step.span}
    for depth in range(MAX_DEPTH):
        level = [child for parent in parents for child in children.get((step.trace, parent), ())]
        kept = heapq.nlargest(MAX_SPANS - len(spans), level, lambda child: child.end - child.start)
        spans += [
            Span(c.name, (c.start - step.start) / 1e9, (c.end - c.start) / 1e9, depth) for c in kept
        ]
        parents = {child.span for child in kept}
    spans.sort(key=lambda span: (span.depth, span.start))
    seconds = (step.end - step.start) / 1e9
    loop = "" if step.loop == names.INFERENCE else step.loop  # it is the run's only one
    return StepTrace(step.number, step.rank, seconds, tuple(spans), loop)
