"""Where the data of a real process goes."""

import json
import sys
from pathlib import Path

import pytest

from support import jobs, versions
from support.receiver import attributes

DISTRO = {"PYTHONPATH": str(Path(sys.prefix) / "distro")}

MARKED = """
    import stepscope
    from stepscope import monitoring

    lines = monitoring.Counter("/job/lines", "Lines").get_cell()
    sizes = monitoring.Sampler("sizes", monitoring.ExplicitBuckets([1, 2]), "Sizes").get_cell()

    def train():
        for _ in range(5):
            with stepscope.step(), stepscope.phase("forward"):
                lines.increase_by(2)
                sizes.add(1.5)
"""
SEEDED = """
    import hashlib, pickle, random, time
    import numpy, torch

    random.seed(0), numpy.random.seed(0), torch.manual_seed(0)

    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 40
        def __getitem__(self, index):
            return torch.randn(3) + random.random() + numpy.random.rand()

    model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for workers in (0, 2, 0):
        for inputs in torch.utils.data.DataLoader(Noisy(), 4, True, num_workers=workers):
            optimizer.zero_grad()
            loss = model(inputs * random.random()).square().mean()
            loss.backward()
            optimizer.step()
            print(loss.item())
            time.sleep(0.02)  # so that exports and stack samples fall among the steps
    states = random.getstate(), numpy.random.get_state(), torch.get_rng_state().tolist()
    print(hashlib.md5(pickle.dumps(states)).hexdigest())
"""
OFTEN = {"OTEL_METRIC_EXPORT_INTERVAL": "50", "OTEL_BSP_SCHEDULE_DELAY": "50"}


def run_marked(folder, ending="train()", **variables):
    script = jobs.write_script(folder, f"{MARKED}\n    {ending.strip()}")
    return jobs.run([*jobs.PLAIN, script], folder, **variables)


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeded")
    script = jobs.write_script(folder, SEEDED)
    return script, jobs.run([*jobs.PLAIN, script], folder)


@pytest.mark.parametrize(
    ("protocol", "distro"),
    [
        ("grpc", {}),
        ("http/protobuf", {}),
        ("grpc", DISTRO),
        pytest.param("http/protobuf", DISTRO, marks=pytest.mark.long),
    ],
    ids=["grpc", "http", "grpc-distro", "http-distro"],
)
def test_an_unchanged_job_is_exported_and_computes_the_same(
    seeded, receiver, tmp_path, protocol, distro
):
    script, plain = seeded
    variables = {**receiver.variables(protocol), **OFTEN, **distro}
    measured = jobs.run([*jobs.OTEL_INSTRUMENT, script], tmp_path, **variables)

    assert measured.stdout == plain.stdout
    assert distro or measured.stderr == plain.stderr
    assert not list(tmp_path.iterdir())
    resource = attributes(
        next(r for r in receiver.requests if hasattr(r, "resource_spans"))
        .resource_spans[0]
        .resource
    )
    assert ("telemetry.auto.version" in resource) == bool(distro)

    assert receiver.total("stepscope.steps") == 30
    assert receiver.total("stepscope.samples") == 120
    assert receiver.total("process.cpu.time") > 0
    assert receiver.total("process.memory.usage") > 1 << 20
    for point in receiver.points("stepscope.phase.time"):
        assert {"stepscope.run", "stepscope.rank", "stepscope.phase"} == set(attributes(point))
    steps = {s.span_id: s for s in receiver.spans() if s.name == "train step"}
    assert {attributes(step)["stepscope.step"] for step in steps.values()} >= set(range(1, 21))
    children = {s.name for s in receiver.spans() if s.parent_span_id in steps}
    assert children >= {"data", "forward", "backward", "optimizer"}


def test_an_unchanged_job_is_stored_and_computes_the_same(seeded, tmp_path):
    script, plain = seeded
    measured = jobs.run([*jobs.OTEL_INSTRUMENT, script], tmp_path)

    assert (measured.stdout, measured.stderr) == (plain.stdout, plain.stderr)
    assert jobs.report(tmp_path)["steps"] == 30
    assert (tmp_path / ".stepscope" / ".gitignore").read_text() == "*\n"


