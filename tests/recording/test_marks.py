"""Hand-marked loops, and which of their steps are traced."""

import threading
import time

import pytest

import stepscope
from stepscope._recording.trace_policy import TracePolicy, shared_trace_id
from stepscope._runtime.identity import Identity


def test_a_marked_step_is_a_trace_with_its_phases_and_scopes(stepscope_capture):
    with stepscope.step(samples=4):
        with stepscope.phase("data"), stepscope.scope("decode"), stepscope.scope("resize"):
            time.sleep(0.01)
        with stepscope.phase("forward"):
            time.sleep(0.01)

    ((name, children),) = stepscope_capture.span_tree()
    assert name == "train step"
    assert [child for child in children if child[0] != "other"] == [
        ("data", [("decode", [("resize", [])])]),
        ("forward", []),
    ]
    attributes = stepscope_capture.spans("train step")[0].attributes
    assert (attributes["stepscope.step"], attributes["stepscope.slow"]) == (1, False)
    assert stepscope_capture.value("stepscope.samples") == 4
    assert stepscope_capture.value("stepscope.phase.time", phase="data") >= 0.01


def test_metrics_cover_every_step_and_spans_a_sample(stepscope_capture):
    for _ in range(500):
        with stepscope.step(), stepscope.scope("inner"):
            pass

    traced = [
        s for s in stepscope_capture.spans("train step") if not s.attributes["stepscope.slow"]
    ]
    assert {span.attributes["stepscope.step"] for span in traced} <= set(range(1, 21))
    assert len(stepscope_capture.spans("inner")) == len(stepscope_capture.spans("train step")) >= 20
    assert stepscope_capture.value("stepscope.steps") == 500
    assert stepscope_capture.value("stepscope.scope.calls", scope="inner") == 500
    assert stepscope_capture.histogram("stepscope.step.duration").count == 500


def test_pauses_count_in_the_phases_but_not_in_the_duration(stepscope_capture):
    with stepscope.step(), stepscope.phase("checkpoint"):
        time.sleep(0.02)

    paused = stepscope_capture.value("stepscope.phase.time", phase="checkpoint")
    duration = stepscope_capture.histogram("stepscope.step.duration").sum
    assert paused >= 0.02
    assert duration == pytest.approx(stepscope_capture.value("stepscope.phase.time") - paused)


def test_a_step_that_raises_or_is_nested_does_not_count(stepscope_capture):
    with stepscope.step(), stepscope.step():
        pass
    with pytest.raises(KeyError), stepscope.step():
        raise KeyError

    assert stepscope_capture.value("stepscope.steps") == 1


def test_a_loop_may_run_on_any_thread(stepscope_capture):
    def train():
        for _ in range(30):
            stepscope.step()(lambda: None)()

    thread = threading.Thread(target=train)
    thread.start()
    thread.join()
    assert stepscope_capture.value("stepscope.steps") == 30


def test_bad_arguments_are_refused_at_the_call():
    with pytest.raises(ValueError, match="not a phase"):
        stepscope.phase("loading")
    with pytest.raises(TypeError):
        stepscope.scope(3)
    with pytest.raises(ValueError, match="negative"):
        stepscope.step(samples=-1)


def traced(durations):
    policy, now, numbers = TracePolicy(Identity()), 0.0, []
    for number, seconds in enumerate(durations, 1):
        now += seconds
        if policy.judge(number, 1, seconds, now)[0]:
            numbers.append(number)
    return numbers


@pytest.mark.parametrize(("seconds", "stride"), [(0.1, 100), (0.01, 1000), (0.001, 10_000)])
def test_the_stride_widens_to_one_trace_in_five_seconds(seconds, stride):
    assert traced([seconds] * 20_000) == [*range(1, 21), *range(stride, 20_001, stride)]


def test_the_stride_can_be_fixed(monkeypatch):
    monkeypatch.setenv("STEPSCOPE_TRACE_EVERY", "1")
    assert traced([0.001] * 300) == list(range(1, 301))


def test_ten_slow_steps_a_minute_are_traced():
    durations = [0.5 if number % 10 == 5 else 0.05 for number in range(1, 1201)]
    slow = [number for number in traced(durations) if number > 20 and number % 100]
    assert slow[:8] == list(range(25, 96, 10))
    assert len(slow) == 20  # in under two minutes


def test_ranks_share_trace_ids_and_only_some_trace(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "64")
    ids, tracing = set(), []
    for rank in range(64):
        monkeypatch.setenv("RANK", str(rank))
        ids.add((shared_trace_id(Identity(), 1), shared_trace_id(Identity(), 2)))
        tracing += [rank] * bool(traced([0.1]))
    ((first, second),) = ids
    assert first != second
    assert tracing == list(range(0, 64, 4))


@pytest.mark.parametrize("argument", ["tracer_provider", "meter_provider"])
def test_instrument_refuses_what_is_no_provider(argument):
    with pytest.raises(TypeError, match="3 is not an OpenTelemetry provider"):
        stepscope.instrument(**{argument: 3})
