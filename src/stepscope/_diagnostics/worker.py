"""Runs inside a loader's worker process, and tells the parent where its time goes."""

import threading
import time
from types import FrameType
from typing import TYPE_CHECKING

import psutil

from stepscope import _names as names
from stepscope._diagnostics import bytecode, locations, stacks
from stepscope._diagnostics.cpu_time import seconds_wanting_core
from stepscope._diagnostics.sampler import ROUND_SECONDS, Moment, StackSampler
from stepscope._export.worker_channel import Outbox
from stepscope._imports import isolated
from stepscope._recording.functions import FunctionTable
from stepscope._recording.loaders import Assignment, Loader
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

_BUSY_SHARE = 0.5  # a worker that is busier than this may be what the loop waits for
_MEMORY_COST_SHARE = 0.01  # reading private memory walks the page tables
_GROWING_COST_SHARE = 0.04
_GROWING_BYTES = 4 << 20  # between two readings
_MAX_NAMED_WORKERS = 32
_OWN_THREADS = ("stepscope", "QueueFeederThread")


class Worker:
    """Its start, up to the end of its first batch, counts as one piece of work."""

    def __init__(
        self, runtime: "Runtime", assignment: Assignment, number: int, loop: FrameType
    ) -> None:
        runtime.withdraw()  # a spawned worker may have recorded while it imported the script
        self._runtime = runtime
        self._loader = Loader(assignment.loader, runtime.metrics)
        self._name = f"worker {number % _MAX_NAMED_WORKERS}"
        self._outbox = runtime.outbox = Outbox(
            runtime.registry, assignment.address, assignment.loader
        )
        self._functions = FunctionTable(runtime.metrics, "worker")
        self._thread_id = threading.get_ident()
        # A forked worker's stack still holds the frames of the parent's training loop.
        inherited = stacks.from_frame(loop)
        self._inherited_depth = len(inherited)
        self._is_forked = any(frame.module.endswith(".popen_fork") for frame in inherited)
        self._part = names.STARTING
        self._since: float | None = None
        self._core_seconds = self._busy_seconds = self._memory_due = self._private = 0.0
        self.begin_batch()
        self._stop = threading.Event()
        self._sampler = StackSampler(runtime.switch_interval)
        self._locator = locations.Locator()
        self._wants_samples = assignment.loop_is_waiting
        self._task = runtime.scheduler.every(lambda: 0, self._round, "worker")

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
            self._loader.count_batch(self._part, seconds, on_core)
        self._part = names.BATCHES
        # The user's own metrics must be exact, and this batch may be the last.
        if self._runtime.started:
            self._outbox.send()

    @guarded
    def finish(self) -> None:
        self._task.stop(timeout=0)
        self._stop.set()
        self._outbox.send()

    def _round(self) -> None:
        threads = [self._thread_id] if self._wants_samples else []
        self._sampler.spend_round(threads, self._stop, self._sample)
        self._wants_samples = bool(self._report())

    @guarded
    def _report(self) -> bool:
        """Send the round's news; returns whether the worker was busy."""
        now, since = time.perf_counter(), self._since
        busy, self._busy_seconds = self._busy_seconds + now - (since or now), 0.0
        if since and now - since > ROUND_SECONDS:
            stack = self._own(stacks.of_thread(self._thread_id))
            name, location = f"{self._name} of {self._loader.name}", locations.of_stack(stack)
            if self._is_forked and stack and _waits_for_nobody(stack[0]):
                location = location._replace(work=names.INHERITED_LOCK)
            self._outbox.note((name, now - since, location, locations.describe(stack)))
        if busy and now > self._memory_due and self._part == names.BATCHES:
            self._read_memory()
        self._outbox.send()
        return busy > ROUND_SECONDS * _BUSY_SHARE

    def _read_memory(self) -> None:
        """Private memory, because copy-on-write growth does not show in the resident size."""
        worked, before = time.thread_time(), self._private
        with isolated(psutil):
            self._private = psutil.Process().memory_full_info().uss
        self._runtime.metrics.gauge(names.PROCESS_MEMORY, self._name).set(self._private)
        is_growing = self._private - before > _GROWING_BYTES
        share = _GROWING_COST_SHARE if is_growing else _MEMORY_COST_SHARE
        self._memory_due = time.perf_counter() + (time.thread_time() - worked) / share

    @guarded
    def _sample(self, moment: Moment) -> None:
        part = self._part
        if self._since is not None:
            location = self._locator.locate(self._own(moment.stacks[self._thread_id]), [])
            with self._runtime.lock:
                self._functions.add(
                    names.DATA, location, moment.seconds * moment.weight, self._loader.name, part
                )

    def _own(self, stack: stacks.Stack) -> stacks.Stack:
        return stack[: -self._inherited_depth]


def _waits_for_nobody(innermost: stacks.Frame) -> bool:
    """For a lock of this process, which has no thread that could release it."""
    is_shared = innermost.module.startswith(("multiprocessing.", "filelock"))
    helpers = [t for t in threading.enumerate() if not t.name.startswith(_OWN_THREADS)]
    return bytecode.takes_lock(innermost) and not is_shared and len(helpers) <= 1
