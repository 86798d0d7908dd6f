import gc
import time
import weakref

import pytest

import stepscope
from stepscope import _names as names
from stepscope import monitoring
from stepscope.pipeline import Pipeline, StatsAggregator
from stepscope.testing import capture
from support import jobs

BUCKETS = monitoring.ExplicitBuckets([1, 2])


def test_only_what_was_recorded_inside_counts():
    counter = monitoring.Counter("/capture/count", "", "kind")
    gauge = monitoring.IntGauge("/capture/level", "", "kind")
    sampler = monitoring.Sampler("/capture/size", BUCKETS, "").get_cell()

    def record(kind):
        for label in (kind, "always"):
            counter.get_cell(label).increase_by(2)
            gauge.get_cell(label).set(7)
        sampler.add(1.5)
        sampler.add(3)
        with stepscope.scope(kind):
            pass

    record("before")
    with capture() as captured:
        record("inside")
        assert captured.value("/capture/count") == 4
    record("after")

    assert captured.value("capture.count", kind="always") == 2
    assert captured.value("capture.count", kind="before") == 0
    assert sorted(p.labels["kind"] for p in captured.points("capture.level")) == [
        "always",
        "inside",
    ]
    assert captured.value("capture.level", kind="always") == 7
    assert captured.histogram("capture.size").bucket_counts == (0, 1, 1)
    assert captured.span_tree() == [("inside", [])]
    assert counter.get_cell("always").value() == 6


def test_each_capture_starts_at_the_first_step_with_a_full_budget():
    for _ in range(2):
        with capture() as captured:
            for _ in range(30):
                with stepscope.step(), stepscope.phase("data"), stepscope.scope("read"):
                    time.sleep(0.001)
            for _ in range(1500):
                with stepscope.scope("hot"):
                    pass
        assert captured.value("stepscope.steps") == 30
        assert captured.value("stepscope.phase.time", phase="data") >= 0.03
        assert captured.histogram("stepscope.step.duration").count == 30
        assert captured.spans("train step")[0].attributes["stepscope.step"] == 1
        name, phases = captured.span_tree()[0]
        assert name == "train step"
        assert ("data", [("read", [])]) in phases
        assert len(captured.spans("hot")) == 1500


def test_a_wrong_question_gets_an_error_and_not_a_zero(stepscope_capture):
    gauge = monitoring.IntGauge("capture/depth", "", "queue")
    monitoring.Counter("capture/unused", "")
    monitoring.Sampler("capture/wait", BUCKETS, "").get_cell().add(1)
    assert stepscope_capture.value("capture/unused") == 0
    with pytest.raises(LookupError, match="no metric named 'capture/unusde'"):
        stepscope_capture.value("capture/unusde")
    with pytest.raises(LookupError, match="nothing was recorded"):
        stepscope_capture.value("capture/depth")
    gauge.get_cell("a").set(1)
    gauge.get_cell("b").set(2)
    with pytest.raises(LookupError, match="2 such series"):
        stepscope_capture.value("capture/depth")
    with pytest.raises(TypeError, match="is a histogram"):
        stepscope_capture.value("capture/wait")
    with pytest.raises(TypeError, match="not a histogram"):
        stepscope_capture.histogram("capture/depth", queue="a")


def test_plain_otel_code_can_record_through_the_providers(stepscope_capture):
    stepscope_capture.meter_provider.get_meter("mine").create_counter("rows").add(3, {"a": "b"})
    tracer = stepscope_capture.tracer_provider.get_tracer("mine")
    with stepscope.scope("ours"), tracer.start_as_current_span("theirs"):
        pass
    assert stepscope_capture.value("rows", a="b") == 3
    assert stepscope_capture.span_tree() == [("ours", [("theirs", [])])]


def test_the_outer_capture_resumes_after_an_inner_one():
    with capture() as outer:
        with capture() as inner, stepscope.scope("inner"):
            pass
        with stepscope.scope("outer"):
            pass
    assert inner.span_tree() == [("inner", [])]
    assert outer.span_tree() == [("outer", [])]
    assert outer.value("stepscope.scope.calls", scope="outer") == 1


def test_metrics_survive_uninstrument(stepscope_capture):
    monitoring.Counter("capture/undone", "").get_cell().increase_by(1)
    stepscope.uninstrument()
    assert stepscope_capture.value("capture/undone") == 1


def test_finished_captures_are_freed():
    providers = []
    for _ in range(5):
        with capture() as captured, stepscope.scope("once"):
            providers += map(weakref.ref, [captured.meter_provider, captured.tracer_provider])
    del captured
    gc.collect()
    assert [provider() for provider in providers] == [None] * 10


def test_it_needs_no_pytest_and_leaves_no_trace(tmp_path):
    script = """
        import signal, sys, threading
        sys.modules["pytest"] = None
        from opentelemetry import metrics, trace
        import stepscope
        from stepscope.testing import *

        def state():
            providers = trace.get_tracer_provider(), metrics.get_meter_provider()
            return providers, signal.getsignal(signal.SIGTERM), threading.enumerate()

        before = state()
        with capture() as captured:
            stepscope.instrument()
            with stepscope.step():
                pass
        assert captured.value("stepscope.steps") == 1
        assert state() == before, (state(), before)
    """
    jobs.run([*jobs.PLAIN, jobs.write_script(tmp_path, script)], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["job.py"]


def test_earlier_captures_do_not_use_up_the_limit_on_stages():
    limit = names.STAGE_ELEMENTS.limit
    for turn in range(2):
        with capture() as captured:
            for number in range(limit + 5):
                list(Pipeline([0]).with_stats(StatsAggregator(), f"{turn}-{number}"))
        assert len(captured.points("stepscope.stage.elements")) == limit + 1
        assert captured.value("stepscope.stage.elements", **{names.OVERFLOW: True}) == 5
