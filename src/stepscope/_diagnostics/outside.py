"""The time of a process that lies in no loop: its start-up, its end, and what comes between."""

import heapq
import threading
import time
from collections import Counter, deque
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from stepscope import _names as names
from stepscope._diagnostics import locations, stacks
from stepscope._diagnostics.locations import Location
from stepscope._runtime import settings
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

_SHORTEST_PAUSE = 0.05
_PAUSE_SHARE = 1 / 200  # of the time since the last step, so that any length gets few samples
_PAUSE_IN_LOOP = 1.0
_MAX_SAMPLES = 4096
_FUNCTIONS = 8  # that each stretch may add
_LEAST_SECONDS = 0.001


class _Sample(NamedTuple):
    at: float
    seconds: float
    location: Location  # of the line that ran
    code: CodeType | None = None  # of the user's function, unless it was importing


class Outside:
    """Until the process has made a step, it only keeps a few samples of the main thread."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._samples: deque[_Sample] = deque(maxlen=_MAX_SAMPLES)
        self._stop: threading.Event | None = None
        self._first_import: tuple[float, str] | None = None
        self._has_begun = False
        self._accounted_until = self._covered = 0.0

    def watch(self, imported: str = "") -> None:
        if imported and not self._first_import:
            self._first_import = self._runtime.clock(), imported
        if not self._stop and settings.SAMPLE_STACKS.get():
            self._stop = stop = threading.Event()
            self._runtime.scheduler.run_unlisted(lambda: self._keep_sampling(stop))

    def stop_watching(self) -> None:
        stop, self._stop = self._stop, None
        if stop:
            stop.set()

    def record(self, born_at: float, is_ending: bool) -> None:
        """Call it under the lock."""
        loops, now = self._runtime.loops, self._runtime.clock()
        if is_ending and not loops.coverage.seconds:  # until then, training could have followed
            loops.coverage = loops.inference_coverage
        if not (coverage := loops.coverage).seconds:
            return
        if not self._has_begun:
            self._has_begun, self._accounted_until = True, coverage.first
            if self._first_import and self._first_import[0] < coverage.first:
                at, package = self._first_import
                unseen = Location(f"what ran until {package} was imported")
                self._samples.appendleft(_Sample(at, at - born_at, unseen))
            self._publish(names.STARTUP, coverage.first - born_at, coverage.first)
            self._publish_functions(names.FIRST_STEP, coverage.last, inside=True)
        # Only a later step shows that a gap was not part of the ending.
        self._account(names.BETWEEN, *coverage.at_last_step)
        if is_ending:
            self._account(names.ENDING, now, coverage.seconds)

    def _account(self, part: str, until: float, covered: float) -> None:
        gap = until - self._accounted_until - (covered - self._covered)
        # Loops on several threads report late, so it may be below zero for a while.
        if gap >= _LEAST_SECONDS or part == names.ENDING:
            self._publish(part, gap, until)
            self._accounted_until, self._covered = until, covered

    def _publish(self, part: str, seconds: float, until: float) -> None:
        self._runtime.metrics.counter(names.OUTSIDE_TIME, part).increase_by(max(seconds, 0.0))
        self._publish_functions(part, until)

    def _publish_functions(self, part: str, until: float, inside: bool = False) -> None:
        runtime, spent = self._runtime, Counter[Location]()
        loops = [loop for loop in runtime.loops.all() if loop.thread is threading.main_thread()]
        around_loop = {frame.code for loop in loops for frame in loop.call_stack}
        while self._samples and self._samples[0].at <= until:
            at, weight, location, code = self._samples.popleft()
            if code and code not in around_loop and code.co_name != "<module>":
                location = location._replace(line=code.co_firstlineno)
            # A main thread that does not train is probably waiting for the one that does.
            if runtime.loops.coverage.includes(at) == inside and (loops or not code):
                spent[location] += weight  # type: ignore[assignment]
        named = dict(heapq.nlargest(_FUNCTIONS, spent.items(), lambda row: row[1]))
        named[Location("")] = named.get(Location(""), 0) + spent.total() - sum(named.values())
        for location, weight in named.items():
            if weight >= _LEAST_SECONDS:
                cell = runtime.metrics.counter(
                    names.OUTSIDE_FUNCTION_TIME, part, *location.labels()
                )
                cell.increase_by(weight)

    @guarded
    def _keep_sampling(self, stop: threading.Event) -> None:
        main, pause = threading.main_thread().ident or 0, _SHORTEST_PAUSE
        idle_since = last = time.perf_counter()
        while not stop.wait(pause):
            before, last = last, time.perf_counter()
            loops = [loop for loop in list(self._runtime.loops.monitored) if not loop.inference]
            if any(loop.is_running and loop.detector.looping for loop in loops):
                idle_since, pause = last, _PAUSE_IN_LOOP
            else:
                location, code = locations.outside_loop(stacks.of_thread(main))
                self._samples.append(_Sample(last, last - before, location, code))
                pause = max((last - idle_since) * _PAUSE_SHARE, _SHORTEST_PAUSE)
