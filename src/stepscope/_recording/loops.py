"""All the loops of a process, and what they share."""

import functools
import math
import operator
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from stepscope import _names as names
from stepscope._metrics.own import OwnMetrics
from stepscope._recording.budget import SpanBudget
from stepscope._recording.collector import CollectorPauses
from stepscope._recording.fetches import FetchMetrics
from stepscope._recording.inference import Inference
from stepscope._recording.loaders import Loaders
from stepscope._recording.loop import Loop
from stepscope._recording.overlap import Coverage
from stepscope._recording.publisher import Publisher
from stepscope._recording.trace_policy import TracePolicy
from stepscope._runtime import settings

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

SCOPE_BURST = 2000
_SECONDS_BETWEEN_FLUSHES = 5.0


class Loops:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self.loaders = Loaders(runtime)
        self.fetches = FetchMetrics(runtime.registry)
        self.collector = CollectorPauses(runtime.clock)
        self._checkpoint_told_at = -math.inf
        self.forget()

    def forget(self) -> None:
        self.monitored: set[Loop] = set()  # those that have started, until their thread ends
        # Those that wait for a framework's own thread, each with the test for being on that.
        self.lent: dict[Loop, Callable[[], bool]] = {}
        self.has_accelerator = False
        self.publishers: list[Publisher] = []
        self._inference: Publisher | None = None
        self.coverage, self.inference_coverage = Coverage(), Coverage()
        self.span_budget = SpanBudget(SCOPE_BURST, settings.SCOPE_SPANS.get(), self._runtime.clock)

    def create(self) -> Loop:
        """For the calling thread."""
        return self._runtime.make_loop(self._runtime)

    def note_clock(self, clock: str) -> None:
        """A model is on an asynchronous device, and is timed by this one of `names.CLOCK`."""
        self.has_accelerator = True
        self._runtime.metrics.text(names.CLOCK).set(clock)

    def borrow(self) -> Loop | None:
        """The loop that the calling thread works for now. Among several, it cannot be told."""
        found = [loop for loop, is_helper in self.lent.copy().items() if is_helper()]
        return found[0] if len(found) == 1 else self.create() if found else None

    def all(self) -> list[Loop]:
        with self._runtime.lock:
            return list(self.monitored)

    def train_off_main_thread(self) -> bool:
        """As a cluster's worker does, which is killed as soon as its task returns."""
        main = threading.main_thread()
        return any(loop.thread is not main and loop.detector.has_steps for loop in self.all())

    def next_publisher(self) -> Publisher:
        """Call it under the lock. Past the limit, all loops share one."""
        number, metrics = len(self.publishers) + 1, self._runtime.metrics
        if number <= names.MAX_LOOPS + 1:
            label = str(number) if number <= names.MAX_LOOPS else names.LATER_LOOPS
            metrics = metrics.for_loop(label) if number > 1 else metrics
            self.publishers.append(self._publisher(metrics))
        return self.publishers[-1]

    def inference_publisher(self) -> Publisher:
        """Call it under the lock."""
        self._inference = self._inference or self._publisher(self._inference_metrics)
        return self._inference

    def begin_part(self, loop: Loop) -> None:
        """What follows is judged as if that thread had done nothing before."""
        loop.start_over()
        loop.inference = Inference(loop)
        with self._runtime.lock:
            self._inference = None
            if len(self.publishers) > names.MAX_LOOPS:  # for a warm-up, though metrics are shared
                self.publishers[-1] = self._publisher(self.publishers[-1].metrics)

    def cover(self, publisher: Publisher, start: float, end: float, has_step: bool) -> None:
        """That loop has counted this time."""
        coverage = self.inference_coverage if publisher.is_inference else self.coverage
        if (overlap := coverage.add(start, end)) > 0:
            self._runtime.metrics.counter(names.OVERLAP_TIME).increase_by(overlap)
        if has_step:
            coverage.note_step()

    def note_checkpoint(self) -> None:
        """If the job were killed before the next export, its saved steps would look lost."""
        if (now := self._runtime.clock()) > self._checkpoint_told_at + _SECONDS_BETWEEN_FLUSHES:
            self._checkpoint_told_at = now
            self._runtime.output.flush_soon()

    @property
    def steps(self) -> int:
        """Of all the loops that train."""
        return sum(publisher.steps for publisher in self.publishers)

    def _publisher(self, metrics: OwnMetrics) -> Publisher:
        return Publisher(self, metrics, TracePolicy(self._runtime.identity))

    @functools.cached_property
    def _inference_metrics(self) -> OwnMetrics:
        return self._runtime.metrics.for_loop(names.INFERENCE)

    def latest_metrics(self) -> OwnMetrics:
        return self.publishers[-1].metrics if self.publishers else self._runtime.metrics

    def share_pauses(self) -> None:
        """Call it under the lock. The collector holds up every thread."""
        if pauses := [(at, seconds, None) for at, seconds in self.collector.take()]:
            for loop in filter(lambda loop: loop.is_running, self.monitored):
                samples = loop.detector.stack_samples
                merged = sorted([*samples, *pauses], key=operator.itemgetter(0))
                samples.clear()
                samples.extend(merged)

    def aggregate(self) -> None:
        for loop in self.all():
            loop.aggregate()

    def catch_up(self) -> None:
        self.loaders.receive()
        for loop in self.all():
            loop.catch_up()

    def end(self) -> None:
        self.loaders.receive()
        for loop in self.all():
            loop.end()
