"""What an earlier release stored opens whole. `record.py` makes the archives."""

import json
import shutil
import socket
from collections import Counter

import psutil
import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from tensorboard.compat.proto.event_pb2 import Event

from stepscope._cli import main
from support import jobs

ARCHIVES = sorted(jobs.ROOT.glob("tests/fixtures/*/runs/*.tar.xz"))
# Advice may be corrected, but not what it is about.
FACTS_OF_A_FINDING = ("id", "severity", "rank", "culprit")


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def kept(request, tmp_path, monkeypatch):
    """`run`, beside what its release made of it. It is read on its host, after the job has gone."""
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.setattr(socket, "gethostname", lambda: "node")
    monkeypatch.setattr(psutil, "pid_exists", lambda _: False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def then(kept):
    return json.loads((kept / "report.json").read_text())


@pytest.fixture
def stepscope(kept, capsys):
    def run(*words):
        assert main(words) == 0
        return capsys.readouterr().out

    return run


def assert_within(then, now, path="report"):
    """The same values of the same types, though there may be more keys."""
    assert type(now) is type(then), path
    if isinstance(then, dict):
        assert set(then) <= set(now), path
        for key in then:
            assert_within(then[key], now[key], f"{path}.{key}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(then, now, strict=True)):
            assert_within(*pair, f"{path}[{index}]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), path


def test_there_is_an_archive_for_each_job():
    recorded = {path.name.removesuffix(".tar.xz") for path in ARCHIVES}
    assert recorded == {path.stem for path in jobs.ROOT.glob("tests/releases/jobs/*.py")} != set()


def test_the_report_has_the_same_figures_and_verdict(then, stepscope):
    now = json.loads(stepscope("report", "run", "--format", "json"))
    verdict, now_verdict = then.pop("findings")[0], now["findings"][0]
    assert_within(then, now)
    assert (now["phases"].keys(), now["notes"]) == (then["phases"].keys(), [])
    assert_within({key: verdict[key] for key in FACTS_OF_A_FINDING}, now_verdict)
    assert [key for key in verdict if type(now_verdict[key]) is not type(verdict[key])] == []


def test_its_attempt_is_as_long_as_its_steps_at_least(stepscope):
    now = json.loads(stepscope("report", "run", "--format", "json"))
    assert now["attempts"][0]["seconds"] >= now["seconds"] - 1e-6


def test_it_is_listed_compared_and_shown(kept, then, stepscope, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_DIR", str(kept))
    _, row = stepscope("list").splitlines()
    assert {then["run"], str(then["steps"]), then["state"]} <= set(row.split())
    assert then["run"] in stepscope("compare", "run", "run")
    refused = 2 * (then["state"] == "killed")  # its last steps are missing
    assert main(["compare", "run", "run", "--fail-above", "0"]) == refused
    for form in ("text", "html"):
        assert then["findings"][0]["culprit"] in stepscope("report", "run", "--format", form)


def test_its_chrome_trace_is_the_same(kept, stepscope):
    stepscope("export", "run", "--to", "chrome", "-o", "now.json")
    then, now = (json.loads((kept / name).read_text()) for name in ("chrome.json", "now.json"))
    assert_within(then, now, "trace")


def events(logdir):
    """Not by TensorBoard's own loader, which imports TensorFlow."""
    for path in sorted(logdir.glob("*/events.*")):
        with path.open("rb") as file:
            while header := file.read(12):  # the length, and a checksum
                data = file.read(int.from_bytes(header[:8], "little") + 4)[:-4]
                yield path.parent.name, Event.FromString(data)


def test_tensorboard_gets_the_same(kept, stepscope):
    stepscope("export", "run", "--to", "tensorboard", "-o", "now")
    assert list(events(kept / "now")) == list(events(kept / "tensorboard")) != []


def stored(kept, signal):
    for path in kept.glob(f"run/{signal}-*.jsonl"):
        yield from map(json.loads, path.read_text().splitlines())


def test_a_collector_gets_every_span_metric_and_total(kept, stepscope, receiver, monkeypatch):
    for variable, value in receiver.variables().items():
        monkeypatch.setenv(variable, value)
    stepscope("export", "run", "--to", "otlp")

    assert sorted(
        (s.span_id.hex(), s.name, s.end_time_unix_nano) for s in receiver.spans()
    ) == sorted(
        (span["spanId"], span["name"], int(span["endTimeUnixNano"]))
        for request in stored(kept, "traces")
        for resource in request["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    )
    metrics = [
        metric
        for request in stored(kept, "metrics")
        for resource in ParseDict(request, ExportMetricsServiceRequest()).resource_metrics
        for scope in resource.scope_metrics
        for metric in scope.metrics
    ]
    assert {metric.name for metric in receiver.metrics()} == {metric.name for metric in metrics}
    totals = Counter()
    for metric in metrics:
        for point in metric.sum.data_points:
            totals[metric.name] += point.as_int + point.as_double
        for point in metric.histogram.data_points:
            totals[metric.name] += point.count
    assert {name: receiver.total(name) for name in totals} == pytest.approx(totals)
