"""OpenTelemetry's variables, and what a collector's replies lead to."""

import os
import random

import psutil
import pytest
from opentelemetry import trace

from stepscope import _names as names
from stepscope._cli import main
from stepscope._export.record import SpanRecord
from stepscope._metrics.cells import SamplerCell
from stepscope._metrics.families import Family
from stepscope._runtime import guard, settings
from support import jobs
from support.receiver import attributes
from support.recording import new_runtime

OTLP = "OTEL_EXPORTER_OTLP_"
HTTP = "http/protobuf"
PROTOCOLS = pytest.mark.parametrize("protocol", ["grpc", HTTP])
ROWS = names.Definition("counter", "rows", "", "")
SIZES = names.Definition("histogram", "sizes", "", "", ("key",), tuple(map(float, range(400))))


class Process:
    """A runtime with private pipelines and a store, which exports when it is told to."""

    def __init__(self):
        self.runtime = new_runtime()
        self.runtime.start()
        self.sizes = Family(SIZES, SamplerCell, self.runtime.registry)

    def export(self, spans=1, **labels):
        self.runtime.registry.declare(ROWS).add((), 1)
        self.sizes.get_cell("first").add(1)
        for _ in range(spans):
            self.runtime.output.send(SpanRecord("work", 1.0, 2.0, labels))
        self.runtime.output.sinks.flush(foreign=False)

    def dropped(self):
        series = self.runtime.registry.declare(names.DROPPED).series
        return {dict(labels)[names.ITEM]: count for labels, count in series.items()}


@pytest.fixture
def start(monkeypatch, tmp_path, receiver):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(guard, "_said", set())
    started = []

    def start(protocol=HTTP, **variables):
        store = {"STEPSCOPE_DIR": ".stepscope", "STEPSCOPE_RUN": "run"}
        for name, value in {**store, **receiver.variables(protocol), **variables}.items():
            monkeypatch.setenv(name, value)
        started.append(Process())
        return started[-1]

    yield start
    for process in started:
        process.runtime.output.sinks.close(idle=True)


def all_variables():
    """But for those that lead to the receiver, and one that only `instrument` reads."""
    left = (f"{OTLP}ENDPOINT", f"{OTLP}PROTOCOL", settings.DISABLED_INSTRUMENTORS.variable)
    return [name for name in settings.ALL if name.startswith("OTEL_") and name not in left]


@PROTOCOLS
@pytest.mark.parametrize("value", ["", "not, valid"])
def test_an_empty_variable_is_unset_and_a_bad_one_is_named_once(
    start, receiver, caplog, tmp_path, protocol, value
):
    process = start(protocol, **dict.fromkeys(all_variables(), value))
    before = dict(os.environ)
    process.export()

    assert dict(os.environ) == before
    assert (
        receiver.total("rows") == jobs.stored_total(tmp_path, "rows") == len(receiver.spans()) == 1
    )
    unread = ["_SAMPLER_ARG", "_GRPC_" if protocol == HTTP else "_HTTP_"]
    for variable in all_variables():
        said = sum(variable in message.replace("=", " ").split() for message in caplog.messages)
        assert said == (bool(value) and not any(part in variable for part in unread)), variable
    assert all("OTEL_" in message and "export," not in message for message in caplog.messages)

    receiver.requests.clear()
    assert main(["export", "--to", "otlp"]) == 0
    assert receiver.total("rows") == len(receiver.spans()) == 1


