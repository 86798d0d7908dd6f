"""Chooses where this process's data goes: explicit providers, else global, else private ones."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context

from stepscope import _names as names

# `spans` is used later, on the job's thread, but must be imported here, in isolation.
from stepscope._telemetry import export, randomness, settings, spans, store, streams  # noqa: F401
from stepscope._telemetry.guard import guarded
from stepscope._telemetry.meters import MeterBinding
from stepscope._telemetry.pump import Pump
from stepscope._telemetry.streams import Labels, Stream

# These outlive a session, because instruments cannot be taken back from a provider.
_GLOBAL = "global"
_bindings: dict[Any, MeterBinding] = {}
_inherited: list[Any] = []


def _usable(provider: Any) -> Any:
    """The provider, if it is an SDK's that this process made itself."""
    return provider if hasattr(provider, "force_flush") and provider not in _inherited else None


def load() -> None:
    """Import the exporters that the settings ask for, and the store's."""
    export.exporter_factories(settings.TRACES)
    export.exporter_factories(settings.METRICS)
    store.exporter_factories()


class Destinations:
    def __init__(self) -> None:
        self.tracer_provider: trace.TracerProvider | None = None
        self.meter_provider: metrics.MeterProvider | None = None
        self._store: store.Store | None = None
        self._metrics: export.MetricExport | None = None
        self._spans: export.SpanExport | None = None
        self._stored = streams.Changes()
        self._tracers: dict[Any, trace.Tracer] = {}

    def open(self, default_store: Path | None) -> None:
        """Build whatever is wanted and missing. The default store is the last resort."""
        randomness.isolate_exporters()
        served = {
            settings.TRACES: self._spans or self._foreign_tracer_provider(),
            settings.METRICS: self._metrics or self._foreign_meter_provider(),
        }
        created = export.create_exporters([signal for signal in served if not served[signal]])
        if exporters := created.get(settings.TRACES):
            self._spans = export.SpanExport(exporters)
        if exporters := created.get(settings.METRICS):
            self._metrics = export.MetricExport(
                exporters, lambda: not self._foreign_meter_provider()
            )
        if not self._store and (root := self._store_root(default_store)):
            self._store = store.Store(root, export.describe_process(), self._stored)
        self._bind_meters()

    def exporting(self) -> bool:
        return bool(self._spans or self._metrics or self.foreign_providers())

    def any(self) -> bool:
        return bool(self._store) or self.exporting()

    def foreign_providers(self) -> list[Any]:
        return list(filter(None, [self._foreign_tracer_provider(), self._foreign_meter_provider()]))

    def tracers(self) -> list[trace.Tracer]:
        """The store's tracer, then the exporting one; either may be missing."""
        foreign = self._foreign_tracer_provider()
        exporting = self._tracer_of(foreign) if foreign else self._spans and self._spans.tracer
        return [tracer for tracer in (self._store and self._store.tracer, exporting) if tracer]

    def deliver(
        self, stream: Stream, labels: Labels, samples: Sequence[float], exemplar: Context | None
    ) -> bool:
        binding = self._binding()
        return bool(binding and guarded(binding.record)(stream, labels, samples, exemplar))

    def wake(self) -> None:
        for pump in self._pumps():
            pump.wake()

    def flush(self, deadline: float) -> bool:
        """Whether the private pipelines had taken everything by the deadline."""
        if self._store:
            self._store.hurry()
        rounds = [pump.flush() for pump in self._pumps()]
        finished = [done.wait(max(deadline - time.monotonic(), 0)) for done in rounds]
        if not all(finished) and (self._spans or self._metrics):
            export.warn_of_failure("the collector did not answer in time")
        return all(finished)

    def close(self, idle: bool) -> None:
        """Stop the private pipelines. One that is still busy is left to die with the process."""
        for pump in self._pumps():
            pump.stop(timeout=0.2 if idle else 0)
        if self._metrics:
            _bindings.pop(self._metrics, None)
        if idle:
            for pipeline in filter(None, [self._metrics, self._spans]):
                pipeline.shutdown()
        self._store = self._metrics = self._spans = None

    def _foreign_tracer_provider(self) -> Any:
        return self.tracer_provider or _usable(trace.get_tracer_provider())

    def _foreign_meter_provider(self) -> Any:
        return self.meter_provider or _usable(metrics.get_meter_provider())

    def _tracer_of(self, provider: trace.TracerProvider) -> trace.Tracer:
        if provider not in self._tracers:
            randomness.isolate_exporters()
            self._tracers[provider] = randomness.use_our_ids(provider.get_tracer(names.SCOPE_NAME))
        return self._tracers[provider]

    def _pumps(self) -> list[Pump]:
        return [part.pump for part in (self._store, self._metrics, self._spans) if part]

    def _store_root(self, default: Path | None) -> Path | None:
        if settings.DIR.get():
            return Path(settings.DIR.get()).absolute()
        named = [*settings.TRACES.exporter_names(), *settings.METRICS.exporter_names()]
        if names.SCOPE_NAME in named:
            return default or Path(settings.DEFAULT_DIR).absolute()
        return None if self.exporting() else default

    def _binding(self) -> MeterBinding | None:
        provider = self._foreign_meter_provider() or self._metrics
        return _bindings.get(_GLOBAL if provider is metrics.get_meter_provider() else provider)

    def _bind_meters(self) -> None:
        # Until a global provider is set, the API stands in for it and then hands over.
        shared = metrics.get_meter_provider()
        for provider in (shared, self.meter_provider, self._metrics):
            key = _GLOBAL if provider is shared else provider
            if provider and provider not in _inherited and key not in _bindings:
                _bindings[key] = MeterBinding(provider, _in_use)
                for stream in streams.declared():
                    _bindings[key].bind(stream)


current = Destinations()


def release(tracer_provider: Any, meter_provider: Any) -> None:
    """Let go of explicit providers that will never be used again."""
    current._tracers.pop(tracer_provider, None)
    _bindings.pop(meter_provider, None)


def _in_use(binding: MeterBinding) -> bool:
    return current._binding() is binding


@guarded
def _bind_everywhere(stream: Stream) -> None:
    for binding in list(_bindings.values()):
        binding.bind(stream)


streams.on_declare.append(_bind_everywhere)


def _disown() -> None:
    """In a forked child the providers' locks may be held, and their totals are the parent's."""
    global current
    shared = (trace.get_tracer_provider(), metrics.get_meter_provider())
    # They stay referenced, because freeing a parent's gRPC channel can hang.
    _inherited.extend([current, *filter(_usable, shared)])
    stand_in = _GLOBAL if shared[1] not in _inherited else None
    _inherited.extend([_bindings.pop(key) for key in list(_bindings) if key != stand_in])
    current = Destinations()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
