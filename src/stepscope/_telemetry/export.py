"""Private providers, built from the standard `OTEL_*` variables when there is no global one."""

import logging
import math
import os
import threading
import uuid
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from opentelemetry.metrics import Meter
from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    MeterProvider,
    TraceBasedExemplarFilter,
)
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, Tracer, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.sampling import Sampler
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.sdk.version import __version__ as sdk_version

from stepscope import _names as names
from stepscope._telemetry import courier, identity, randomness, settings, streams, threads
from stepscope._telemetry.guard import guarded, warn_once
from stepscope._telemetry.interruptions import tolerate
from stepscope._telemetry.pump import Pump, SpanQueue

SERVICE_NAME = "training"
# A connection that was kept open could be closed by the job, and its number reused.
_HTTP_OPTIONS = {"headers": {"Connection": "close"}}

_factories: dict[tuple[str, str], Callable[..., Any]] = {}


def describe_process() -> Resource:
    found = _detect_resource()
    ours = {
        **identity.attributes(),
        "host.name": found.attributes.get("host.name", identity.host()),
        "process.pid": os.getpid(),
    }
    if str(found.attributes.get("service.name", "unknown_service")).startswith("unknown_service"):
        ours["service.name"] = SERVICE_NAME
    return found.merge(Resource(ours))


def _detect_resource() -> Resource:
    with tolerate(RuntimeError):  # it uses a thread pool, of which none starts once `main` is over
        return Resource.create()
    defaults = {
        "service.instance.id": str(uuid.uuid4()),
        "telemetry.sdk.language": "python",
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.version": sdk_version,
    }
    return Resource(defaults).merge(OTELResourceDetector().detect())


def private_tracer(sampler: Sampler, resource: Resource, processor: SpanProcessor) -> Tracer:
    """A provider would add a warnings filter, and start threads in each forked child."""
    ids, scope = randomness.NEXT_IDS, InstrumentationScope(names.SCOPE_NAME)
    return Tracer(sampler, resource, processor, ids, None, SpanLimits(), scope)  # type: ignore[arg-type]


def load_exporter(signal: str, name: str) -> Callable[..., Any] | None:
    if (signal, name) in _factories:
        return _factories[signal, name]
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    if name not in installed.names:
        warn_once(
            (signal, name),
            f"OTEL_{signal.upper()}_EXPORTER names {name!r}, which is not installed. "
            f"Valid values: {', '.join(sorted(installed.names))}, none.",
        )
        return None
    _factories[signal, name] = installed[name].load()
    randomness.isolate_exporters()
    return _factories[signal, name]


def exporter_factories(signal: settings.Signal) -> dict[str, Callable[..., Any]]:
    """Those that run in this process. The run store has a pipeline of its own."""
    named = [name for name in signal.exporter_names() if name != names.SCOPE_NAME]
    wanted = [name for name in named if not courier.carries(name)]
    return {name: made for name in wanted if (made := guarded(load_exporter)(signal.name, name))}


def warn_of_failure(cause: str) -> None:
    cause = " ".join(cause.split())[:300]
    warn_once("export", f"cannot export, and will keep trying; the job is not affected: {cause}")


def _one_warning(record: logging.LogRecord) -> bool:
    """The exporters log each retry. On our threads, all of that becomes one line."""
    if not threading.current_thread().name.startswith(threads.PREFIX):
        return True
    if record.levelno >= logging.WARNING:
        warn_of_failure(record.getMessage())
    return False


def _create(signal: settings.Signal) -> list[Any]:
    created = [
        guarded(factory)(**_HTTP_OPTIONS if name == courier.HTTP else {})
        for name, factory in exporter_factories(signal).items()
    ]
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("opentelemetry.exporter."):
            logging.getLogger(name).addFilter(_one_warning)
    return [exporter for exporter in created if exporter]


class MetricExport:
    def __init__(self, created: list[Any], in_use: Callable[[], bool]) -> None:
        pulled = [reader for reader in created if isinstance(reader, MetricReader)]
        self._pushed = [
            PeriodicExportingMetricReader(exporter, export_interval_millis=math.inf)
            for exporter in created
            if exporter not in pulled
        ]
        self._in_use = in_use
        # `always_on` would draw from the job's `random` stream for every counter.
        no_exemplars = os.environ.get("OTEL_METRICS_EXEMPLAR_FILTER") == "always_off"
        self._readers = [*pulled, *self._pushed]
        # The provider is not kept, or it would start threads in each forked child.
        self._meter = MeterProvider(
            self._readers,
            describe_process(),
            AlwaysOffExemplarFilter() if no_exemplars else TraceBasedExemplarFilter(),
            shutdown_on_exit=False,
        ).get_meter(names.SCOPE_NAME)
        interval = settings.METRIC_INTERVAL_MS.get() / 1000
        self.pump = Pump("metrics", self._export, lambda: interval)

    def get_meter(self, name: str) -> Meter:
        return self._meter

    def shutdown(self) -> None:
        for reader in self._readers:
            reader.shutdown()

    def _export(self) -> None:
        if self._in_use():
            for reader in self._pushed:
                reader.collect()


class SpanExport:
    def __init__(self, exporters: list[Any]) -> None:
        self._exporters = exporters
        self._queue = SpanQueue("export", lambda: self.pump.wake())
        resource = describe_process()
        configured = TracerProvider(resource=resource, shutdown_on_exit=False)
        self.tracer = private_tracer(configured.sampler, resource, self._queue)
        interval = settings.SPAN_INTERVAL_MS.get() / 1000
        self.pump: Pump = Pump("traces", self._export, lambda: interval)

    def shutdown(self) -> None:
        for exporter in self._exporters:
            exporter.shutdown()

    def _export(self) -> None:
        for batch in self._queue.batches():
            for exporter in self._exporters:
                if not _sent(exporter, batch):
                    streams.count_dropped("spans", "export", len(batch))


def create_exporters(signals: list[settings.Signal]) -> dict[settings.Signal, list[Any]]:
    created = {signal: _create(signal) for signal in signals}
    by_courier = {s.name: n for s in signals for n in s.exporter_names() if courier.carries(n)}
    if by_courier and (lines := guarded(courier.start)(by_courier, warn_of_failure)):
        for signal in signals:
            sender = courier.SpanSender if signal is settings.TRACES else courier.MetricSender
            created[signal] += [sender(lines[signal.name])] if signal.name in lines else []
    return created


def _sent(exporter: Any, batch: list[Any]) -> bool:
    try:
        return exporter.export(batch) is SpanExportResult.SUCCESS
    except OSError as error:  # some exporters, such as Zipkin's, raise when nobody listens
        warn_of_failure(str(error))
        return False
