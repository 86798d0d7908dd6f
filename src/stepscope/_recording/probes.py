"""Looks inside a few steps: when, for how long, and what becomes of their traces."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from stepscope import _names as names
from stepscope._export.record import SpanRecord
from stepscope._recording.anatomy import Anatomy
from stepscope._recording.publisher import WARMUP_STEPS, Publisher
from stepscope._recording.traces import Outgoing
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from stepscope._recording.loop import Loop
    from stepscope._runtime.runtime import Runtime

_EARLY_PROBES = 3
_STEPS_BETWEEN_EARLY = 2
_SHARE_OF_TIME = 0.002  # that the later ones may cost
_MAX_UPDATES = 16  # in a probed step
_PATIENCE = 4  # ends of steps with no pass of a model, before giving up
_SPOILING = (names.EVALUATION, names.COMPILE)


class Probe(Protocol):
    """A framework's look at one step. All but `stop` is called on the loop's thread."""

    has_passes: bool

    @property
    def cost(self) -> float:
        """The seconds that it has added, roughly."""

    def stop(self) -> None:
        """Take everything out of the job."""

    def is_ready(self) -> bool:
        """Whether the device has done the step. Never waits."""

    def anatomy(self) -> Anatomy | None: ...


StartProbe = Callable[["Loop"], Probe | None]  # it may describe the model, and probe nothing


class Prober:
    """A probed step's trace is held back until its modules are known."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._probe: Probe | None = None
        self._publisher: Publisher | None = None
        self._is_stopped = False
        self._updates = self._looks = self._due_step = 0
        self._due_at = self._spoilt_before = 0.0
        self._held: list[Outgoing] = []
        self._spans: list[SpanRecord] = []

    @property
    def is_busy(self) -> bool:
        return self._probe is not None or self._is_due()

    @guarded
    def after_update(self, loop: "Loop", ends_step: bool) -> None:
        publisher = loop.publisher
        if publisher is not self._publisher:
            self.cancel()
            self._publisher, self._looks, self._due_at = publisher, 0, 0.0
            self._due_step = publisher.steps * 2 if publisher.steps > 1 else WARMUP_STEPS + 1
        if probe := self._probe:
            self._updates += 1
            is_over = ends_step and (probe.has_passes or self._updates >= _PATIENCE)
            if not self._is_stopped and (is_over or self._updates >= _MAX_UPDATES):
                self._stop(probe, publisher)
            if self._is_stopped and probe.is_ready():
                self._finish(loop, probe, publisher)
        elif ends_step and self._is_due():
            self._start(loop, publisher)

    def cancel(self) -> None:
        probe, self._probe = self._probe, None
        if probe and self._publisher:
            probe.stop()
            self._publisher.probed_until = self._runtime.clock()

    def pass_on(self, outgoing: list[Outgoing]) -> list[Outgoing]:
        """Call it under the lock. Returns the traces that may be sent now."""
        if self._probe:
            self._held += outgoing
            return []
        ready, self._held = self._held + outgoing, []
        for records, step, _ in ready if self._spans else ():
            if step:
                start, end = step.segment.start, step.segment.end
                records += [span for span in self._spans if start <= span.start < end]
                self._spans = [span for span in self._spans if span.start >= end]
        return ready

    def _is_due(self) -> bool:
        has_steps = self._publisher is not None and self._publisher.steps >= self._due_step
        return has_steps and self._runtime.clock() >= self._due_at

    def _start(self, loop: "Loop", publisher: Publisher) -> None:
        self._looks += 1
        self._put_off(publisher, 0.0)
        probes = [guarded(start)(loop) for start in self._runtime.listeners.probes]
        if probe := next(filter(None, probes), None):
            publisher.probed_from, publisher.probed_until = self._runtime.clock(), math.inf
            self._probe, self._is_stopped, self._updates = probe, False, 0
            self._spoilt_before = _spoilt_seconds(publisher)

    def _stop(self, probe: Probe, publisher: Publisher) -> None:
        probe.stop()
        self._is_stopped = True
        self._put_off(publisher, probe.cost)

    def _finish(self, loop: "Loop", probe: Probe, publisher: Publisher) -> None:
        clock = self._runtime.clock
        start = clock()
        try:
            if _spoilt_seconds(publisher) == self._spoilt_before and (anatomy := probe.anatomy()):
                with self._runtime.lock:
                    publisher.model.publish(anatomy)
                    self._spans = anatomy.spans
        finally:
            self.cancel()
        loop.aggregate()
        publisher.probed_until = clock()
        publisher.metrics.counter(names.PROBE_TIME).increase_by(clock() - start)

    def _put_off(self, publisher: Publisher, cost: float) -> None:
        if self._looks < _EARLY_PROBES:
            self._due_step = publisher.steps + _STEPS_BETWEEN_EARLY
        else:
            self._due_step = publisher.steps * 2
            self._due_at = self._runtime.clock() + cost / _SHARE_OF_TIME


def _spoilt_seconds(publisher: Publisher) -> float:
    """Modules that ran in these phases would be taken for the step's own."""
    return sum(publisher.phase_seconds.get(phase, 0.0) for phase in _SPOILING)
