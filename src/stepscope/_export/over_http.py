"""The official exporters for HTTP, with their requests watched."""

import contextlib
import math
from typing import Any

import requests
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from stepscope._export.sender import Watch
from stepscope._export.target import Target, is_sendable

_CLASSES: dict[str, tuple[Any, Any]] = {
    "traces": (OTLPSpanExporter, ExportTraceServiceResponse),
    "metrics": (OTLPMetricExporter, ExportMetricsServiceResponse),
}


def make_exporter(target: Target, watch: Watch) -> Any:
    return _CLASSES[target.signal][0](
        target.url,
        # A connection that was kept open could be closed by the job, and its number reused.
        headers={**target.headers, "Connection": "close"},
        timeout=target.timeout,
        compression=Compression(target.compression),
        session=_Session(target, watch),
    )


class _Session(requests.Session):
    """Passes requests on to another, out of reach of the variables that the exporter reads."""

    def __init__(self, target: Target, watch: Watch) -> None:
        super().__init__()
        self._target, self._watch = target, watch
        self._real: requests.Session = target.credentials() or requests.Session()
        self._files: dict[str, Any] = {}  # given with each request, or REQUESTS_CA_BUNDLE would win
        if target.certificate:
            self._files["verify"] = target.certificate
        if client := target.client_certificate:
            self._files["cert"] = (client, target.client_key) if target.client_key else client

    def request(self, *, headers: dict[str, str], **arguments: Any) -> requests.Response:  # type: ignore[override]
        headers = {k: v for k, v in headers.items() if is_sendable(k, v, self._target.exporter)}
        try:
            reply = self._real.request(headers=headers, **arguments, **self._files)
        except OSError as error:
            self._watch.failure(type(error).__name__, error)
            raise
        if not reply.ok:
            self._watch.failure(f"HTTP {reply.status_code}", reply.reason)
        elif reply.status_code >= 300 or "html" in reply.headers.get("Content-Type", ""):
            self._watch.rejection(math.inf, "its reply is a redirect or a web page, not OTLP")
        else:
            with contextlib.suppress(DecodeError):
                self._watch.reply(_CLASSES[self._target.signal][1].FromString(reply.content))
        return reply

    def close(self) -> None:
        self._real.close()