def test_the_library_alone_writes_no_file(tmp_path):
    run_marked(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["job.py"]


@versions.since("psutil", "6")  # for `net_connections`
def test_a_process_is_dormant_until_it_records(tmp_path, receiver):
    check = """
    import psutil, signal, sys, threading
    stepscope.instrument()
    assert threading.active_count() == 1 and not psutil.Process().net_connections("all")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert not {"torch", "tensorflow", "jax", "grpc", "opentelemetry.sdk"} & set(sys.modules)
    """
    run_marked(tmp_path, check, STEPSCOPE_DIR="runs", **receiver.variables())
    assert not receiver.requests
    assert not (tmp_path / "runs").exists()


def test_recording_imports_none_of_the_reporting_libraries(tmp_path):
    check = """
    import sys
    train()
    assert not {"rich", "click", "jinja2"} & set(sys.modules)
    """
    run_marked(tmp_path, check, STEPSCOPE_DIR=".stepscope")
    assert jobs.stored_total(tmp_path, "job.lines") == 10


def test_the_store_and_the_collector_get_the_same_spans(tmp_path, receiver):
    run_marked(tmp_path, STEPSCOPE_DIR=".stepscope", **receiver.variables())

    stored = {(span["traceId"], span["spanId"]) for span in jobs.stored_spans(tmp_path)}
    assert stored == {(span.trace_id.hex(), span.span_id.hex()) for span in receiver.spans()}
    assert receiver.total("job.lines") == jobs.stored_total(tmp_path, "job.lines") == 10
    assert receiver.total("sizes") == jobs.stored_total(tmp_path, "sizes") == 5
    (durations,) = receiver.points("stepscope.step.duration")
    assert {(e.trace_id.hex(), e.span_id.hex()) for e in durations.exemplars} <= stored
    assert durations.exemplars


def test_a_global_provider_set_after_the_first_record_receives_everything(tmp_path):
    late = """
    import json, random
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider, export
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    train()
    reader, spans, tracing = InMemoryMetricReader(), InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(export.SimpleSpanProcessor(spans))
    metrics.set_meter_provider(MeterProvider([reader]))
    trace.set_tracer_provider(tracing)
    before = random.getstate()
    train()
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    first = {metric.name: metric.data.data_points[0] for metric in scope.metrics}
    steps = [span for span in spans.get_finished_spans() if span.name == "train step"]
    print(json.dumps([first["job.lines"].value, first["sizes"].count, len(steps)]))
    assert random.getstate() == before
    """
    result = run_marked(tmp_path, late)
    assert (json.loads(result.stdout), result.stderr) == ([20, 10, 5], "")


def test_private_providers_leave_the_globals_alone(tmp_path, receiver):
    check = """
    from opentelemetry import metrics, trace
    train()
    assert not hasattr(trace.get_tracer_provider(), "shutdown")
    assert not hasattr(metrics.get_meter_provider(), "shutdown")
    """
    run_marked(tmp_path, check, OTEL_TRACES_EXPORTER="none", **receiver.variables())
    assert receiver.total("stepscope.steps") == 5
    assert not receiver.spans()


def test_a_disabled_sdk_sends_and_stores_nothing(tmp_path, receiver):
    ending = "stepscope.instrument(); train(); print(lines.value())"
    variables = {"OTEL_SDK_DISABLED": "true", "STEPSCOPE_DIR": "runs", **receiver.variables()}
    assert run_marked(tmp_path, ending, **variables).stdout == "10\n"
    assert not receiver.requests
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("distro", [{}, DISTRO], ids=["private", "distro"])
def test_the_store_is_an_exporter_by_name_and_counts_once(tmp_path, distro):
    script = jobs.write_script(tmp_path, f"{MARKED}\n    train()")
    names = dict.fromkeys(["OTEL_TRACES_EXPORTER", "OTEL_METRICS_EXPORTER"], "stepscope")
    jobs.run(
        [*jobs.OTEL_INSTRUMENT, script], tmp_path, OTEL_LOGS_EXPORTER="none", **names, **distro
    )

    assert jobs.report(tmp_path)["steps"] == 5
    assert sum(span["name"] == "train step" for span in jobs.stored_spans(tmp_path)) == 5


def test_nothing_private_leaves_the_process(tmp_path, receiver):
    script = jobs.write_script(
        tmp_path,
        """
        import time, stepscope

        def slow(password="SECRET-variable"):
            time.sleep(0.8)

        for _ in range(2):
            try:
                with stepscope.step():
                    slow()
                with stepscope.scope("load"):
                    raise ValueError("SECRET-sample")
            except ValueError:
                pass
        """,
    )
    secrets = {"API_KEY": "SECRET-key", "OTEL_EXPORTER_OTLP_HEADERS": "authorization=SECRET-header"}
    command = [*jobs.STEPSCOPE_RUN, script, "--token", "SECRET-argument"]
    jobs.run(command, tmp_path, STEPSCOPE_STALL_SECONDS="0.2", **secrets, **receiver.variables())

    stored = b"".join(path.read_bytes() for path in tmp_path.glob(".stepscope/*/*"))
    sent = b"".join(request.SerializeToString() for request in receiver.requests)
    for data in (stored, sent):
        assert b"slow (job.py" in data
        assert b"ValueError" in data
        assert b"SECRET" not in data
        assert str(tmp_path).encode() not in data


def test_the_first_step_is_traced_however_long_the_destinations_take_to_open(tmp_path):
    source = """
        import time, torch
        from stepscope._runtime import settings

        # Meanwhile the monitor finds the step, and then a thread that seems idle.
        settings.check = lambda: time.sleep(3)
        model = torch.nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters())
        model(torch.ones(3)).backward()
        optimizer.step()
    """
    jobs.cli("run", jobs.write_script(tmp_path, source), folder=tmp_path)
    assert "train step" in [span["name"] for span in jobs.stored_spans(tmp_path)]


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
@pytest.mark.parametrize(
    ("preference", "deltas"),
    [("", []), ("delta", ["job.lines", "sizes"]), ("LowMemory", ["sizes"])],
)
def test_otlp_has_the_preferred_temporality(tmp_path, receiver, protocol, preference, deltas):
    ending = "train(); stepscope._runtime.current.runtime().output.sinks.flush(False); train()"
    variables = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": preference}
    run_marked(tmp_path, ending, **variables, **receiver.variables(protocol))

    for name, total in (("job.lines", 20), ("sizes", 10)):
        sent = [
            getattr(metric, metric.WhichOneof("data"))
            for request in receiver.requests
            for resource in getattr(request, "resource_metrics", ())
            for metric in resource.scope_metrics[0].metrics
            if metric.name == name
        ]
        points = [data.data_points[0] for data in sent]
        values = [point.count if name == "sizes" else point.as_int for point in points]
        starts = {point.start_time_unix_nano for point in points}
        assert {data.aggregation_temporality for data in sent} == {1 if name in deltas else 2}
        assert len(points) >= 2
        assert (sum(values) if name in deltas else values[-1]) == total
        assert len(starts) == (len(points) if name in deltas else 1)
