"""Periodic tasks, each on a thread of its own, so that neither the job nor another task waits."""

import threading
import time
from collections import deque
from collections.abc import Callable

from stepscope._runtime import threads
from stepscope._runtime.guard import guarded

SHORTEST_INTERVAL = 0.25
LONGEST_INTERVAL = 14.0  # a killed job may lose no more than 15 s
INTERIM_SECONDS = 0.75  # one that is killed when it is done, 1 s, the write included


class Schedule:
    """Intervals that are short while a run is young, so that a short one has some history."""

    def __init__(
        self, clock: Callable[[], float] = time.perf_counter, longest: float = LONGEST_INTERVAL
    ) -> None:
        self._clock, self._longest = clock, longest
        self._born = self._last = clock()

    def interval(self) -> float:
        return min(max((self._clock() - self._born) / 10, SHORTEST_INTERVAL), self._longest)

    def due(self) -> bool:
        """True at most once an interval."""
        if self._clock() - self._last < self.interval():
            return False
        self._last = self._clock()
        return True


class PeriodicWorker:
    """Runs `work` at intervals and on request.

    The SDK's own threads restart in each forked child, and a flush through them has no deadline.
    """

    def __init__(self, work: Callable[[], object], interval: Callable[[], float]) -> None:
        self.thread: threading.Thread | None = None
        self._work = guarded(work)
        self._interval = interval
        self._woken = threading.Event()
        self._waiters: deque[threading.Event] = deque()
        self._stopping = False
        self._interim: Callable[[], object] | None = None
        self._until_round = 0.0

    def fill_pauses(self, interim: Callable[[], object]) -> None:
        """From now on, do this lighter work whenever `INTERIM_SECONDS` pass with no round."""
        if not self._interim:
            self._interim = guarded(interim)
            self.wake()

    def wake(self) -> None:
        self._woken.set()

    def flush(self) -> threading.Event:
        """Ask for a round of work; the event is set when that round is done."""
        done = threading.Event()
        self._waiters.append(done)
        if self.thread:
            self.wake()
        else:
            self._do_round()
        return done

    def stop(self, timeout: float) -> None:
        self._stopping = True
        self.wake()
        if self.thread:
            self.thread.join(timeout)

    def run(self) -> None:
        while self.take_turn(threading.Event.wait):
            pass

    def take_turn(self, wait: Callable[[threading.Event, float], bool]) -> bool:
        """Wait, and do what is due then. Returns whether to go on."""
        left = self._until_round or self._interval()
        pause = min(left, INTERIM_SECONDS) if self._interim else left
        if is_woken := wait(self._woken, pause):
            self._woken.clear()
        if self._stopping:
            return False
        self._until_round = 0.0 if is_woken else left - pause
        if self._until_round and self._interim:
            self._interim()
        else:
            self._do_round()
        return True

    def _do_round(self) -> None:
        waiters = [self._waiters.popleft() for _ in range(len(self._waiters))]
        self._work()
        for done in waiters:
            done.set()


class Scheduler:
    """Without threads, as on a fake clock, a task runs only when it is flushed."""

    def __init__(self, has_threads: bool = True) -> None:
        self._has_threads = has_threads

    def every(
        self, interval: Callable[[], float], work: Callable[[], object], name: str
    ) -> PeriodicWorker:
        worker = PeriodicWorker(work, interval)
        worker.thread = threads.start(name, worker.run) if self._has_threads else None
        return worker

    def run_unlisted(self, work: Callable[[], object]) -> None:
        if self._has_threads:
            threads.start_unlisted(work)
