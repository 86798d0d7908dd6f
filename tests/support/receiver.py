"""An OTLP receiver, over gRPC and HTTP, that can also misbehave."""

import gzip
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics_pb
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_pb
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as trace_grpc

GRPC_CODES = {
    401: grpc.StatusCode.UNAUTHENTICATED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}
DECODERS = {None: bytes, "gzip": gzip.decompress, "deflate": zlib.decompress}


def attributes(item):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in item.attributes}


class Receiver:
    """Set `status` to an HTTP error to refuse requests, or `delay` to hold them that long.

    With `rejects`, a reply says that so many of the request's items were rejected.
    """

    def __init__(self):
        self.status, self.delay, self.rejects = 200, 0, 0
        self.headers = []  # of each request
        self.requests, self.refused = [], 0
        self._closing = threading.Event()

    def __enter__(self):
        self._grpc = grpc.server(ThreadPoolExecutor(8))
        trace_grpc.add_TraceServiceServicer_to_server(_Service(self), self._grpc)
        metrics_grpc.add_MetricsServiceServicer_to_server(_Service(self), self._grpc)
        self._grpc_port = self._grpc.add_insecure_port("127.0.0.1:0")
        self._grpc.start()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.receiver = self
        threading.Thread(target=self._http.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._grpc.stop(0).wait()
        self._http.shutdown()
        self._http.server_close()

    def variables(self, protocol="grpc"):
        port = self._grpc_port if protocol == "grpc" else self._http.server_port
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }

    def take(self, request):
        self._closing.wait(self.delay)
        status = self.status
        if status == 200:
            self.requests.append(request)
        else:
            self.refused += 1
        return status

    def reply(self, request):
        if hasattr(request, "resource_spans"):
            kind, field = trace_pb.ExportTraceServiceResponse, "rejected_spans"
        else:
            kind, field = metrics_pb.ExportMetricsServiceResponse, "rejected_data_points"
        partial = {field: self.rejects, "error_message": "too old"}
        return kind(partial_success=partial if self.rejects else None)

    def metrics(self):
        return [
            metric
            for request in self.requests
            for resource in getattr(request, "resource_metrics", [])
            for scope in resource.scope_metrics
            for metric in scope.metrics
        ]

    def series(self, rank):
        """All that a PromQL store would hold of the rank, `target_info` included."""
        found = {("target_info",)}
        for metric in self.metrics():
            for point in getattr(metric, metric.WhichOneof("data")).data_points:
                if attributes(point)["stepscope.rank"] == rank:
                    parts = len(point.bucket_counts) + 2 if hasattr(point, "count") else 1
                    labels = str(sorted(attributes(point).items()))
                    found.update((metric.name, labels, part) for part in range(parts))
        return found

    def spans(self):
        return [
            span
            for request in self.requests
            for resource in getattr(request, "resource_spans", [])
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def points(self, name):
        """The latest point of each of a metric's series, over all processes."""
        latest = {}
        for request in self.requests:
            for resource in getattr(request, "resource_metrics", []):
                process = attributes(resource.resource).get("service.instance.id")
                for metric in (m for scope in resource.scope_metrics for m in scope.metrics):
                    if metric.name == name:
                        for point in getattr(metric, metric.WhichOneof("data")).data_points:
                            latest[process, str(attributes(point))] = point
        return list(latest.values())

    def total(self, name):
        return sum(
            point.count if hasattr(point, "count") else point.as_int + point.as_double
            for point in self.points(name)
        )


class _Service:
    def __init__(self, receiver):
        self._receiver = receiver

    def Export(self, request, context):
        self._receiver.headers.append(dict(context.invocation_metadata()))
        if (status := self._receiver.take(request)) != 200:
            context.abort(GRPC_CODES.get(status, grpc.StatusCode.INVALID_ARGUMENT), "refused")
        return self._receiver.reply(request)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        traces = self.path.endswith("/traces")
        kind = (
            trace_pb.ExportTraceServiceRequest if traces else metrics_pb.ExportMetricsServiceRequest
        )
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = kind.FromString(DECODERS[self.headers["Content-Encoding"]](body))
        receiver = self.server.receiver
        receiver.headers.append({name.lower(): value for name, value in self.headers.items()})
        self.send_response(receiver.take(request))
        reply = receiver.reply(request).SerializeToString()
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass
