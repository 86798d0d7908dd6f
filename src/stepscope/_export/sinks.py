"""Chooses where this process's data goes: explicit providers, else global, else private ones."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepscope._runtime import lenient_import

lenient_import.import_tracing()

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Sampler

from stepscope import _names as names
from stepscope._export import randomness, sdk_logs
from stepscope._export.detail import Detail
from stepscope._export.exporters import Exporters
from stepscope._export.meters import MeterBinding
from stepscope._export.pipelines import MetricPipeline, SpanPipeline
from stepscope._export.resource import describe_process
from stepscope._export.shared import global_meter_provider, global_tracer_provider
from stepscope._export.spans import SpanSender
from stepscope._export.store import Store
from stepscope._export.tracers import configured_sampler
from stepscope._metrics.registry import Changes, Labels, Stream
from stepscope._runtime import settings, threads
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

FLUSH_SECONDS = 2.0  # the most that a dead collector adds to the job's exit
_SECOND_FLUSH_SECONDS = 0.7  # at exit, when a flush on a signal has already run out of time
_LAST_WRITE_SECONDS = 0.2
_GLOBAL = "global"


class Sinks:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._exporters = Exporters(runtime.registry)
        # They outlive `close`, because instruments cannot be taken back from a provider.
        self._bindings: dict[Any, MeterBinding] = {}
        self._inherited: list[Any] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.explicit: tuple[Any, Any] = (None, None)  # a tracer provider and a meter provider
        self.spans = SpanSender()
        self.detail = Detail(self._runtime.registry, self._runtime.identity)
        self._store: Store | None = None
        self._metrics: MetricPipeline | None = None
        self._traces: SpanPipeline | None = None
        self._stored = Changes()
        self._tracers: dict[Any, trace.Tracer] = {}
        self._gave_up = False

    def prepare(self) -> bool:
        """Do the slow part of opening. Returns whether anything is likely to be exported."""
        describe_process(self._runtime.identity)  # the SDK keeps the entry points that it finds
        self._exporters.of_store()
        for signal in (settings.TRACES, settings.METRICS):
            guarded(self._exporters.prepare)(signal)
        return bool(settings.METRICS.exporter_names() or self.foreign_providers())

    def open(self, default_store: Path | None) -> None:
        """Build whatever is wanted and missing. The default store is the last resort."""
        randomness.isolate_exporters()
        runtime, resource = self._runtime, describe_process(self._runtime.identity)
        settings.SDK_METRICS.get()  # the SDK would complain of it once for each of its parts
        sdk_logs.listen_to("opentelemetry.sdk.environment_variables.")
        with sdk_logs.overheard():
            guarded(self._open_pipelines)(resource)
            if not self._store and (root := self._store_root(default_store)):
                exporters = self._exporters.of_store()
                self._store = Store(runtime, root, resource, self._stored, exporters)
        guarded(self._bind_providers)()

    def _open_pipelines(self, resource: Resource) -> None:
        runtime = self._runtime
        served = {
            settings.TRACES: self._traces or self._tracer_provider(),
            settings.METRICS: self._metrics or self._meter_provider(),
        }
        created = self._exporters.create([signal for signal in served if not served[signal]])
        if exporters := created.get("traces"):
            self._traces = SpanPipeline(runtime, exporters, resource)
        if exporters := created.get("metrics"):
            failures = self._exporters.failures
            self._metrics = MetricPipeline(runtime, exporters, resource, self._is_private, failures)

    def _bind_providers(self) -> None:
        runtime = self._runtime
        # Until a global provider is set, the API stands in for it and then hands over.
        for provider in filter(None, (global_meter_provider(), self.explicit[1])):
            if provider not in self._inherited and _key(provider) not in self._bindings:
                meter = provider.get_meter(names.SCOPE_NAME)
                self._bindings[_key(provider)] = MeterBinding(runtime, meter, self._is_in_use)
        for stream in runtime.registry.streams():
            self.bind(stream)

    def is_exporting(self) -> bool:
        return bool(self._traces or self._metrics or self.foreign_providers())

    def has_any(self) -> bool:
        return bool(self._store) or self.is_exporting()

    def foreign_providers(self) -> list[Any]:
        return list(filter(None, [self._tracer_provider(), self._meter_provider()]))

    def tracers(self) -> list[trace.Tracer]:
        """The store's tracer, then the exporting one; either may be missing."""
        foreign = self._tracer_provider()
        exporting = self._tracer_of(foreign) if foreign else self._traces and self._traces.tracer
        return [tracer for tracer in (self._store and self._store.tracer, exporting) if tracer]

    def export_sampler(self) -> Sampler | None:
        """What decides on the spans that are exported, if any are. It needs no `open`."""
        if foreign := self._tracer_provider():
            return getattr(foreign, "sampler", ALWAYS_ON)
        if self._traces:
            return self._traces.sampler
        is_named = any(name != names.SCOPE_NAME for name in settings.TRACES.exporter_names())
        return configured_sampler() if is_named else None

    @guarded
    def bind(self, stream: Stream) -> None:
        for binding in [*self._bindings.values(), self._metrics and self._metrics.binding]:
            if binding:
                binding.bind(stream)

    def deliver(
        self, stream: Stream, labels: Labels, samples: Sequence[float], exemplar: Context | None
    ) -> bool:
        sink = self._metrics if self._is_private() else self._foreign_binding()
        return bool(sink and guarded(sink.record)(stream, labels, samples, exemplar))

    def expect_kill(self) -> None:
        """The process may end at any time with no flush, so keep the sinks within a second."""
        for pipeline in self._pipelines():
            pipeline.expect_kill()

    def wake(self) -> None:
        for pipeline in self._pipelines():
            pipeline.worker.wake()

    def flush(self, foreign: bool) -> bool:
        """Whether the private pipelines had taken everything by the deadline."""
        deadline = time.monotonic() + (_SECOND_FLUSH_SECONDS if self._gave_up else FLUSH_SECONDS)
        # `force_flush` ignores its time-out, so it gets a thread that we can walk away from.
        flushing = [
            threads.start("flush", guarded(provider.force_flush))
            for provider in self.foreign_providers()
            if foreign and hasattr(provider, "force_flush")
        ]
        if self._store:
            self._store.hurry()
        rounds = [pipeline.worker.flush() for pipeline in self._pipelines()]
        late = [done for done in rounds if not done.wait(max(deadline - time.monotonic(), 0))]
        if late and (self._traces or self._metrics):
            self._exporters.failures.explain_delay()
        if self._store and self._exporters.failures.take_news_of_loss():
            self._store.worker.flush().wait(max(deadline - time.monotonic(), _LAST_WRITE_SECONDS))
        for thread in filter(None, flushing):
            thread.join(max(deadline - time.monotonic(), 0))
        self._gave_up = bool(late)
        return not late

    def close(self, idle: bool) -> None:
        """Stop the private pipelines. One that is still busy is left to die with the process."""
        for pipeline in self._pipelines():
            pipeline.worker.stop(timeout=0.2 if idle else 0)
            if idle:
                pipeline.shutdown()
        self._store = self._metrics = self._traces = None

    def release(self, tracer_provider: Any, meter_provider: Any) -> None:
        """Let go of explicit providers that will never be used again."""
        self._tracers.pop(tracer_provider, None)
        self._bindings.pop(meter_provider, None)

    def leave_parent(self) -> None:
        """In a forked child the providers' locks may be held, and their totals are the parent's."""
        self._exporters.leave_parent()
        shared = (global_tracer_provider(), global_meter_provider())
        # They stay referenced, because freeing a parent's gRPC channel can hang.
        self._inherited += [*filter(self._usable, shared), dict(vars(self))]
        stand_in = _GLOBAL if shared[1] not in self._inherited else None
        self._bindings = {key: kept for key, kept in self._bindings.items() if key == stand_in}
        self._start_afresh()

    def _usable(self, provider: Any) -> Any:
        """The provider, if it is an SDK's that this process made itself."""
        is_usable = hasattr(provider, "force_flush") and provider not in self._inherited
        return provider if is_usable else None

    def _tracer_provider(self) -> Any:
        return self.explicit[0] or self._usable(global_tracer_provider())

    def _meter_provider(self) -> Any:
        return self.explicit[1] or self._usable(global_meter_provider())

    def _is_private(self) -> bool:
        return not self._meter_provider()

    def _foreign_binding(self) -> MeterBinding | None:
        return self._bindings.get(_key(self._meter_provider()))

    def _is_in_use(self, binding: MeterBinding) -> bool:
        return binding is self._foreign_binding()

    def _tracer_of(self, provider: trace.TracerProvider) -> trace.Tracer:
        if provider not in self._tracers:
            randomness.isolate_exporters()
            tracer = provider.get_tracer(names.SCOPE_NAME)
            self._tracers[provider] = randomness.use_ids(tracer, self.spans.ids)
        return self._tracers[provider]

    def _pipelines(self) -> list[Store | MetricPipeline | SpanPipeline]:
        return [part for part in (self._store, self._metrics, self._traces) if part]

    def _store_root(self, default: Path | None) -> Path | None:
        if settings.DIR.get():
            return Path(settings.DIR.get()).absolute()
        named = [*settings.TRACES.exporter_names(), *settings.METRICS.exporter_names()]
        if names.SCOPE_NAME in named:
            return default or Path(settings.DEFAULT_DIR).absolute()
        return None if self.is_exporting() else default


def _key(provider: Any) -> Any:
    return _GLOBAL if provider is global_meter_provider() else provider
