"""Sends batches to an OTLP collector, and counts what it accepts."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.grpc.exporter import InvalidCompressionValueException
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from stepscope._errors import InputError
from stepscope._runtime import settings

_MAX_CONSECUTIVE_FAILURES = 3
_NOT_OTLP = -1


def endpoint_for(signal: settings.Signal, given: str | None, is_http: bool) -> str:
    """Empty where nobody named one: the exporters' default, localhost, is never used."""
    own = signal.endpoint.get() if given is None else ""
    url = own or (settings.ENDPOINT.get() if given is None else given)
    if url and not _is_address(url, is_http):
        raise InputError("the endpoint is not a URL such as http://collector:4317")
    return f"{url.removesuffix('/')}/v1/{signal.name}" if url and is_http and not own else url


def _is_address(url: str, is_http: bool) -> bool:
    """gRPC also takes `host:port`, and targets such as `unix:path`."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https"):
            return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return not is_http and ":" in url


class Sender:
    """For one signal. The exporter retries each request, until its time-out."""

    def __init__(
        self, signal: settings.Signal, url: str, is_http: bool, warn: Callable[[str], object]
    ) -> None:
        self.accepted = self.total = 0
        self._signal = signal
        self._warn = warn
        self._failures = 0
        self._rejected = 0
        try:
            self._exporter = self._over_http(url) if is_http else self._over_grpc(url)
        except (ValueError, InvalidCompressionValueException) as error:
            raise InputError(f"an OTEL_EXPORTER_OTLP_* variable is not valid: {error}") from error

    def send(self, batch: Any, size: int) -> None:
        self.total += size
        if self._failures == _MAX_CONSECUTIVE_FAILURES:
            return
        self._rejected = 0
        if self._exporter.export(batch).name == "SUCCESS" and self._rejected != _NOT_OTLP:
            self.accepted += max(size - self._rejected, 0)
            self._failures = 0
        else:
            self._failures += 1
        if self._failures == _MAX_CONSECUTIVE_FAILURES:
            self._warn(f"gave up on {self._signal.name}: {self._failures} requests in a row failed")

    def close(self) -> None:
        self._exporter.shutdown()

    def _over_grpc(self, url: str) -> Any:
        if self._signal is settings.TRACES:
            return grpc_traces.OTLPSpanExporter(url)
        return grpc_metrics.OTLPMetricExporter(url)

    def _over_http(self, url: str) -> Any:
        session = requests.Session()
        session.hooks["response"].append(self._read_reply)
        # A credential provider brings a session of its own, which ours would displace.
        parts = ("", f"{self._signal.name.upper()}_")
        providers = (f"OTEL_PYTHON_EXPORTER_OTLP_HTTP_{part}CREDENTIAL_PROVIDER" for part in parts)
        ours = None if any(map(os.environ.get, providers)) else session
        if self._signal is settings.TRACES:
            return http_traces.OTLPSpanExporter(url, session=ours)
        return http_metrics.OTLPMetricExporter(url, session=ours)

    def _read_reply(self, reply: requests.Response, **_: Any) -> None:
        """The exporter takes a partial success for a whole one, and a redirect too."""
        if not reply.ok:
            return
        try:
            self._rejected, reason = self._partial_success(reply.content)
        except DecodeError:
            self._rejected, reason = 0, ""
        if reply.status_code >= 300 or "html" in reply.headers.get("Content-Type", ""):
            self._rejected, reason = _NOT_OTLP, "its reply is a redirect or a web page, not OTLP"
        if self._rejected:
            self._warn(f"the collector rejected {self._signal.name}: {reason or 'no reason given'}")

    def _partial_success(self, body: bytes) -> tuple[int, str]:
        if self._signal is settings.TRACES:
            spans = ExportTraceServiceResponse.FromString(body).partial_success
            return max(spans.rejected_spans, 0), spans.error_message
        points = ExportMetricsServiceResponse.FromString(body).partial_success
        return max(points.rejected_data_points, 0), points.error_message