@PROTOCOLS
def test_good_values_are_honoured_in_any_letter_case(start, receiver, caplog, protocol):
    variables = {
        f"{OTLP}PROTOCOL": protocol.upper(),
        f"{OTLP}COMPRESSION": "None",
        f"{OTLP}METRICS_COMPRESSION": "GZIP",
        f"{OTLP}TIMEOUT": "0",
        f"{OTLP}INSECURE": "TRUE",
        f"{OTLP}HEADERS": "Tenant=all",
        f"{OTLP}TRACES_HEADERS": "tenant=spans%20only",
        f"{OTLP}METRICS_DEFAULT_HISTOGRAM_AGGREGATION": settings.EXPONENTIAL.upper(),
        "OTEL_TRACES_EXPORTER": "OTLP,otlp",
        "OTEL_TRACES_SAMPLER": "ALWAYS_ON",
        "OTEL_BSP_MAX_QUEUE_SIZE": "5",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "3",
    }
    process = start(protocol, **variables)
    process.export(spans=7, word="abcdef")

    assert [message for message in caplog.messages if "truncating" not in message] == []
    assert [attributes(span) for span in receiver.spans()] == [{"word": "abc"}] * 5
    assert process.dropped() == {"spans": 2}
    assert [sent["tenant"] for sent in receiver.headers] == ["all"] + ["spans only"] * 3
    if protocol == HTTP:
        assert [sent.get("content-encoding") for sent in receiver.headers] == ["gzip"] + [None] * 3
    (sizes,) = [metric for metric in receiver.metrics() if metric.name == "sizes"]
    assert sizes.exponential_histogram.data_points[0].count == 1


@pytest.mark.parametrize(("wanted", "kept"), [("ALWAYS_ON", 2), ("", 1), ("Always_Off", 0)])
def test_the_exemplar_filter_is_honoured_without_the_jobs_random(start, receiver, wanted, kept):
    process, before = start(OTEL_METRICS_EXEMPLAR_FILTER=wanted), random.getstate()
    traced = process.runtime.output.send(SpanRecord("work", 1.0, 2.0, {}))
    process.runtime.metrics.sampler(names.STEP_DURATION).add_traced([0.1], traced)
    process.export()
    assert (
        sum(len(p.exemplars) for n in (SIZES, names.STEP_DURATION) for p in receiver.points(n.name))
        == kept
    )
    assert random.getstate() == before


def test_the_shorter_time_out_holds(monkeypatch):
    monkeypatch.setenv(f"{OTLP}TIMEOUT", "20")
    monkeypatch.setenv("OTEL_BSP_EXPORT_TIMEOUT", "1500")
    monkeypatch.setenv("OTEL_METRIC_EXPORT_TIMEOUT", "30000")
    assert (settings.TRACES.timeout(), settings.METRICS.timeout()) == (1.5, 20)


@PROTOCOLS
def test_each_cause_is_said_once_and_what_it_lost_is_counted(
    start, receiver, caplog, tmp_path, protocol
):
    process = start(protocol, **{f"{OTLP}HEADERS": "SECRET,key=SECRET%0Aline,tenant=a"})
    for receiver.status, receiver.rejects in [(401, 0), (401, 0), (500, 0), (200, 1), (200, 0)]:
        process.export(spans=2)

    causes = ["HEADERS", "401", "500"] if protocol == HTTP else ["HEADERS", "UNAUTH", "INVALID_ARG"]
    for cause, message in zip([*causes, "too old"], caplog.messages, strict=True):
        assert cause in message
    assert "SECRET" not in caplog.text + str(receiver.headers)
    assert receiver.headers[0]["tenant"] == "a"
    assert jobs.stored_total(tmp_path, "stepscope.dropped", item="spans") == 3 * 2 + 1
    assert jobs.stored_total(tmp_path, "stepscope.dropped", item="metric points") > 3 * 2

    receiver.rejects = 1
    assert main(["export", "--to", "otlp"]) == 1


def test_a_file_that_holds_no_certificate_is_named(start, caplog):
    start(**{f"{OTLP}CERTIFICATE": os.__file__})
    assert [f"{OTLP}CERTIFICATE=" in message for message in caplog.messages] == [True]


def test_a_redirect_is_a_loss(start, receiver, caplog):
    receiver.status = 302
    process = start(OTEL_METRICS_EXPORTER="NONE")
    process.export(spans=3)
    assert process.dropped() == {"spans": 3}
    assert ["redirect" in message for message in caplog.messages] == [True]


def test_large_requests_are_split(start, receiver, caplog):
    process = start("grpc")
    for key in range(1399):
        process.sizes.get_cell(str(key)).add(1)
    process.export(spans=300, text="x" * 20_000)
    assert (caplog.messages, receiver.total("sizes"), len(receiver.spans())) == ([], 1400, 300)

    receiver.requests.clear()
    assert main(["export", "--to", "otlp"]) == 0
    assert (receiver.total("sizes"), len(receiver.spans())) == (1400, 300)


