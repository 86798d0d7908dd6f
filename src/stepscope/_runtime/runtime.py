"""The owner of all recording state: dormant, started by the first record, flushed at the end.

Importing this module imports nothing of OpenTelemetry.
"""

import atexit
import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from stepscope import _names as names
from stepscope._diagnostics.outside import Outside
from stepscope._diagnostics.switch_interval import SwitchInterval
from stepscope._export.record import SpanRecord
from stepscope._imports import isolated
from stepscope._metrics.own import OwnMetrics
from stepscope._metrics.registry import REGISTRY, Labels, Registry, Stream
from stepscope._recording import unrecognised
from stepscope._recording.loop import Loop
from stepscope._recording.loops import Loops
from stepscope._recording.run_trace import RunTrace
from stepscope._recording.scopes import leave_all_scopes
from stepscope._runtime import clock as clocks
from stepscope._runtime import current, descriptors, settings
from stepscope._runtime.guard import guarded
from stepscope._runtime.hooks import ProcessHooks
from stepscope._runtime.identity import Identity, host
from stepscope._runtime.interruptions import tolerate
from stepscope._runtime.scheduler import Scheduler

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanContext, Tracer

    from stepscope._diagnostics.monitor import Monitor
    from stepscope._diagnostics.worker import Worker
    from stepscope._dry_run.run import DryRun
    from stepscope._export.sinks import Sinks
    from stepscope._export.worker_channel import Outbox
    from stepscope._live import LiveRun
    from stepscope._recording.loaders import Assignment
    from stepscope._recording.operators import OperatorProfiler
    from stepscope._recording.probes import StartProbe

_SECONDS_BETWEEN_ATTEMPTS = 1.0
_SECONDS_IN_PERIL = 120.0  # longer than schedulers wait between SIGTERM and SIGKILL


class Listeners:
    """What instrumentors ask to be called for. Like their patches, it outlasts a fork."""

    def __init__(self) -> None:
        self.loop_start: list[Callable[[], object]] = []  # on the loop's thread
        self.collection: list[Callable[[], object]] = []  # before each, on any thread
        self.reading: list[Callable[[bool], object]] = []  # of resources; True for the last
        self.profilers: list[OperatorProfiler] = []
        self.probes: list[StartProbe] = []  # on the loop's thread, before a few of its steps


