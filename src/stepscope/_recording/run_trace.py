"""The trace of the process's whole life. Its children are sent as they finish, its root last."""

import functools
import os
from collections import defaultdict, deque
from typing import TYPE_CHECKING

from stepscope import _names as names
from stepscope._export.record import Ids, SpanRecord
from stepscope._recording.budget import SpanBudget
from stepscope._recording.events import Activity, Role
from stepscope._recording.publisher import Publisher, Traced
from stepscope._recording.steps import Steps
from stepscope._recording.trace_policy import rank_traces, shared_trace_id
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanContext

    from stepscope._runtime.runtime import Runtime

BURST, PER_MINUTE = 200, 2  # spans of each name
MAX_LINKS = 128  # the SDK's own limit


class _Course:
    """What one loop has under way."""

    def __init__(self) -> None:
        self.epoch: SpanRecord | None = None
        self.epochs = self.steps_before_epoch = 0
        self.loader = ""  # whose passes are the epochs; the same kind, if made anew for each
        self.pauses: dict[str, SpanRecord] = {}
        self.last_step_end = 0.0


class RunTrace:
    def __init__(self, runtime: "Runtime", start: float) -> None:
        self._runtime, self._start = runtime, start
        self._courses: dict[Publisher, _Course] = defaultdict(_Course)
        self._finished: deque[SpanRecord] = deque()
        self._budgets: dict[str, SpanBudget] = defaultdict(
            lambda: SpanBudget(BURST, PER_MINUTE, runtime.clock)
        )
        self._last_end = 0.0  # of any child
        self._left_out = 0
        self._is_referred_to = False

    def note(self, publisher: Publisher, steps: Steps) -> None:
        """Call it under the lock, before the steps are published."""
        if not self._courses:
            if not any(mark.count for mark in steps.marks):
                return
            self._finish(SpanRecord(names.STARTUP, self._start, max(steps.starts[0], self._start)))
        course = self._courses[publisher]
        marks = [a for a in steps.seconds if a.phase in names.PAUSES or a.role is Role.OPEN]
        if marks or course.pauses:
            done = publisher.steps
            for row, mark in enumerate(steps.marks):
                if found := [activity for activity in marks if steps.seconds[activity][row] > 0]:
                    self._note_row(publisher, done, steps, row, found)
                if mark.count:
                    done, course.last_step_end = done + mark.count, steps.ends[row]
                    self._finish_pauses(course)
        else:
            rows = zip(reversed(steps.ends), reversed(steps.marks), strict=True)
            ends = (end for end, mark in rows if mark.count)
            course.last_step_end = next(ends, course.last_step_end)

    def end_loop(self, publisher: Publisher) -> None:
        with self._runtime.lock:
            if course := self._courses.get(publisher):
                self._finish_epoch(course, publisher.steps)
                self._finish_pauses(course)
        self.send_finished()

    def links(self) -> list[Ids]:
        """For a traced step."""
        self._is_referred_to = True
        return [self._ids] if self._context.trace_flags.sampled else []

    def link_to(self, step: Traced, sent: "Context") -> None:
        """Its epoch leads to a traced step."""
        ids = self._runtime.output.sinks.spans.exported_ids(sent)
        with self._runtime.lock:
            for epoch in (*self._finished, *(course.epoch for course in self._courses.values())):
                if ids and epoch and _holds(epoch, step) and len(epoch.links) < MAX_LINKS:
                    epoch.links = [*epoch.links, ids]

    def send_finished(self) -> None:
        while self._finished and self._runtime.output.tracers():
            with self._runtime.lock:
                record = self._finished.popleft() if self._finished else None
            if record:
                self.send(record)

    def send(self, child: SpanRecord) -> None:
        self._is_referred_to = True
        child.attributes = {**self._runtime.identity.attributes(), **(child.attributes or {})}
        self._runtime.output.send(child, self._context)

    @guarded
    def end(self, state: str) -> None:
        """A process that has neither trained nor hung has no such trace."""
        for publisher in list(self._courses):
            self.end_loop(publisher)
        if not self._is_referred_to:
            return
        now, error = self._runtime.clock(), None if state == names.FINISHED else state
        ending = {names.ENDED_BY: state}
        last_work = max([self._last_end, *(c.last_step_end for c in self._courses.values())])
        self.send(SpanRecord(names.ENDING, min(last_work or now, now), now, ending, error))
        attributes = self._runtime.identity.attributes() | ending
        if self._left_out:
            attributes[names.LEFT_OUT] = self._left_out
        root = SpanRecord(names.RUN_SPAN, self._start, now, attributes, error, ids=self._ids)
        self._runtime.output.send(root, self._orchestrator)

    @functools.cached_property
    def _orchestrator(self) -> "SpanContext | None":
        return self._runtime.output.sinks.spans.inherited(os.environ)

    @functools.cached_property
    def _ids(self) -> Ids:
        parent, runtime = self._orchestrator, self._runtime
        trace_id = parent.trace_id if parent else shared_trace_id(runtime.identity, 0)
        return runtime.output.sinks.spans.new_ids(trace_id)

    @functools.cached_property
    def _context(self) -> "SpanContext":
        sinks, attributes = self._runtime.output.sinks, self._runtime.identity.attributes()
        return sinks.spans.foresee(
            sinks.export_sampler(), names.RUN_SPAN, attributes, self._ids, self._orchestrator
        )

    def _note_row(
        self, publisher: Publisher, done: int, steps: Steps, row: int, found: list[Activity]
    ) -> None:
        course, began = self._courses[publisher], steps.segment(row).began
        labels = dict(publisher.metrics.labels)
        for activity in sorted(found, key=began.__getitem__):
            start, phase = began[activity], activity.phase
            if phase in names.PAUSES:
                after = {names.STEP: publisher.number + done - publisher.steps, **labels}
                pause = course.pauses.setdefault(phase, SpanRecord(phase, start, start, after))
                pause.end += steps.seconds[activity][row]
                # Keras opens the next pass before it evaluates the last.
                if course.epoch and done == course.steps_before_epoch:
                    course.epoch.start = pause.end
            elif not course.epoch or _kind(activity.loader) == course.loader:
                self._finish_epoch(course, done)
                about = {names.LOADER: activity.loader, **labels}
                course.epoch = SpanRecord(names.EPOCH_SPAN, start, float("inf"), about)
                course.loader, course.steps_before_epoch = _kind(activity.loader), done

    def _finish_epoch(self, course: _Course, done: int) -> None:
        epoch, course.epoch = course.epoch, None
        if epoch and (steps := done - course.steps_before_epoch):
            course.epochs += 1
            epoch.end = max(course.last_step_end, epoch.start)
            epoch.attributes |= {names.EPOCH: course.epochs, names.STEP_COUNT: steps}  # type: ignore[operator]
            self._finish(epoch)

    def _finish_pauses(self, course: _Course) -> None:
        while course.pauses:
            self._finish(course.pauses.popitem()[1])

    def _finish(self, record: SpanRecord) -> None:
        self._last_end = max(self._last_end, record.end)
        if not self._budgets[record.name].spend():
            self._left_out += 1
        elif rank_traces(self._runtime.identity):
            self._finished.append(record)


def _holds(span: SpanRecord, step: Traced) -> bool:
    loop = dict(step.metrics.labels).get(names.LOOP)
    is_its_loops = span.name == names.EPOCH_SPAN and (span.attributes or {}).get(names.LOOP) == loop
    return is_its_loops and span.start < step.segment.end <= span.end


def _kind(loader: str) -> str:
    return loader.partition(" #")[0]
