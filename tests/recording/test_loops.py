"""Several loops in one process, on a fake clock."""

import logging
import time
import weakref
from unittest import mock

import pytest

from stepscope import _names as names
from stepscope._diagnostics import monitor
from stepscope._recording.events import FORWARD, Authority
from stepscope._recording.overlap import Coverage
from support.events import events, play
from support.recording import Recording


class Optimizer:
    pass


@pytest.fixture
def recording():
    return Recording()


def train(recording, steps, loop=None, optimizer=None):
    """Each step takes four seconds."""
    loop = loop or recording.loop
    for _ in range(steps):
        play(loop, recording.clock, events("DFB"))
        if optimizer and id(optimizer) not in loop.trials.optimizers:
            loop.trials.note_update(optimizer)
        play(loop, recording.clock, events("U"))


def loops(recording):
    recording.runtime.catch_up()
    run = recording.runtime.live.current()
    return {loop.loop: (loop.typical.steps, loop.typical.seconds) for loop in run.loops}


def test_each_trial_has_its_own_steps_warm_up_and_traces(recording):
    for steps in (30, 5):
        recording.clock.now += 100  # its set-up
        recording.loop.start_anew()
        train(recording, steps)

    assert loops(recording) == {1: (30, 120), 2: (5, 20)}
    metrics = recording.metrics()
    assert metrics["stepscope.warmup.steps"] == metrics["stepscope.warmup.steps 2"] == 3
    assert "stepscope.overlap.time" not in metrics
    later = [span.attributes for span in recording.spans() if names.LOOP in span.attributes]
    assert [(a[names.LOOP], a[names.STEP]) for a in later] == [("2", n) for n in range(1, 6)]


def test_loops_past_the_limit_share_a_label_and_lose_no_step(recording):
    for _ in range(names.MAX_LOOPS + 10):
        recording.loop.start_anew()
        train(recording, 2)

    found = loops(recording)
    assert (len(found), found["later"]) == (names.MAX_LOOPS + 1, (20, 80))


def test_going_back_to_an_optimizer_resumes_its_loop(recording):
    main = Optimizer()
    for _ in range(2):
        train(recording, 10, optimizer=main)
        recording.loop.start_anew()
        train(recording, 3, optimizer=Optimizer())

    assert loops(recording) == {1: (20, 80), 2: (3, 12), 3: (3, 12)}


@pytest.mark.parametrize("alone", [0, 5])
def test_an_optimizer_that_joins_late_and_takes_turns_shares_a_loop(recording, alone):
    generator, discriminator = Optimizer(), Optimizer()
    train(recording, 10, optimizer=generator)
    recording.loop.start_anew()
    for optimizer in [discriminator] * alone + [discriminator, generator] * 10:
        train(recording, 1, optimizer=optimizer)

    assert loops(recording) == ({1: (11, 44), 2: (24, 96)} if alone else {1: (29, 116), 2: (1, 4)})


@pytest.mark.parametrize("inside", ["a trainer's loop", "a forward pass"])
def test_what_trains_inside_a_step_starts_no_loop(recording, inside):
    train(recording, 3)
    loop = recording.loop
    loop.enter(FORWARD) if inside == "a forward pass" else loop.begin_step(Authority.FRAMEWORK)
    loop.start_anew()
    assert loop.is_running
    assert loop.metrics.labels == ()


def test_loops_side_by_side_do_not_outlast_the_job(recording):
    start, other = recording.clock.now, recording.runtime.loops.create()
    train(recording, 50)
    recording.clock.now = start + 40
    train(recording, 50, other)

    assert loops(recording) == {1: (50, 200), 2: (50, 200)}
    whole = recording.runtime.live.current().typical
    assert (whole.steps, whole.seconds) == (100, 240)


def test_a_hang_in_one_loop_is_found_while_another_goes_on(recording, caplog):
    hung = recording.runtime.loops.create()
    train(recording, 1)
    train(recording, 10, hung)
    hung.enter(FORWARD)
    with caplog.at_level(logging.WARNING):
        for _ in range(30):
            train(recording, 1)
            recording.runtime.monitor.tick()

    (warning,) = caplog.messages
    assert "step 11 of loop 2 has made no progress" in warning
    stalled = {k: v for k, v in recording.metrics().items() if k.startswith("stepscope.stall.age")}
    assert stalled == {"stepscope.stall.age 2": 120}


def test_a_thread_that_only_looks_after_the_trainer_does_not_hang(recording, caplog):
    supervisor = recording.runtime.loops.create()
    supervisor.start()
    with (
        caplog.at_level(logging.WARNING),
        mock.patch.object(monitor, "_has_left", return_value=False),
    ):
        for _ in range(30):
            train(recording, 1)
            recording.runtime.monitor.tick()

    assert caplog.messages == []
    assert "process.cpu.time" not in recording.metrics()


def test_a_trial_has_the_cpu_time_of_its_own_steps(recording, monkeypatch):
    used = [0.0]
    monkeypatch.setattr(time, "process_time", lambda: used[0])
    for cpu in (30, 2):
        recording.loop.start_anew()
        recording.loop.start()
        train(recording, 10)
        used[0] += cpu
    recording.runtime.catch_up()

    metrics = recording.metrics()
    assert (metrics["process.cpu.time"], metrics["process.cpu.time 2"]) == (30, 2)


def test_a_threads_loop_goes_with_it_and_needs_no_collector(recording):
    loop = recording.runtime.loops.create()
    play(loop, recording.clock, events("DD"))
    reference = weakref.ref(loop)
    del loop
    assert reference() is None


def test_the_findings_gauge_forgets_a_loop_that_has_been_put_right(recording):
    severities = []
    for step in ("DDDDFBU", "FBU"):
        recording.loop.start_anew()
        play(recording.loop, recording.clock, events(step * 50))
        recording.runtime.catch_up()
        severities.append(recording.metrics()["stepscope.finding.severity input_bound"])
    assert severities == [3, 0]


def test_a_limit_on_series_holds_for_each_loop(recording):
    for _ in range(2):
        recording.loop.start_anew()
        train(recording, 1)
        for name in range(names.COMPILE_REASON.limit + 5):
            recording.loop.metrics.text(names.COMPILE_REASON, str(name)).set("why")

    stream = recording.runtime.registry.declare(names.COMPILE_REASON)
    assert len(stream.series) == 2 * (names.COMPILE_REASON.limit + 1)


def test_time_is_covered_once_in_any_order():
    coverage = Coverage()
    added = [coverage.add(*times) for times in [(4, 6), (0, 1), (1, 2), (0, 10), (9, 12), (3, 5)]]
    assert added == [0, 0, 0, 4, 1, 2]
