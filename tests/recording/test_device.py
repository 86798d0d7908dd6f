"""The event clock and the retiming of events, on a simulated asynchronous device."""

import threading

import pytest

from stepscope._diagnostics.locations import Location
from stepscope._recording import events as a
from stepscope._recording.loaders import Loader
from support.device import Event, Machine
from support.recording import Recording

LOADER = Loader("batches", None)
STEPS = 50


@pytest.fixture
def machine(monkeypatch):
    machine = Machine(monkeypatch)
    machine.recording = Recording(lambda: machine.host)
    machine.recording.loop.use_clock(machine.clock)
    return machine


def train(machine, load=0.0, between=lambda: None, after=lambda: None):
    """The model takes 30 ms a step on the device."""
    loop = machine.recording.loop
    for _ in range(STEPS):
        loop.enter(LOADER.fetch, "site")
        machine.work_on_host(load)
        loop.leave((1, 0))
        for activity, seconds in ((a.FORWARD, 0.01), (a.BACKWARD, 0.018)):
            loop.enter(activity)
            machine.launch(seconds)
            loop.leave()
        between()
        loop.enter(a.UPDATE, 1)
        machine.launch(0.002)
        loop.leave_update(True)
        after()
    machine.item()
    loop.end()


def per_step(machine):
    totals = machine.recording.metrics().items()
    return {key.split()[1]: seconds / STEPS for key, seconds in totals if "phase.time" in key}


def test_a_line_that_waits_for_the_device_is_not_blamed(machine):
    train(machine, after=machine.item)
    phases = per_step(machine)
    assert phases["forward"] == pytest.approx(0.01, rel=0.02)
    assert phases["backward"] == pytest.approx(0.018, rel=0.02)
    assert phases.get("other", 0) < 1e-4
    assert machine.events_made < STEPS * 8  # they are used again


def test_a_wait_for_data_that_the_device_hides_is_no_loss(machine):
    train(machine, load=0.025)
    assert per_step(machine)["data"] == pytest.approx(0.025 / STEPS, rel=0.02)


@pytest.mark.parametrize(("synchronises", "lost"), [(False, 0.02), (True, 0.05)])
def test_only_the_devices_idle_time_is_lost(machine, synchronises, lost):
    train(machine, load=0.05, after=machine.item if synchronises else lambda: None)
    assert per_step(machine)["data"] == pytest.approx(lost, rel=0.04)


def test_host_code_counts_while_the_device_idles(machine):
    train(machine, after=lambda: (machine.item(), machine.work_on_host(0.02)))
    assert per_step(machine)["other"] == pytest.approx(0.02, rel=0.04)


def test_kernels_between_the_phases_are_compute(machine):
    train(machine, between=lambda: machine.launch(0.015), after=machine.item)
    phases = per_step(machine)
    assert phases["compute"] == pytest.approx(0.015, rel=0.02)
    assert phases.get("other", 0) < 1e-4


def test_graph_capture_is_left_alone(machine):
    train(machine)
    machine.capturing = True
    train(machine)
    assert machine.recording.metrics()["stepscope.steps"] == 2 * STEPS


def test_a_device_that_was_behind_from_the_start_is_not_taken_to_keep_up(machine):
    """A full launch queue holds the host a fixed time ahead, so that it looks level."""
    machine.launch(1.0)
    train(machine, after=lambda: machine.work_on_host(0.03))
    assert machine.recording.metrics().get("stepscope.device.starved.time backward", 0) == 0
    assert per_step(machine).get("other", 0) < 0.002


def test_a_device_that_keeps_up_with_the_host_is_starved(machine):
    def launch_slowly(seconds):
        machine.work_on_host(seconds)
        Machine.launch(machine, 1e-5)

    machine.launch = launch_slowly
    train(machine)
    starved = machine.recording.metrics()["stepscope.device.starved.time backward"]
    assert starved == pytest.approx(0.018 * (STEPS - 3), rel=0.03)


def test_a_thread_that_is_put_off_while_it_marks_leaves_the_clock_right(machine, monkeypatch):
    def record_and_lose_the_core(event, stream, record=Event.record):
        record(event, stream)
        machine.work_on_host(0.002)

    monkeypatch.setattr(Event, "record", record_and_lose_the_core)
    marked_at = [machine.host, machine.host + 0.002]
    marks = [machine.clock.mark(True), machine.clock.mark(True)]
    assert list(map(machine.clock.reached, marks)) == pytest.approx(marked_at, abs=1e-6)


@pytest.mark.parametrize(("kernel", "is_blamed"), [(0.1, False), (1e-5, True)])
def test_python_in_a_phase_is_not_blamed_while_the_device_is_busy(machine, kernel, is_blamed):
    loop, place = machine.recording.loop, Location("score", "job.py", 1, work="sklearn")
    for _ in range(STEPS):
        loop.enter(a.FORWARD)
        machine.launch(kernel)
        loop.detector.stack_samples.append((machine.host + 0.01, 0.02, place))
        machine.work_on_host(0.02)
        loop.leave()
        loop.end_step()
        machine.item()
    loop.end()
    sampled = [key for key in machine.recording.metrics() if "function.time" in key]
    assert sampled
    assert any("score" in key for key in sampled) == is_blamed


def test_a_device_behind_a_full_queue_is_not_starved_however_long_the_phase(machine):
    def launch_with_10_ms_queued(seconds):
        Machine.launch(machine, seconds * 50)
        machine.host = machine.device_free_at - 0.01

    machine.launch = launch_with_10_ms_queued
    train(machine)
    assert "stepscope.device.starved.time backward" not in machine.recording.metrics()


def test_events_that_are_given_up_on_are_used_again(machine):
    loop = machine.recording.loop
    for _ in range(STEPS):
        machine.launch(1.0)
        loop.enter(a.FORWARD)
        loop.leave()
        loop.aggregate(impatient=True)
    assert machine.events_made == 2


def test_a_back_end_that_cannot_time_events_is_reported_once(machine, monkeypatch):
    def refuse(earlier, later):
        raise NotImplementedError("elapsed_time needs a newer compiler")

    monkeypatch.setattr(Event, "elapsed_time", refuse)
    train(machine, after=machine.item)
    assert (len(machine.failures), machine.recording.metrics()["stepscope.steps"]) == (1, STEPS)


def test_other_threads_learn_where_the_host_is_without_asking_the_device(machine):
    loop = machine.recording.loop
    loop.enter(LOADER.fetch, "site")
    thread = threading.Thread(target=loop.aggregate)
    thread.start()
    thread.join()
    assert loop.position() == (LOADER.fetch, machine.host, True)
