"""The job's own spans and logs, and those of other instrumentations, under a traced step."""

import json
import sys
from pathlib import Path

import pytest
from opentelemetry import context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased

from support import jobs
from support.events import events, play
from support.recording import Recording

PLANNED = {*range(1, 21), 30, 60}


class Result:
    def __init__(self, spans, logged, draw):
        self.spans, self.logged, self.draw = spans, dict(logged), draw
        self._by_id = {span["context"]["span_id"]: span for span in spans}

    def named(self, name):
        return [span for span in self.spans if span["name"] == name]

    def parent(self, span):
        """Its name, and a step's number."""
        if not span["parent_id"]:
            return None
        parent = self._by_id[span["parent_id"]]
        assert parent["context"]["trace_id"] == span["context"]["trace_id"]
        return parent["attributes"].get("stepscope.step", parent["name"])

    def parents(self, name):
        return [self.parent(span) for span in self.named(name)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    command = [*jobs.PLAIN, Path(__file__).with_name("jobs") / "own_spans.py"]
    variables = {"PYTHONPATH": f"{sys.prefix}/others", "STEPSCOPE_TRACE_EVERY": "30"}
    printed = jobs.run(command, tmp_path_factory.mktemp("job"), **variables).stdout
    return {name: [Result(**r) for r in pair] for name, pair in json.loads(printed).items()}


def expected(steps, otherwise=None):
    return [step if step in PLANNED else otherwise for step in steps]


def test_the_jobs_spans_logs_and_random_stream(results):
    """One test, so that the job runs once."""
    steps = range(1, 63)
    for name, outer in (("plain", None), ("in_a_span", "job"), ("two_optimizers", None)):
        _, found = results[name]
        assert found.parents("read") == expected(steps, outer), name
        assert found.parents("SELECT") == expected(steps, outer), name
        assert found.parents("upload") == [*expected(steps, outer), None], name
        assert set(found.parents("GET")) == {"read"}, name
        traces = {
            span["attributes"]["stepscope.step"]: span["context"]["trace_id"][2:]
            for span in found.named("train step")
        }
        assert all(found.logged[step] == traces[step] for step in PLANNED), name
        assert outer or {found.logged[step] for step in {*steps} - PLANNED} == {"0"}, name

    assert results["plain"][1].parents("after update") == expected(range(2, 64))
    assert len(results["in_a_span"][1].named("job")[0]["events"]) == 62

    _, found = results["a_span_for_each_step"]
    assert found.parents("iteration") == [None, *expected(steps[1:])]
    assert {*found.parents("SELECT"), *found.parents("after update")} == {"iteration"}

    _, found = results["stopping_early"]
    assert found.parents("stop early") == ["between steps"]
    assert found.parents("upload") == [1, 2, 3, 4, 5, None]

    for name, (without, found) in results.items():
        assert found.draw == without.draw, name
        for span in found.spans:
            found.parent(span)  # which was exported


def nested(recording, provider, text, steps):
    """A span of the job's begins each step. Returns the numbers of those that adopted theirs."""
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    recording.runtime.use_providers(provider, None)
    before = context.get_current()
    recording.loop.start()
    for _ in range(steps):
        provider.get_tracer("job").start_span("own").end()
        play(recording.loop, recording.clock, events(text, iter(lambda: 0.01, None)))
    recording.loop.end()
    assert context.get_current() == before
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    own = [span for span in spans.values() if span.name == "own"]
    adopting = [spans[span.parent.span_id] for span in own if span.parent]
    traced = [span for span in spans.values() if span.name == "train step"]
    assert adopting == traced
    return [span.attributes["stepscope.step"] for span in adopting]


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("DFBU", [*range(1, 21), 1000]),
        ("DFBDFBDFBU", [*range(1, 21), *range(100, 1001, 100)]),
        ("<FB1>", [*range(1, 21), 1000]),
        ("D{FB1}", [*range(2, 41, 2), 1000, 2000]),
    ],
)
def test_each_step_of_the_adaptive_sample_is_known_ahead(text, numbers):
    provider = TracerProvider(shutdown_on_exit=False)
    assert nested(Recording(), provider, text, 1010) == numbers


def test_a_step_that_the_sampler_drops_is_no_parent(monkeypatch):
    monkeypatch.setenv("STEPSCOPE_TRACE_EVERY", "1")
    provider = TracerProvider(ParentBased(TraceIdRatioBased(0.5)), shutdown_on_exit=False)
    assert 0 < len(nested(Recording(), provider, "DFBU", 100)) < 100


def test_a_job_that_restores_its_context_copies_a_span_and_shuts_its_provider_down(tmp_path):
    source = """
        import copy, json, stepscope
        from opentelemetry import baggage, context, trace
        from opentelemetry.sdk.trace import TracerProvider, export

        provider = TracerProvider()
        exporter = export.ConsoleSpanExporter(formatter=lambda span: span.to_json(None) + "\\n")
        provider.add_span_processor(export.BatchSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        for step in range(5):
            token = context.attach(baggage.set_baggage("step", step))
            with stepscope.step():
                copy.deepcopy(trace.get_current_span())
                trace.get_tracer("job").start_span("own").end()
            context.detach(token)
        provider.shutdown()
    """
    script = jobs.write_script(tmp_path, source)
    printed = jobs.run([*jobs.PLAIN, script], tmp_path, STEPSCOPE_DIR=".stepscope").stdout
    found = Result([json.loads(line) for line in printed.splitlines()], [], None)
    assert found.parents("own") == [1, 2, 3, 4, 5]
    assert found.parents("startup") == found.parents("ending") == ["training run"]
    assert sum(span["name"] == "training run" for span in jobs.stored_spans(tmp_path)) == 1


def test_a_step_that_only_the_run_store_gets_is_no_parent(tmp_path):
    source = """
        import stepscope
        from opentelemetry import trace

        for _ in range(3):
            with stepscope.step():
                assert trace.get_current_span() is trace.INVALID_SPAN
    """
    jobs.run([*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, source)], tmp_path)
    assert sum(span["name"] == "train step" for span in jobs.stored_spans(tmp_path)) == 3
