"""Runs inside a loader's worker process, and tells the parent where its time goes."""

import functools
import threading
import time
from types import FrameType

import psutil

from stepscope import _names as names
from stepscope._imports import isolated
from stepscope._metrics import own
from stepscope._steps import loaders, places, stacks
from stepscope._steps.functions import FunctionTable
from stepscope._steps.sampling import ROUND_SECONDS, Bursts
from stepscope._steps.scheduler import seconds_wanting_core
from stepscope._telemetry import session, threads
from stepscope._telemetry.guard import guarded
from stepscope._telemetry.relay import Outbox
from stepscope._telemetry.streams import LOCK

_BUSY_SHARE = 0.5  # a worker that is busier than this may be what the loop waits for
_MEMORY_COST_SHARE = 0.01  # reading private memory walks the page tables
_MAX_NAMED_WORKERS = 32


class Worker:
    """Its start, up to the end of its first batch, counts as one piece of work."""

    def __init__(self, assignment: loaders.Assignment, number: int, loop: FrameType) -> None:
        self._loader = assignment.loader
        self._name = f"{loaders.IN_WORKER} {number % _MAX_NAMED_WORKERS}"
        self._outbox = Outbox(assignment.address)
        self._functions = FunctionTable(loaders.IN_WORKER)
        self._thread_id = threading.get_ident()
        # A forked worker's stack still holds the frames of the parent's training loop.
        self._inherited_depth = len(stacks.from_frame(loop))
        self._part = names.STARTING
        self._since: float | None = None
        self._core_seconds = self._busy_seconds = self._memory_due = 0.0
        self.begin_batch()
        self._stop = threading.Event()
        threads.start("worker", functools.partial(self._run, assignment.loop_is_waiting))

    @guarded
    def begin_batch(self) -> None:
        if self._since is None:
            self._core_seconds = seconds_wanting_core()
            self._since = time.perf_counter()

    @guarded
    def end_batch(self, made: bool) -> None:
        seconds = time.perf_counter() - (self._since or 0.0)
        self._since = None
        self._busy_seconds += seconds
        on_core = seconds_wanting_core() - self._core_seconds
        if made:
            loaders.count_batch(self._loader, self._part, seconds, on_core)
        self._part = names.BATCHES
        if session.started:  # the user's own metrics must be exact, and this batch may be the last
            self._outbox.send()

    @guarded
    def finish(self) -> None:
        self._stop.set()
        self._outbox.send()

    def _run(self, wanted: bool) -> None:
        bursts = Bursts()
        while not self._stop.is_set():
            bursts.spend_round(wanted, self._stop, self._sample)
            wanted = bool(self._report())

    @guarded
    def _report(self) -> bool:
        """Send the round's news; returns whether the worker was busy."""
        now, since = time.perf_counter(), self._since
        busy, self._busy_seconds = self._busy_seconds + now - (since or now), 0.0
        if since and now - since > ROUND_SECONDS:
            stack = self._stack()
            name = f"{self._name} of {self._loader}"
            self._outbox.note((name, now - since, places.of_stack(stack), places.describe(stack)))
        if busy and now > self._memory_due and self._part == names.BATCHES:
            # Private memory, because copy-on-write growth does not show in the resident size.
            with isolated(psutil):
                private = psutil.Process().memory_full_info().uss
            own.gauge(names.PROCESS_MEMORY, self._name).set(private)
            self._memory_due = now + (time.perf_counter() - now) / _MEMORY_COST_SHARE
        self._outbox.send()
        return busy > ROUND_SECONDS * _BUSY_SHARE

    @guarded
    def _sample(self, seconds: float) -> None:
        part = self._part
        if self._since is not None:
            place = places.of_stack(self._stack())
            with LOCK:
                self._functions.add(names.DATA, place, seconds, self._loader, part)

    def _stack(self) -> stacks.Stack:
        return stacks.of_thread(self._thread_id)[: -self._inherited_depth]
