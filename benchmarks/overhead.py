"""CPU time added to a step: python benchmarks/overhead.py [WORD...]

A workload runs with and without a tool at the same time, on the same core, so that both meet the
same noise. The time is that of each side's whole process tree, threads and helpers included.
"""

import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

PAIRS = 2
SETTLING_SECONDS = 30  # a young run is recorded more finely, at a higher cost
SECONDS = 25
START_UPS = 11
PEERS = Path(sys.prefix) / "peers"
WORKLOADS = Path(__file__).with_name("workloads.py")
FRAMEWORKS = ("pytorch", "lightning", "trainer", "tensorflow", "keras", "jax")
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "STEPSCOPE_"))}
# Left to tune itself, glibc's allocator makes two runs of one job differ by 10%.
ENVIRONMENT |= {"MALLOC_MMAP_THRESHOLD_": str(10**9), "MALLOC_TRIM_THRESHOLD_": str(4 * 10**9)}
ENVIRONMENT["PYTHONHASHSEED"] = "0"


class Job:
    """A workload that trains until it is closed."""

    def __init__(self, workload, core, command, **variables):
        self._folder = tempfile.TemporaryDirectory()
        self._count, self._log = Path(self._folder.name, "steps"), Path(self._folder.name, "log")
        self._count.touch()
        with self._log.open("w") as log:
            self._process = psutil.Popen(
                ["taskset", "--cpu-list", str(core), *command],
                cwd=self._folder.name,
                env={**ENVIRONMENT, "WORKLOAD": workload, **variables},
                stdout=log,
                stderr=log,
            )

    def steps(self):
        if self._process.poll() is not None:
            raise RuntimeError(self._log.read_text())
        return int.from_bytes(self._count.read_bytes(), "little")

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._tree())

    def close(self):
        if self._process.poll() is None:
            for process in self._tree():
                process.kill()
            self._process.wait()
        self._folder.cleanup()

    def _tree(self):
        return [self._process, *self._process.children(recursive=True)]


def pair(core, *starters):
    """CPU seconds a step, of each job."""
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(contextlib.closing(start(core))) for start in starters]
        while not all(job.steps() for job in jobs):
            time.sleep(0.5)
        readings = []
        for seconds in (SETTLING_SECONDS, SECONDS):
            time.sleep(seconds)
            readings.append([(job.cpu_seconds(), job.steps()) for job in jobs])
    return [(end[0] - start[0]) / (end[1] - start[1]) for start, end in zip(*readings, strict=True)]


def pairs(workload, tool):
    cores = sorted(os.sched_getaffinity(0))[:PAIRS]
    starters = (lambda core: plain(workload, core), lambda core: tool(workload, core))

    def on_core(core):
        return [pair(core, *starters) for _ in range(PAIRS // len(cores))]

    with ThreadPoolExecutor(len(cores)) as pool:
        return [measured for some in pool.map(on_core, cores) for measured in some]


def plain(workload, core):
    return Job(workload, core, [sys.executable, WORKLOADS])


def stepscope(workload, core, **variables):
    return Job(workload, core, [sys.executable, "-m", "stepscope", "run", WORKLOADS], **variables)


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def traceml(workload, core):
    launcher = [sys.executable, PEERS / "bin" / "traceml", "run", WORKLOADS, "--mode=summary"]
    ports = [f"--aggregator-port={free_port()}", f"--master-port={free_port()}"]
    return Job(f"{workload}_under_traceml", core, [*launcher, *ports], PYTHONPATH=str(PEERS))


class Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def exported(workload):
    with ThreadingHTTPServer(("127.0.0.1", 0), Sink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_METRIC_EXPORT_INTERVAL": "10000",  # so that exports fall inside the timed steps
        }
        measured = pairs(workload, lambda *where: stepscope(*where, **variables))
        server.shutdown()
        return measured


def show(what, measured, target=""):
    base = statistics.median(without for without, _ in measured)
    differences = sorted(with_tool - without for without, with_tool in measured)
    added = statistics.median(differences)
    figures = f"{base * 1e3:6.2f} ms  {added * 1e6:+6.0f} us  {added / base:+7.1%}"
    spread = f"{differences[0] / base:+.1%} to {differences[-1] / base:+.1%}"
    print(f"{what:44}{figures}  ({spread})  {target}", flush=True)
    return added / base


def tiny_steps():
    stored = show("tiny step, to the store", pairs("tiny", stepscope))
    sent = show("tiny step, also over OTLP/HTTP", exported("tiny"))
    theirs = show("tiny step, TraceML", pairs("tiny", traceml))
    ratios = (
        f"{stored / theirs:.2f} to the store (target 0.12), {sent / theirs:.2f} over OTLP (0.2)"
    )
    print(f"stepscope / TraceML: {ratios}")


def start_up():
    """Under OTel's launcher, with our entry points loaded and with them switched off."""
    command = [Path(sys.executable).with_name("opentelemetry-instrument"), sys.executable, "-c", ""]

    def cpu_seconds(disabled):
        environment = {**ENVIRONMENT, "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": disabled}
        return sum(os.wait4(subprocess.Popen(command, env=environment).pid, 0)[2][:2])

    show(
        "start-up of a process that trains nothing",
        [(cpu_seconds("*"), cpu_seconds("")) for _ in range(START_UPS)],
        "target 50 ms",
    )


def small_operations():
    import micro
    import pipeline_stats

    for what, measured, target in [*micro.measure(), *pipeline_stats.measure()]:
        print(f"{what:72}{measured:6.3f}  target {target}", flush=True)


def main(words):
    parts = {
        "noise": lambda: show("no tool on either side", pairs("pytorch", plain)),
        "tiny": tiny_steps,
        "modules": lambda: show("500 modules", pairs("many_modules", stepscope), "target 1.5%"),
        **{
            name: lambda name=name: show(name, pairs(name, stepscope), "target 1%")
            for name in FRAMEWORKS
        },
        "start-up": start_up,
        "operations": small_operations,
    }
    for name in words or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