class Runtime:
    """Only the process's own is attached; a test builds others, with a fake clock."""

    def __init__(
        self,
        registry: Registry = REGISTRY,
        clock: Callable[[], float] = time.perf_counter,
        scheduler: Scheduler | None = None,
    ) -> None:
        self.registry, self.lock = registry, registry.lock
        self.clock = clock
        self.scheduler = scheduler or Scheduler()
        self.identity = Identity()
        self.metrics = OwnMetrics(registry)
        self.listeners = Listeners()
        self.instrumentors: set[object] = set()  # those that are on
        self.switch_interval = SwitchInterval()
        self.outbox: Outbox | None = None  # in a loader's worker, which exports nothing itself
        self.dry_run: DryRun | None = None
        self.make_loop: Callable[[Runtime], Loop] = Loop
        self.traces_run = False  # a test's capture has only the spans of the code in it
        self._hooks: ProcessHooks | None = None
        self._default_store: Path | None = None
        self._is_prepared = self._leaves_word = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.started = self._is_open = False
        self.loops = Loops(self)
        self.outside = Outside(self)
        self.monitor: Monitor | None = None
        self._lifecycle = threading.RLock()
        self._attempted_at = 0.0
        self._known_providers: list[Any] = []
        self._run_trace: RunTrace | None = None
        self._stopped_at: float | None = None
        self._safe_at = math.inf  # after a signal that the job handles
        for of_the_process in ("born_at", "_unix_birth"):
            vars(self).pop(of_the_process, None)

    def attach(self) -> None:
        """Become the process's runtime."""
        self.registry.owner = self
        self._hooks, self.traces_run = ProcessHooks(self), True
        if folder := os.environ.get(settings.DRY_RUN_DIR):
            self._join_dry_run(folder)

    def _join_dry_run(self, folder: str) -> None:
        with isolated():
            from stepscope._dry_run import join
            from stepscope._dry_run.loop import DryLoop

        self.dry_run = run = join(folder)
        self.make_loop = functools.partial(DryLoop, run=run)
        if run.plan.is_survey:
            run.before_end.append(self.stop)

    @functools.cached_property
    def sinks(self) -> "Sinks":
        with isolated():
            from stepscope._export.sinks import Sinks

        return Sinks(self)

    @functools.cached_property
    def live(self) -> "LiveRun":
        with isolated():
            from stepscope._live import LiveRun

        return LiveRun(self)

    @functools.cached_property
    def born_at(self) -> float:
        with tolerate(OSError), isolated():  # such as for want of a descriptor
            return self.clock() - clocks.process_age()
        return self.clock()

    @property
    def run_trace(self) -> RunTrace | None:
        if self.traces_run and not self._run_trace:
            start = self._stopped_at or self.born_at
            with self.lock:
                self._run_trace = self._run_trace or RunTrace(self, start)
        return self._run_trace if self.traces_run else None

    @functools.cached_property
    def _unix_birth(self) -> float:
        """Worked out once, since a reader takes a change for a restart."""
        return round(time.time() - self.clock() + self.born_at, 2)

    def may_record(self) -> bool:
        return not (self.outbox or settings.is_disabled() or sys.is_finalizing())

    @guarded
    def prepare(self) -> None:
        """Do the slow imports now, outside the training loop. The process stays dormant.

        None may be left for the exit, where `exec` makes Python forget that Ctrl-C ended the job.
        """
        if not self._is_prepared and self.may_record():
            with isolated():
                import stepscope._diagnostics.monitor
                import stepscope._diagnostics.worker
                import stepscope._runtime.sigterm  # noqa: F401

                self.live.prepare(will_advise=self.sinks.prepare())
            self.born_at  # noqa: B018
            descriptors.make_room()
            self._is_prepared = True

    def use_store_by_default(self) -> None:
        """Being instrumented asks for a record, even where there is no other sink."""
        self._default_store = Path(settings.DEFAULT_DIR).absolute()
        if self._hooks and self.may_record():
            self._hooks.watch_exit()  # now, since `sys.exit(main())` looks it up before training
        self._open()

    def expect_training(self, package: str) -> None:
        """That framework has been imported."""
        self.outside.watch(package)
        if settings.SEEN_FILE in os.environ and not self._leaves_word:
            self._leaves_word = True
            atexit.register(lambda: unrecognised.leave_word(current.local.loop))

    def use_providers(self, tracer_provider: Any, meter_provider: Any) -> tuple[Any, Any]:
        """Prefer these to the global and the private providers; returns the pair they replace."""
        replaced = self.sinks.explicit
        self.sinks.explicit = (tracer_provider, meter_provider)
        self._open()
        return replaced

    def start(self) -> None:
        with self._lifecycle:
            if not self.started:
                self.started = True
                self._open()

    def expect_record(self) -> None:
        """Stay dormant, but look again at the exit."""
        if self._hooks and not self.started:
            self._hooks.hook_exit()

    def start_monitor(self) -> None:
        if not self.monitor and self.may_record():
            self.prepare()
            with isolated():
                from stepscope._diagnostics.monitor import Monitor

                monitor = Monitor(self)
            with self.lock:  # two loops may start at once
                self.monitor = self.monitor or monitor
            if self.monitor is monitor:
                self.expect_record()
                monitor.start()

    def keep_up(self) -> None:
        """Try again to open what could not be opened, and follow the job's changes."""
        if self._is_open and self._trains_off_main_thread():
            self.sinks.expect_kill()
        if not self._is_open:
            if time.monotonic() - self._attempted_at > _SECONDS_BETWEEN_ATTEMPTS:
                self._open()
        elif self._hooks and (found := self.sinks.foreign_providers()) != self._known_providers:
            self._known_providers = found
            self.live.prepare(will_advise=True)
            self._hooks.hook_exit()  # ours must run before a provider's shutdown
            self._hooks.watch_shutdown(found)

    def _trains_off_main_thread(self) -> bool:
        """As a cluster's worker does, which is killed as soon as its task returns."""
        main = threading.main_thread()
        return any(loop.thread is not main and loop.detector.has_steps for loop in self.loops.all())

    def tracers(self) -> "list[Tracer]":
        return self.sinks.tracers() if self._is_open else []

    def send(self, root: SpanRecord, parent: "SpanContext | None" = None) -> "Context | None":
        """Send a finished span and its descendants as one trace; returns the root's context."""
        return self.sinks.spans.send(tracers, root, parent) if (tracers := self.tracers()) else None

    def is_exporting(self) -> bool:
        return self._is_open and self.sinks.is_exporting()

    def flush_soon(self) -> None:
        if self._is_open:
            self.sinks.wake()

    def catch_up(self) -> None:
        """Bring the metrics up to date, with the step that waits to be told that it is over."""
        self.loops.catch_up()
        if monitor := self.monitor:
            monitor.take_readings(last=True)

    def flush_in_peril(self, state: str) -> None:
        """The job handles this signal itself, and may or may not survive it."""
        with self._lifecycle:
            if self._is_open:
                self.metrics.text(names.STATE).set(state)
                self._safe_at = self.clock() + _SECONDS_IN_PERIL
                self.registry.collect()
                self.sinks.flush(foreign=True)

    def notice_survival(self) -> None:
        """The job has made a step, so a signal that came long ago did not end it."""
        if self.clock() > self._safe_at:
            self._safe_at = math.inf
            self.metrics.text(names.STATE).set(names.RUNNING)
            if self._hooks:
                self._hooks.forget_sigterm()

    @guarded
    def stop(self, state: str = names.FINISHED, flush_foreign: bool = False) -> None:
        """Record how the process ended, flush within the deadline and become dormant again."""
        with self._lifecycle:
            try:
                # A restart that fails in its first step is an attempt too.
                self.started |= bool(self.monitor) and state != names.FINISHED
                if not self._is_open:
                    self._open()
                self._end_loops(state)
                self._end_run_trace(state)
                if self._is_open:
                    self.metrics.text(names.STATE).set(state)
                    self.registry.drain_cells()
                    self.sinks.close(idle=self.sinks.flush(flush_foreign))
            finally:
                self.started = self._is_open = False

    @guarded
    def end_traces(self, state: str) -> None:
        """The job shuts its provider down, so this is the last chance for the spans under way."""
        if self.monitor:
            self.loops.end()
            self._end_run_trace(state)

    def _end_run_trace(self, state: str) -> None:
        run_trace, self._run_trace = self._run_trace, None
        if run_trace and self._is_open:
            run_trace.end(state)
            self._stopped_at = self.clock()

    def withdraw(self) -> None:
        """Stop, and take the hooks out of the process."""
        self.stop()
        self.leave_context()
        if self._hooks:
            self._hooks.release()

    def leave_context(self) -> None:
        """No step of the calling thread's is to come."""
        if "sinks" in vars(self):
            self.sinks.spans.stand_down()

    def uninstrument(self) -> None:
        self.withdraw()
        self._default_store = None
        if "sinks" in vars(self):
            self.use_providers(None, None)

    def forget_loops(self) -> None:
        """The next step is the first, of the first loop."""
        self.loops.forget()
        self.leave_context()
        self.outside.stop_watching()
        self.outside = Outside(self)
        vars(current.local).clear()

    def become_worker(self, assignment: "Assignment", number: int, loop: FrameType) -> "Worker":
        """Of a loader. From now on the process reports to its parent, and exports nothing."""
        with isolated():
            from stepscope._diagnostics.worker import Worker

        return Worker(self, assignment, number, loop)

    def after_fork(self) -> None:
        """The child is dormant, and counts from zero."""
        self.registry.start_from_zero()
        self.switch_interval.restore()
        self.loops.collector.stop()
        if "sinks" in vars(self):
            self.sinks.leave_parent()
        vars(self).pop("live", None)
        vars(current.local).clear()
        leave_all_scopes()
        self._start_afresh()

    # What the registry asks of its owner

    def refresh(self) -> None:
        self.loops.aggregate()
        if (size := self.identity.rank_and_size()[1]) > 1:  # it may be learnt late
            self.metrics.gauge(names.WORLD_SIZE).set(size)
        for listener in self.listeners.collection:
            listener()

    def bind(self, stream: Stream) -> None:
        if "sinks" in vars(self):
            self.sinks.bind(stream)

    def deliver(
        self, stream: Stream, labels: Labels, samples: Sequence[float], exemplar: "Context | None"
    ) -> bool:
        if self.outbox:
            return self.outbox.keep_samples(stream, labels, samples)
        return self._is_open and self.sinks.deliver(stream, labels, samples, exemplar)

    @guarded
    def _open(self) -> None:
        with self._lifecycle:
            if not (self.started and self.may_record()):
                return
            self._attempted_at = time.monotonic()
            if self._hooks:
                self._hooks.hook_exit()  # first, since it makes the last attempt
            with isolated():
                settings.check()
                self.metrics.text(names.STATE).set(names.RUNNING)
                self.metrics.text(names.HOST).set(host())
                self.metrics.gauge(names.START_TIME).set(self._unix_birth)
                self.sinks.open(self._default_store)
                self._is_open = True
                if self._hooks and self.sinks.has_any():
                    self._hooks.intercept()
                    self._hooks.watch_shutdown(self.sinks.foreign_providers())

    @guarded
    def _end_loops(self, state: str) -> None:
        monitor, self.monitor = self.monitor, None
        self.outside.stop_watching()
        if monitor:
            monitor.stop()
            monitor.settle_stalls(state)
        self.loops.end()
        if monitor:
            monitor.take_readings(last=True, is_ending=True)
