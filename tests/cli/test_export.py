"""`stepscope export`, by what arrives in a collector, a trace file and TensorBoard."""

import contextlib
import json
import math
import socket
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation, View
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stepscope._cli import main
from stepscope._export.batches import count_items
from stepscope._readers.replay import Replay
from stepscope_exporters import store
from support import jobs
from support.receiver import attributes

JOB = """
    import time
    from pathlib import Path
    import stepscope
    from stepscope import monitoring

    monitoring.Counter("setup", "Written once").get_cell().increase_by(7)
    sizes = monitoring.Sampler("sizes", monitoring.ExplicitBuckets([10]), "Sizes").get_cell()
    sizes.add(1)
    sizes.add(99)
    while not any('"setup"' in file.read_text() for file in Path().glob(".stepscope/*/metrics-*")):
        time.sleep(0.05)
    for _ in range(30):
        with stepscope.step(), stepscope.phase("forward"):
            sizes.add(5)
            time.sleep(0.03)
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    jobs.run([*jobs.STEPSCOPE_RUN, jobs.write_script(folder, JOB)], folder, STEPSCOPE_RUN="job")
    return folder


@pytest.fixture
def export(recorded, monkeypatch, capsys):
    monkeypatch.chdir(recorded)

    def run(*arguments, status=0, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        exit_status = main(["export", *map(str, arguments)])
        said = capsys.readouterr().err
        assert exit_status == status, said
        return said

    return run


def write_process(folder, name, rank, *lines):
    """Each line is a time in seconds, and the increments of counters by name and label."""
    folder.mkdir(exist_ok=True)
    (folder / "run.json").write_text('{"format": 1, "run": "made"}')
    ranked = {"key": "stepscope.rank", "value": {"intValue": rank}}
    resource = {"attributes": [ranked, {"key": "process", "value": {"stringValue": name}}]}

    def metric(name, time, amounts):
        points = [
            {
                "attributes": [ranked, *[{"key": "k", "value": {"intValue": label}}] * bool(label)],
                "startTimeUnixNano": (time - 1) * 10**9,
                "timeUnixNano": time * 10**9,
                "asInt": amount,
            }
            for label, amount in enumerate(amounts if isinstance(amounts, list) else [amounts])
        ]
        return {"name": name, "sum": {"dataPoints": points, "aggregationTemporality": 1}}

    with (folder / f"metrics-{name}.jsonl").open("a") as file:
        for time, added in lines:
            scoped = {"metrics": [metric(key, time, amounts) for key, amounts in added.items()]}
            group = {"resource": resource, "scopeMetrics": [scoped]}
            print(json.dumps({"resourceMetrics": [group]}), file=file)


def metrics_in(request):
    return {m.name: m for r in request.resource_metrics for s in r.scope_metrics for m in s.metrics}


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_collector_gets_the_run_as_if_it_had_been_live(export, recorded, receiver, protocol):
    said = export("--to", "otlp", **receiver.variables(protocol))

    stored = jobs.stored_spans(recorded)
    assert f"sent {len(stored)} spans" in said
    assert [
        (s.trace_id.hex(), s.span_id.hex(), s.parent_span_id.hex(), str(s.end_time_unix_nano))
        for s in receiver.spans()
    ] == [
        (s["traceId"], s["spanId"], s.get("parentSpanId", ""), s["endTimeUnixNano"]) for s in stored
    ]
    sent = [request for request in receiver.requests if hasattr(request, "resource_metrics")]
    assert attributes(sent[0].resource_metrics[0].resource)["stepscope.run"] == "job"
    last = metrics_in(sent[-1])
    (steps,), (setup,) = (last[name].sum.data_points for name in ("stepscope.steps", "setup"))
    assert (steps.as_int, setup.as_int, last["setup"].description) == (30, 7, "Written once")
    assert last["setup"].sum.aggregation_temporality == 2
    first = next(metrics_in(r)["setup"] for r in sent if "setup" in metrics_in(r)).sum.data_points[
        0
    ]
    assert setup.start_time_unix_nano == first.start_time_unix_nano
    assert first.time_unix_nano < setup.time_unix_nano == steps.time_unix_nano
    (sizes,) = last["sizes"].histogram.data_points
    assert (sizes.min, sizes.max, sizes.sum, list(sizes.bucket_counts)) == (1, 99, 250, [31, 1])
    states = [attributes(point)["value"] for point in last["stepscope.state"].gauge.data_points]
    assert states == ["finished"]


def test_the_options_override_the_variables(export, receiver):
    url = receiver.variables("http/protobuf")["OTEL_EXPORTER_OTLP_ENDPOINT"]
    options = ("--endpoint", f"{url}/", "--protocol", "http/protobuf")
    export("job", "--to", "otlp", *options, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="not a URL")
    assert receiver.spans()
    assert receiver.total("stepscope.steps") == 30


@pytest.mark.parametrize("way", ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_METRICS_EXPORTER"])
def test_traces_can_be_sent_alone(export, receiver, way):
    variables = {**receiver.variables(), way: "none"}
    if way.endswith("ENDPOINT"):
        variables[way] = variables.pop("OTEL_EXPORTER_OTLP_ENDPOINT")
    assert "the metrics are left out" in export("--to", "otlp", **variables)
    assert receiver.spans()
    assert not receiver.points("stepscope.steps")


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_busy_collector_is_tried_again(export, receiver, protocol):
    take = receiver.take
    receiver.status = 503

    def refuse_once(request):
        status, receiver.status = take(request), 200
        return status

    receiver.take = refuse_once
    export("--to", "otlp", **receiver.variables(protocol), OTEL_EXPORTER_OTLP_TIMEOUT="60")
    assert receiver.refused == 1
    assert receiver.spans()


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_it_gives_up_and_counts_what_was_not_accepted(export, receiver, tmp_path, protocol):
    write_process(tmp_path, "a", 0, *((time, {"rows": 1}) for time in range(1, 51)))
    receiver.status = 400
    said = export(tmp_path, "--to", "otlp", status=1, **receiver.variables(protocol))
    assert "not accepted: 50 of 50 metric points" in said
    assert receiver.refused == 3

    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        options = ("--to", "otlp", "--endpoint", f"http://127.0.0.1:{dead.getsockname()[1]}")
        said = export(tmp_path, *options, status=1, OTEL_EXPORTER_OTLP_TIMEOUT="0.5")
    assert "not accepted: 50 of 50 metric points" in said
    assert len(said.splitlines()) <= 5


@contextlib.contextmanager
def replying(status, body):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_partial_success_and_a_redirect_are_not_success(export, recorded):
    spans = len(jobs.stored_spans(recorded))
    partial = ExportTraceServiceResponse(
        partial_success={"rejected_spans": 4, "error_message": "too old"}
    ).SerializeToString()
    for reply, lost, cause in (((200, partial), 4, "too old"), ((302, b""), spans, "redirect")):
        with replying(*reply) as url:
            options = ("--to", "otlp", "--endpoint", url, "--protocol", "http/protobuf")
            said = export(*options, status=1, OTEL_METRICS_EXPORTER="none")
        assert f"not accepted: {lost} of {spans} spans" in said
        assert cause in said


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--to", "otlp"], "no endpoint is set"),
        (["--to", "otlp", "--endpoint", ""], "no endpoint is set"),
        (["--to", "otlp", "--endpoint", "http://"], "not a URL"),
        (["--to", "otlp", "-o", "file"], "-o goes with"),
        (["--to", "chrome", "--protocol", "grpc"], "go with --to otlp"),
        (["--to", "chrome", "-o", "."], "directory"),
        (["absent", "--to", "chrome"], "no run named"),
    ],
)
def test_an_input_error_is_one_line(export, arguments, cause):
    (line,) = export(*arguments, status=2).splitlines()
    assert cause in line


def test_a_chrome_trace_has_every_span(export, recorded):
    export("--to", "chrome")
    events = json.loads((recorded / "job.trace.json").read_text())["traceEvents"]
    assert sorted(event["name"] for event in events if event["ph"] == "X") == sorted(
        span["name"] for span in jobs.stored_spans(recorded)
    )


def test_tensorboard_gets_each_rank_summed_over_its_processes(export, tmp_path):
    run, steps = tmp_path / "run", "stepscope.steps"
    write_process(run, "trainer", 0, (1, {"rows": 1}), (2, {steps: 10}), (5, {steps: 10}))
    write_process(run, "loader", 0, (3, {"rows": 2}), (6, {"rows": 4}))
    write_process(run, "restarted", 0, (9, {steps: 5}))
    write_process(run, "other", 1, (4, {steps: 3, "rows": 100}))
    export(run, "--to", "tensorboard", "-o", tmp_path / "logs")

    def rows(rank):
        events = EventAccumulator(str(tmp_path / "logs" / f"rank_{rank}")).Reload().Scalars("rows")
        return [(event.wall_time, event.step, event.value) for event in events]

    assert rows(0) == [(1, 0, 1), (2, 10, 1), (3, 10, 3), (5, 20, 3), (6, 20, 7), (9, 25, 7)]
    assert rows(1) == [(4, 3, 100)]


def test_another_librarys_spans_and_metrics_come_back_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_named", None)
    where, original = {"root": tmp_path, "run": "run"}, InMemorySpanExporter()
    tracers = TracerProvider(shutdown_on_exit=False)
    for exporter in (original, store.StoreSpanExporter(**where)):
        tracers.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = tracers.get_tracer("library", "1.2", "https://schema", {"part": "core"})
    labels = {"no": False, "zero": 0, "empty": "", "ratio": 0.5, "list": [1, 2]}
    with tracer.start_as_current_span("outer", kind=trace.SpanKind.CLIENT) as outer:
        link = trace.Link(outer.get_span_context(), {"why": "test"})
        with pytest.raises(KeyError), tracer.start_as_current_span("inner", links=[link]) as inner:  # noqa: PT012
            inner.set_attributes(labels)
            raise KeyError("missing")
    reader = PeriodicExportingMetricReader(store.StoreMetricExporter(**where), math.inf)
    view = View(instrument_name="wide", aggregation=ExponentialBucketHistogramAggregation())
    meter = MeterProvider([reader], views=[view], shutdown_on_exit=False).get_meter("library")
    level, wide = meter.create_up_down_counter("level"), meter.create_histogram("wide")
    for amount in (5, -2):
        level.add(amount)
        wide.record(3)
        reader.collect()

    replay = Replay(tmp_path / "run", pytest.fail)
    assert encode_spans(*replay.spans()) == encode_spans(original.get_finished_spans())
    readings = [metrics_in(encode_metrics(data)) for data in replay.metrics()]
    assert [metrics["level"].sum.data_points[0].as_int for metrics in readings] == [5, 3]
    assert [m["wide"].exponential_histogram.data_points[0].count for m in readings] == [1, 1]


def test_a_damaged_line_costs_only_itself(export, receiver, tmp_path):
    write_process(
        tmp_path, "a", 0, (1, {"rows": 1}), (-5, {"rows": 10}), (3, {"rows\ud800": 2**70})
    )
    with (tmp_path / "metrics-a.jsonl").open("a") as file:
        file.write('[]\n{"resourceMetrics": 3}\n')
    write_process(tmp_path, "a", 0, (4, {"rows": 2}))
    assert "line 2 is damaged" in export(tmp_path, "--to", "otlp", **receiver.variables())
    assert (receiver.total("rows"), receiver.total("rows\\ud800")) == (3, 2**70)


def test_many_series_are_sent_in_parts(tmp_path):
    write_process(tmp_path, "a", 0, (1, {"few": [1] * 10, "many": [1] * 2490}))
    assert [*map(count_items, Replay(tmp_path, pytest.fail).metrics())] == [1000, 1000, 500]


def test_memory_does_not_grow_with_the_length_of_the_run(tmp_path):
    peaks = []
    for length in (100, 1000):
        write_process(tmp_path / str(length), "a", 0, *((n + 1, {"n": 1}) for n in range(length)))
        tracemalloc.start()
        assert sum(1 for _ in Replay(tmp_path / str(length), pytest.fail).metrics()) == length
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 300_000
