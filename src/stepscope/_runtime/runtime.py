"""The owner of all recording state: dormant, started by the first record, flushed at the end.

Importing this module imports nothing of OpenTelemetry.
"""

import atexit
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from stepscope import _names as names
from stepscope._diagnostics.outside import Outside
from stepscope._diagnostics.switch_interval import SwitchInterval
from stepscope._export.output import Output
from stepscope._imports import isolated
from stepscope._metrics.own import OwnMetrics
from stepscope._metrics.registry import REGISTRY, Registry
from stepscope._recording import unrecognised
from stepscope._recording.listeners import Listeners
from stepscope._recording.loop import Loop
from stepscope._recording.loops import Loops
from stepscope._recording.run_trace import RunTrace
from stepscope._recording.scopes import leave_all_scopes
from stepscope._runtime import current, descriptors, settings
from stepscope._runtime.clock import Birth
from stepscope._runtime.guard import guarded
from stepscope._runtime.hooks import ProcessHooks
from stepscope._runtime.identity import Identity
from stepscope._runtime.scheduler import Scheduler

if TYPE_CHECKING:
    from stepscope._diagnostics.monitor import Monitor
    from stepscope._diagnostics.worker import Worker
    from stepscope._dry_run.run import DryRun
    from stepscope._export.worker_channel import Outbox
    from stepscope._live import LiveRun
    from stepscope._recording.loaders import Assignment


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
        self.hooks: ProcessHooks | None = None
        self.output = Output(self)
        self._is_prepared = self._leaves_word = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.started = False
        self.birth = Birth(self.clock)
        self.loops = Loops(self)
        self.outside = Outside(self)
        self.monitor: Monitor | None = None
        self.lifecycle = threading.RLock()  # held while it starts, opens or stops
        self._run_trace: RunTrace | None = None
        self._stopped_at: float | None = None

    def attach(self) -> None:
        """Become the process's runtime."""
        self.registry.owner = self
        self.hooks, self.traces_run = ProcessHooks(self), True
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
    def live(self) -> "LiveRun":
        with isolated():
            from stepscope._live import LiveRun

        return LiveRun(self)

    @property
    def run_trace(self) -> RunTrace | None:
        if self.traces_run and not self._run_trace:
            start = self._stopped_at or self.birth.time
            with self.lock:
                self._run_trace = self._run_trace or RunTrace(self, start)
        return self._run_trace if self.traces_run else None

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

                self.live.prepare(will_advise=self.output.sinks.prepare())
            self.birth.time  # noqa: B018
            descriptors.make_room()
            self._is_prepared = True

    def use_store_by_default(self) -> None:
        """Being instrumented asks for a record, even where there is no other sink."""
        self.output.default_store = Path(settings.DEFAULT_DIR).absolute()
        if self.hooks and self.may_record():
            self.hooks.watch_exit()  # now, since `sys.exit(main())` looks it up before training
        self.output.open()

    def expect_training(self, package: str) -> None:
        """That framework has been imported."""
        self.outside.watch(package)
        if settings.SEEN_FILE in os.environ and not self._leaves_word:
            self._leaves_word = True
            atexit.register(lambda: unrecognised.leave_word(current.local.loop))

    def use_providers(self, tracer_provider: Any, meter_provider: Any) -> tuple[Any, Any]:
        """Prefer these to the global and the private providers; returns the pair they replace."""
        replaced = self.output.sinks.explicit
        self.output.sinks.explicit = (tracer_provider, meter_provider)
        self.output.open()
        return replaced

    def start(self) -> None:
        with self.lifecycle:
            if not self.started:
                self.started = True
                self.output.open()

    def expect_record(self) -> None:
        """Stay dormant, but look again at the exit."""
        if self.hooks and not self.started:
            self.hooks.hook_exit()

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

    def catch_up(self) -> None:
        """Bring the metrics up to date, with the step that waits to be told that it is over."""
        self.loops.catch_up()
        if monitor := self.monitor:
            monitor.take_readings(last=True)

    @guarded
    def stop(self, state: str = names.FINISHED, flush_foreign: bool = False) -> None:
        """Record how the process ended, flush within the deadline and become dormant again."""
        with self.lifecycle:
            try:
                # A restart that fails in its first step is an attempt too.
                self.started |= bool(self.monitor) and state != names.FINISHED
                if not self.output.is_open:
                    self.output.open()
                self._end_loops(state)
                self._end_run_trace(state)
                self.output.close(state, flush_foreign)
            finally:
                self.started = self.output.is_open = False

    @guarded
    def end_traces(self, state: str) -> None:
        """The job shuts its provider down, so this is the last chance for the spans under way."""
        if self.monitor:
            self.loops.end()
            self._end_run_trace(state)

    def _end_run_trace(self, state: str) -> None:
        run_trace, self._run_trace = self._run_trace, None
        if run_trace and self.output.is_open:
            run_trace.end(state)
            self._stopped_at = self.clock()

    def withdraw(self) -> None:
        """Stop, and take the hooks out of the process."""
        self.stop()
        self.output.leave_context()
        if self.hooks:
            self.hooks.release()

    def uninstrument(self) -> None:
        self.withdraw()
        self.output.default_store = None
        if self.output.is_loaded:
            self.use_providers(None, None)

    def forget_loops(self) -> None:
        """The next step is the first, of the first loop."""
        self.loops.forget()
        self.output.leave_context()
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
        self.output.leave_parent()
        vars(self).pop("live", None)
        vars(current.local).clear()
        leave_all_scopes()
        self._start_afresh()

    def refresh(self) -> None:
        """The registry is about to be read."""
        self.loops.aggregate()
        if (size := self.identity.rank_and_size()[1]) > 1:  # it may be learnt late
            self.metrics.gauge(names.WORLD_SIZE).set(1 if self.identity.is_alone else size)
        for listener in self.listeners.collection:
            listener()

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
