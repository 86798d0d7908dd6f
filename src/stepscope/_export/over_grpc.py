"""The official exporters for gRPC, with their requests watched."""

import functools
import inspect
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.grpc.exporter import OTLPExporterMixin
from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2_grpc import MetricsServiceStub
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
from opentelemetry.sdk.metrics.export import MetricExportResult
from opentelemetry.sdk.trace.export import SpanExportResult

from stepscope._export.sender import Watch
from stepscope._export.target import Target

_CLASSES: dict[str, tuple[Any, Any, Any]] = {
    "traces": (OTLPSpanExporter, TraceServiceStub, SpanExportResult),
    "metrics": (OTLPMetricExporter, MetricsServiceStub, MetricExportResult),
}
_COMPRESSIONS = {"none": grpc.Compression.NoCompression, "gzip": grpc.Compression.Gzip}


def make_exporter(target: Target, watch: Watch) -> Any:
    exporter_class, stub_class, results = _CLASSES[target.signal]
    has_no_tls = target.url.lower().startswith("http://")
    options: dict[str, Any] = {
        "endpoint": target.url,
        "insecure": has_no_tls if target.insecure is None else target.insecure,
        "credentials": target.credentials() or _from_files(target),
        "timeout": target.timeout,
        "compression": _COMPRESSIONS[target.compression],
        "retryable_error_codes": [grpc.StatusCode[code.upper()] for code in target.retry_codes],
    }
    exporter = exporter_class(**options)
    # Only the base class's constructor takes a stub, and only a stub sees the replies.
    if {"stub", "result", *options} <= set(
        inspect.signature(OTLPExporterMixin.__init__).parameters
    ):
        exporter.shutdown()
        stub = functools.partial(_Stub, stub_class, target, watch)
        OTLPExporterMixin.__init__(exporter, stub=stub, result=results, **options)  # type: ignore[type-var]
    return exporter


def _from_files(target: Target) -> Any:
    """As over HTTP, a key alone is not used, and the certificate's file may hold both."""
    key = target.client_certificate and (target.client_key or target.client_certificate)
    paths = (target.certificate, key, target.client_certificate)
    return grpc.ssl_channel_credentials(*(Path(p).read_bytes() if p else None for p in paths))


class _Stub:
    def __init__(self, stub_class: Any, target: Target, watch: Watch, channel: Any) -> None:
        self._export = stub_class(channel).Export
        self._headers, self._watch = tuple(target.headers.items()), watch

    def Export(self, **arguments: Any) -> None:
        try:
            self._watch.reply(self._export(**arguments | {"metadata": self._headers}))
        except grpc.RpcError as error:
            self._watch.failure(error.code().name, error.details())
            raise
