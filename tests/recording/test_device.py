"""The CUDA clock and the retiming of events, on a simulated asynchronous device."""

import threading

import pytest

from stepscope._steps import activities as a
from stepscope._steps import track as tracking
from stepscope._steps.loaders import Loader
from stepscope._steps.track import local
from stepscope_instrumentation.torch._cuda import CudaClock

LOADER = Loader("batches")
STEPS = 50


class Machine:
    """Stands in for `torch.cuda`. Like a real device, it runs queued work in order."""

    def __init__(self):
        self.host = 100.0
        self.device_free_at = 0.0
        self.capturing = False
        self.events_made = 0

    def launch(self, seconds):
        self.host += 1e-5
        self.device_free_at = max(self.device_free_at, self.host) + seconds

    def work_on_host(self, seconds):
        self.host += seconds

    def item(self):
        self.host = max(self.host, self.device_free_at)

    def current_stream(self):
        return "stream"

    def is_current_stream_capturing(self):
        return self.capturing

    def Event(self, enable_timing):
        self.events_made += 1
        return Event(self)


class Event:
    """It has no `synchronize`, and refuses what CUDA refuses."""

    def __init__(self, machine):
        self.machine = machine

    def record(self, stream):
        assert not self.machine.capturing
        self.at = max(self.machine.host, self.machine.device_free_at)

    def query(self):
        assert not self.machine.capturing
        assert threading.current_thread() is threading.main_thread()
        return self.at <= self.machine.host

    def elapsed_time(self, later):
        assert self.query()
        assert later.query()
        return (later.at - self.at) * 1000


@pytest.fixture
def machine(stepscope_capture, monkeypatch):
    machine = Machine()
    monkeypatch.setattr(tracking, "perf_counter", lambda: machine.host)
    monkeypatch.setattr(tracking, "on_arm", [])  # the watching thread lives in real time
    local.track.use_clock(CudaClock(machine))
    return machine


def train(machine, load=0.0, between=lambda: None, after=lambda: None):
    """The model takes 30 ms a step on the device."""
    track = local.track
    for _ in range(STEPS):
        track.enter(LOADER.fetch, "site")
        machine.work_on_host(load)
        track.leave((1, 0))
        for activity, seconds in ((a.FORWARD, 0.01), (a.BACKWARD, 0.018)):
            track.enter(activity)
            machine.launch(seconds)
            track.leave()
        between()
        track.enter(a.UPDATE, 1)
        machine.launch(0.002)
        track.leave_update(True)
        after()
    machine.item()
    track.end_loop()


def a_step(captured):
    points = captured.points("stepscope.phase.time")
    return {point.labels["stepscope.phase"]: point.value / STEPS for point in points}


def test_a_line_that_waits_for_the_device_is_not_blamed(machine, stepscope_capture):
    train(machine, after=machine.item)
    phases = a_step(stepscope_capture)
    assert phases["forward"] == pytest.approx(0.01, rel=0.02)
    assert phases["backward"] == pytest.approx(0.018, rel=0.02)
    assert phases.get("other", 0) < 1e-4
    assert machine.events_made < STEPS * 8  # they are used again


def test_a_wait_for_data_that_the_device_hides_is_no_loss(machine, stepscope_capture):
    train(machine, load=0.025)
    assert a_step(stepscope_capture)["data"] == pytest.approx(0.025 / STEPS, rel=0.02)


@pytest.mark.parametrize(("synchronises", "lost"), [(False, 0.02), (True, 0.05)])
def test_only_the_devices_idle_time_is_lost(machine, stepscope_capture, synchronises, lost):
    train(machine, load=0.05, after=machine.item if synchronises else lambda: None)
    assert a_step(stepscope_capture)["data"] == pytest.approx(lost, rel=0.04)


def test_host_code_counts_while_the_device_idles(machine, stepscope_capture):
    train(machine, after=lambda: (machine.item(), machine.work_on_host(0.02)))
    assert a_step(stepscope_capture)["other"] == pytest.approx(0.02, rel=0.04)


def test_kernels_between_the_phases_are_compute(machine, stepscope_capture):
    train(machine, between=lambda: machine.launch(0.015), after=machine.item)
    phases = a_step(stepscope_capture)
    assert phases["compute"] == pytest.approx(0.015, rel=0.02)
    assert phases.get("other", 0) < 1e-4


def test_graph_capture_is_left_alone(machine, stepscope_capture):
    train(machine)
    machine.capturing = True
    train(machine)
    assert stepscope_capture.value("stepscope.steps") == 2 * STEPS


def test_other_threads_learn_where_the_host_is_without_asking_the_device(machine):
    track = local.track
    track.enter(LOADER.fetch, "site")
    thread = threading.Thread(target=track.fold)
    thread.start()
    thread.join()
    assert track.whereabouts() == (LOADER.fetch, machine.host, True)
