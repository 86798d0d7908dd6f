"""Profiles the steps in `STEPSCOPE_PROFILE_STEPS` per operator, with the framework's profiler."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple, Protocol

from stepscope import _names as names
from stepscope._export.record import SpanRecord
from stepscope._recording import traces
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from stepscope._recording.loop import Loop
    from stepscope._runtime.runtime import Runtime

MAX_SPANS = 500  # a step; the longest operators are kept


class Operator(NamedTuple):
    name: str
    start: float  # both on the `time.perf_counter` clock
    end: float
    thread: int = 0


class OperatorProfiler(Protocol):
    def start(self) -> bool:
        """False if this framework is not the one training, or the user's own profiler is on."""

    def stop(self) -> list[Operator]: ...


class StepProfiler:
    """A profiled step's trace is held back until its operators have been read."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._running: list[OperatorProfiler] = []
        self._step = 0
        self._held: list[traces.Outgoing] = []
        self._records: dict[int, list[SpanRecord]] = {}  # of steps that a device has yet to end

    def before_step(self, loop: "Loop") -> None:
        publisher = loop.publisher
        if not publisher.policy.profiled:
            return
        coming = publisher.number + loop.steps_on_device + 1
        if coming != self._step:
            self.finish()
        if not self._running and coming in publisher.policy.profiled:
            profilers = self._runtime.listeners.profilers
            self._step, self._running = coming, [p for p in profilers if guarded(p.start)()]

    def pass_on(self, outgoing: list[traces.Outgoing]) -> list[traces.Outgoing]:
        """Returns the traces that may be sent now."""
        if self._running:
            self._held += outgoing
            return []
        for records, step, _ in outgoing if self._records else ():
            records += self._records.pop(step.number, []) if step else []
        return outgoing

    def finish(self) -> None:
        if not self._running:
            return
        (running, held), self._running, self._held = (self._running, self._held), [], []
        operators = [found for profiler in running for found in guarded(profiler.stop)() or []]
        self._records[self._step] = publish(self._runtime, operators)
        traces.send(self._runtime, self.pass_on(held))


def publish(runtime: "Runtime", operators: list[Operator]) -> list[SpanRecord]:
    """Publish each operator's own time, and return the spans to keep."""
    records = _nested(operators)
    seconds: dict[str, float] = defaultdict(float)
    calls: dict[str, int] = defaultdict(int)
    for record in records:
        seconds[record.name] += record.end - record.start
        calls[record.name] += 1
        if record.parent:
            seconds[record.parent.name] -= record.end - record.start
    for name in sorted(seconds, key=lambda name: -seconds[name])[: names.OPERATOR_TIME.limit]:
        runtime.metrics.counter(names.OPERATOR_TIME, name).increase_by(max(seconds[name], 0.0))
        runtime.metrics.counter(names.OPERATOR_CALLS, name).increase_by(calls[name])
    if len(records) > MAX_SPANS:
        runtime.registry.count_dropped("spans", "operators", len(records) - MAX_SPANS)
    return sorted(records, key=lambda record: record.start - record.end)[:MAX_SPANS]


def _nested(operators: list[Operator]) -> list[SpanRecord]:
    records: list[SpanRecord] = []
    enclosing: dict[int, list[SpanRecord]] = defaultdict(list)
    for name, start, end, thread in sorted(operators, key=lambda op: (op.start, -op.end)):
        stack = enclosing[thread]
        while stack and stack[-1].end < end:
            stack.pop()
        stack.append(SpanRecord(name, start, end, parent=stack[-1] if stack else None))
        records.append(stack[-1])
    return records