def test_a_killed_subprocess_is_replaced_and_links_pass_through_it(start, receiver, tmp_path):
    process = start("grpc")
    ours = [
        other
        for other in psutil.process_iter(["cwd", "cmdline"])
        if other.info["cwd"] == str(tmp_path) and other.pid != os.getpid()
    ]
    (subprocess,) = ours
    subprocess.kill()
    link = trace.Link(trace.SpanContext(7, 9, is_remote=True), {"why": "restart"})
    for tracer in process.runtime.output.tracers():
        process.runtime.output.sinks.spans.ids.choose()
        tracer.start_span("linked", links=[link]).end()
    process.export(spans=0)
    assert receiver.total("rows") == 1

    assert main(["export", "--to", "otlp"]) == 0
    links = [
        (k.trace_id[-1], k.span_id[-1], attributes(k)) for s in receiver.spans() for k in s.links
    ]
    assert links == [(7, 9, {"why": "restart"})] * 2


def test_an_exporter_that_cannot_be_made_costs_only_itself(start, receiver, caplog, tmp_path):
    variables = {"OTEL_METRICS_EXPORTER": "Prometheus,otlp", "OTEL_EXPORTER_PROMETHEUS_PORT": "x"}
    start(**variables).export()
    assert receiver.total("rows") == jobs.stored_total(tmp_path, "rows") == 1
    assert ["OTEL_EXPORTER_PROMETHEUS_PORT" in message for message in caplog.messages] == [True]


def test_export_follows_the_variables(start, receiver, monkeypatch, capsys):
    process = start(OTEL_TRACES_EXPORTER="NONE", OTEL_METRICS_EXPORTER="none")
    for _ in range(3):
        process.export()
    monkeypatch.delenv("OTEL_METRICS_EXPORTER")
    monkeypatch.setenv(f"{OTLP}METRICS_TEMPORALITY_PREFERENCE", "DELTA")
    assert main(["export", "--to", "otlp"]) == 0

    assert not receiver.spans()
    rows = [metric.sum for metric in receiver.metrics() if metric.name == "rows"]
    assert [(d.aggregation_temporality, d.data_points[0].as_int) for d in rows] == [(1, 1)] * 3
    assert rows[0].data_points[0].time_unix_nano == rows[1].data_points[0].start_time_unix_nano
    sizes = [m.histogram.data_points[0] for m in receiver.metrics() if m.name == "sizes"]
    assert [(point.count, sum(point.bucket_counts)) for point in sizes] == [(1, 1)] * 3

    receiver.requests.clear()
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    assert main(["export", "--to", "otlp"]) == 2
    assert "OTEL_SDK_DISABLED is true" in capsys.readouterr().err
    assert not receiver.requests


def test_variables_that_are_read_at_import_or_by_the_api_stop_nothing(tmp_path, receiver):
    job = """
        import os, stepscope
        before = dict(os.environ)
        stepscope.instrument()
        with stepscope.step():
            pass
        assert dict(os.environ) == before
    """
    bad = ["OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_PROPAGATORS", "OTEL_RESOURCE_ATTRIBUTES"]
    bad += ["OTEL_PYTHON_TRACER_PROVIDER", "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS"]
    variables = {**dict.fromkeys(bad, "abc"), "OTEL_SDK_DISABLED": "1", **receiver.variables()}
    command = [*jobs.PLAIN, jobs.write_script(tmp_path, job)]
    empty = {"OTEL_PYTHON_METER_PROVIDER": ""}
    said = jobs.run(command, tmp_path, STEPSCOPE_DIR=".stepscope", **variables, **empty).stderr

    assert [said.count(name) for name in [*bad, "OTEL_SDK_DISABLED"]] == [1] * 6
    assert len(said.splitlines()) == 6
    assert receiver.total("stepscope.steps") == jobs.stored_total(tmp_path, "stepscope.steps") == 1
    receiver.requests.clear()
    jobs.cli("export", "--to", "otlp", folder=tmp_path, **variables)
    assert receiver.total("stepscope.steps") == 1
