"""Starts the real servers, on free loopback ports, and asks them questions."""

import contextlib
import json
import re
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.jobs import ROOT

PROGRAMS = ROOT / ".servers" / "bin"
PATIENCE = 60


def program(name):
    assert (PROGRAMS / name).exists(), f"{name} is missing: `make e2e` installs it"
    return PROGRAMS / name


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in opened]


def eventually(ask):
    """The first answer that is not empty."""
    deadline, answer = time.monotonic() + PATIENCE, None
    while time.monotonic() < deadline:
        try:
            if answer := ask():
                return answer
        except OSError as error:
            answer = error
        time.sleep(0.2)
    raise AssertionError(f"still {answer!r} after {PATIENCE} s")


def total(metric, run, by="", **labels):
    """PromQL for the sum of a metric's last values."""
    labels["stepscope_run"] = run
    matchers = ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
    return f"sum by ({by}) (last_over_time({metric}{{{matchers}}}[1h]))"


class Server(contextlib.AbstractContextManager):
    def __init__(self, folder, address, command, ready_path, **variables):
        self.url = f"http://{address}"
        log = folder / f"{command[0].name}.log"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                command, cwd=folder, env=variables, stdout=output, stderr=output
            )

        def ready():
            assert self._process.poll() is None, log.read_text()
            if ready_path:
                return self.get(ready_path) is not None
            socket.create_connection(address.split(":")).close()
            return True

        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            eventually(ready)
            on_failure.pop_all()

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def get(self, path, **parameters):
        url = f"{self.url}{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url, timeout=PATIENCE) as reply:
            return reply.read()

    def data(self, path, **parameters):
        return json.loads(self.get(path, **parameters))["data"]


class Store(Server):
    tolerance = 1e-6  # seconds, against the run store

    def query(self, promql, **parameters):
        return self.data("/api/v1/query", query=promql, **parameters)["result"]

    def by(self, label, promql):
        return {row["metric"].get(label): float(row["value"][1]) for row in self.query(promql)}

    def value(self, promql):
        return self.by("", promql).get(None)


class VictoriaMetrics(Store):
    def __init__(self, folder, *flags):
        (address,) = free_addresses(1)
        command = [program("victoria-metrics"), f"-httpListenAddr={address}", *flags]
        command += [f"-storageDataPath={folder}/data", "-memory.allowedBytes=256MB"]
        super().__init__(folder, address, command, "/health")

    def data(self, path, **parameters):
        self.get("/internal/force_flush")
        return super().data(path, **parameters, nocache=1, latency_offset="1ms")

    def settle(self):
        """It shows a new series up to a second after it has taken it."""
        time.sleep(1.5)
        self.get("/internal/force_flush")


class Prometheus(Store):
    """Scrapes ports that jobs will open, and keeps its data in the folder's `data`."""

    tolerance = 0.25  # no scrape sees what a process counts as it exits

    def __init__(self, folder, targets=0):
        address, *self._targets = free_addresses(1 + targets)
        scrape = {"job_name": "training", "static_configs": [{"targets": self._targets}]}
        settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
        (folder / "prometheus.yaml").write_text(json.dumps(settings))
        command = [program("prometheus"), f"--web.listen-address={address}"]
        command += ["--config.file=prometheus.yaml", f"--storage.tsdb.path={folder}/data"]
        command += ["--storage.tsdb.retention.time=1y"]
        super().__init__(folder, address, command, "/-/ready")

    def variables(self, target):
        eventually(lambda: self.query("up"))  # it takes some seconds to begin
        host, port = self._targets[target].split(":")
        return {
            "OTEL_METRICS_EXPORTER": "otlp,prometheus",
            "OTEL_EXPORTER_PROMETHEUS_HOST": host,
            "OTEL_EXPORTER_PROMETHEUS_PORT": port,
        }


@contextlib.contextmanager
def filled_victoria(folder, series):
    with VictoriaMetrics(folder, "-retentionPeriod=1y") as store:
        rows = (
            {"metric": labels, "timestamps": [t for t, _ in got], "values": [v for _, v in got]}
            for labels, got in series
        )
        body = "\n".join(map(json.dumps, rows)).encode()
        urllib.request.urlopen(f"{store.url}/api/v1/import", body).close()
        store.settle()
        yield store


