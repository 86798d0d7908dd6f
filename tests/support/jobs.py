"""Runs scripts as real processes, the way users do."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import psutil
import pytest

from stepscope._readers.files import stored_runs
from stepscope._readers.store import read_run

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]
TIMEOUT = 240

PLAIN = [sys.executable]
STEPSCOPE_RUN = [str(BIN / "stepscope"), "run"]
OTEL_INSTRUMENT = [str(BIN / "opentelemetry-instrument"), sys.executable]


def write_script(folder, source, name="job.py"):
    path = Path(folder) / name
    path.write_text(textwrap.dedent(source))
    return path


def cases(scripts, *long):
    """One for each script, of which those with these names are left to `make test-long`."""
    return [
        pytest.param(path, id=path.stem, marks=[pytest.mark.long] * (path.stem in long))
        for path in sorted(scripts)
    ]


def torchrun():
    """For two ranks, which meet on a free loopback port."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    return [BIN / "torchrun", "--nproc-per-node=2", *address]


def environment(**variables):
    return {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables}


@contextlib.contextmanager
def start(command, folder, start_new_session=False, **variables):
    """The job and all that it started are killed if the block fails, or lasts too long."""
    with subprocess.Popen(
        [str(part) for part in command],
        cwd=folder,
        env=environment(**variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=start_new_session,
    ) as process:
        deadline = threading.Timer(TIMEOUT, _kill, [process])
        deadline.start()
        try:
            yield process
            process.stdin.close()
            process.wait()
        finally:
            deadline.cancel()
            _kill(process)


def _kill(process):
    if process.poll() is None:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def run(command, folder, status=0, **variables):
    """Run to the end, and check the exit status and that stepscope had no fault."""
    with start(command, folder, **variables) as process:
        out, err = process.communicate(timeout=TIMEOUT)
    assert process.returncode == status, err
    assert "Exception in thread stepscope" not in err, err
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def cli(*arguments, folder, status=0, **variables):
    return run([BIN / "stepscope", *arguments], folder, status, **variables)


def report(folder, *arguments):
    """The JSON report of the latest run under `folder`."""
    return json.loads(cli("report", "--format", "json", *arguments, folder=folder).stdout)


def stored_run(folder):
    return read_run(*stored_runs(Path(folder, ".stepscope")))


def stored_spans(folder):
    """Every stored span, as OTLP JSON with its attributes as a plain dict."""
    return [
        {**span, "attributes": plain(span.get("attributes", []))}
        for request in _lines(folder, "traces")
        for resource in request["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]


def stored_total(folder, name, **labels):
    """A stored counter's sum, or a histogram's count, over the points that have these values."""
    return sum(
        float(point.get("asInt", point.get("asDouble", point.get("count", 0))))
        for request in _lines(folder, "metrics")
        for resource in request["resourceMetrics"]
        for scope in resource["scopeMetrics"]
        for metric in scope["metrics"]
        if metric["name"] == name
        for point in (metric.get("sum") or metric["histogram"])["dataPoints"]
        if all(
            plain(point["attributes"]).get(f"stepscope.{key}", plain(point["attributes"]).get(key))
            == value
            for key, value in labels.items()
        )
    )


def plain(attributes):
    return {
        item["key"]: int(value) if kind == "intValue" else value
        for item in attributes
        for kind, value in item["value"].items()
    }


def _lines(folder, signal):
    for path in Path(folder).glob(f".stepscope/*/{signal}-*.jsonl"):
        yield from map(json.loads, path.read_text().split("\n")[:-1])
