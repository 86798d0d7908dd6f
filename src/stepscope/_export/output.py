"""The way to the sinks, which are imported late and are open only while the process records.

Importing this module imports nothing of OpenTelemetry.
"""

import functools
import math
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepscope import _names as names
from stepscope._export.record import SpanRecord
from stepscope._imports import isolated
from stepscope._metrics.registry import Labels, Stream
from stepscope._runtime import settings
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanContext, Tracer

    from stepscope._export.sinks import Sinks
    from stepscope._runtime.runtime import Runtime

_SECONDS_BETWEEN_ATTEMPTS = 1.0
_SECONDS_IN_PERIL = 120.0  # longer than schedulers wait between SIGTERM and SIGKILL


class Output:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self.default_store: Path | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.is_open = False
        self._attempted_at = 0.0
        self._known_providers: list[Any] = []
        self._safe_at = math.inf  # after a signal that the job handles

    @functools.cached_property
    def sinks(self) -> "Sinks":
        with isolated():
            from stepscope._export.sinks import Sinks

        return Sinks(self._runtime)

    @property
    def is_loaded(self) -> bool:
        return "sinks" in vars(self)

    @guarded
    def open(self) -> None:
        """Whatever is wanted and missing, if the process has started to record."""
        runtime, hooks = self._runtime, self._runtime.hooks
        with runtime.lifecycle:
            if not (runtime.started and runtime.may_record()):
                return
            self._attempted_at = time.monotonic()
            if hooks:
                hooks.hook_exit()  # first, since it makes the last attempt
            with isolated():
                settings.check()
                self._set_state(names.RUNNING)
                runtime.metrics.text(names.HOST).set(socket.gethostname())
                runtime.metrics.gauge(names.START_TIME).set(runtime.birth.unix_time)
                self.sinks.open(self.default_store)
                self.is_open = True
                if hooks and self.sinks.has_any():
                    hooks.intercept()
                    hooks.watch_shutdown(self.sinks.foreign_providers())

    def keep_up(self) -> None:
        """Try again to open what could not be opened, and follow the job's changes."""
        runtime, hooks = self._runtime, self._runtime.hooks
        if not self.is_open:
            if time.monotonic() - self._attempted_at > _SECONDS_BETWEEN_ATTEMPTS:
                self.open()
            return
        if runtime.loops.train_off_main_thread():
            self.sinks.expect_kill()
        if hooks and (found := self.sinks.foreign_providers()) != self._known_providers:
            self._known_providers = found
            runtime.live.prepare(will_advise=True)
            hooks.hook_exit()  # ours must run before a provider's shutdown
            hooks.watch_shutdown(found)

    def tracers(self) -> "list[Tracer]":
        return self.sinks.tracers() if self.is_open else []

    def is_exporting(self) -> bool:
        return self.is_open and self.sinks.is_exporting()

    def send(self, root: SpanRecord, parent: "SpanContext | None" = None) -> "Context | None":
        """Send a finished span and its descendants as one trace; returns the root's context."""
        return self.sinks.spans.send(tracers, root, parent) if (tracers := self.tracers()) else None

    def bind(self, stream: Stream) -> None:
        if self.is_loaded:
            self.sinks.bind(stream)

    def deliver(
        self, stream: Stream, labels: Labels, samples: Sequence[float], exemplar: "Context | None"
    ) -> bool:
        if outbox := self._runtime.outbox:
            return outbox.keep_samples(stream, labels, samples)
        return self.is_open and self.sinks.deliver(stream, labels, samples, exemplar)

    def leave_context(self) -> None:
        """No step of the calling thread's is to come."""
        if self.is_loaded:
            self.sinks.spans.stand_down()

    def flush_soon(self) -> None:
        if self.is_open:
            self.sinks.wake()

    def flush_in_peril(self, state: str) -> None:
        """The job handles this signal itself, and may or may not survive it."""
        runtime = self._runtime
        with runtime.lifecycle:
            if self.is_open:
                self._set_state(state)
                self._safe_at = runtime.clock() + _SECONDS_IN_PERIL
                runtime.registry.collect()
                self.sinks.flush(foreign=True)

    def notice_survival(self) -> None:
        """The job has made a step, so a signal that came long ago did not end it."""
        if self._runtime.clock() > self._safe_at:
            self._safe_at = math.inf
            self._set_state(names.RUNNING)
            if hooks := self._runtime.hooks:
                hooks.forget_sigterm()

    def close(self, state: str, flush_foreign: bool) -> None:
        if self.is_open:
            self._set_state(state)
            self._runtime.registry.drain_cells()
            self.sinks.close(idle=self.sinks.flush(flush_foreign))

    def leave_parent(self) -> None:
        if self.is_loaded:
            self.sinks.leave_parent()
        self._start_afresh()

    def _set_state(self, state: str) -> None:
        self._runtime.metrics.text(names.STATE).set(state)