def filled_prometheus(folder, series):
    lines = []
    for labels, samples in sorted(series, key=lambda each: each[0]["__name__"]):
        pairs = ",".join(f'{key}="{value}"' for key, value in labels.items() if key != "__name__")
        lines += [f"{labels['__name__']}{{{pairs}}} {value} {t / 1000}\n" for t, value in samples]
    (folder / "samples").write_text("".join(lines) + "# EOF\n")
    fill = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--quiet"]
    subprocess.run([*fill, "--max-block-duration=200h", "samples", "data"], cwd=folder, check=True)
    return Prometheus(folder)


class FrontEnd(ThreadingHTTPServer):
    """Does to a store's queries what Thanos and Mimir do. It refuses the first `busy` of them."""

    def __init__(self, store, longest_days=None, busy=0, tenant=None):
        super().__init__(("127.0.0.1", 0), _FrontEndHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.store, self.longest_days, self.busy, self.tenant = store, longest_days, busy, tenant
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, asked, tenant):
        if tenant != self.tenant:
            return 401, b"no org id"
        if self.busy:
            self.busy -= 1
            return 429, b"too many outstanding requests"
        length = sum(map(int, set(re.findall(r"\[(\d+)ms", asked["query"])))) / 1000
        if step := float(asked.get("step", 0)):
            length += float(asked["end"]) - float(asked["start"])
            asked |= {key: f"{float(asked[key]) // step * step:.3f}" for key in ("start", "end")}
        if self.longest_days and length > self.longest_days * 86_400:
            return 400, b"the query time range exceeds the limit"
        try:
            return 200, self.store.get(path, **asked)
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()


class _FrontEndHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        asked = dict(urllib.parse.parse_qsl(url.query))
        status, body = self.server.answer(url.path, asked, self.headers["X-Scope-OrgID"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Collector(Server):
    """Takes OTLP over gRPC and HTTP, and passes it on: traces over gRPC, metrics as told."""

    def __init__(self, folder, metrics, traces, metrics_protocol="http"):
        self._addresses = dict(zip(("grpc", "http/protobuf"), free_addresses(2), strict=True))
        grpc, http = self._addresses.values()
        command = [program("rotel-agent"), "start", "--exporter=otlp", "--batch-timeout=100ms"]
        command += [f"--otlp-grpc-endpoint={grpc}", f"--otlp-http-endpoint={http}"]
        command += [f"--otlp-exporter-endpoint={metrics}"]
        command += [f"--otlp-exporter-protocol={metrics_protocol}"]
        command += [f"--otlp-exporter-traces-endpoint={traces}"]
        command += ["--otlp-exporter-traces-protocol=grpc"]
        super().__init__(folder, http, command, None)

    def variables(self, protocol="grpc"):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{self._addresses[protocol]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }


class Jaeger(Server):
    _PORT_FLAGS = (
        "query.http-server.host-port",
        "collector.zipkin.host-port",
        "admin.http.host-port",
        "collector.grpc-server.host-port",
        "collector.http-server.host-port",
        "http-server.host-port",
        "processor.jaeger-binary.server-host-port",
        "processor.jaeger-compact.server-host-port",
        "processor.zipkin-compact.server-host-port",
        "query.grpc-server.host-port",
    )

    def __init__(self, folder):
        addresses = dict(zip(self._PORT_FLAGS, free_addresses(len(self._PORT_FLAGS)), strict=True))
        page, self._zipkin, *_ = addresses.values()
        command = [program("jaeger-all-in-one")]
        command += [f"--{flag}={address}" for flag, address in addresses.items()]
        command += [f"--reporter.grpc.host-port={addresses['collector.grpc-server.host-port']}"]
        # Jaeger would trace its own queries, and send them to the default ports.
        super().__init__(folder, page, command, "/api/services", JAEGER_DISABLED="true")

    def variables(self):
        return {
            "OTEL_TRACES_EXPORTER": "zipkin_json",
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{self._zipkin}/api/v2/spans",
        }

    def search(self, tags):
        return self.data("/api/traces", service="training", tags=json.dumps(tags), limit=1000)
