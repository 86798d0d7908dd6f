"""What a rank that stands still says of itself."""

import logging
import threading
import time

import pytest

from stepscope._diagnostics import peers, stacks, stalls
from stepscope._recording import events as a
from support.device import Machine
from support.recording import Recording


def standing_in(source, module="job"):
    """The stack of a line that stands in a native call of that name."""
    found = []

    class Anything:
        def __getattr__(self, name):
            return lambda: found.extend(stacks.of_thread(threading.get_ident()))

    exec(compile(source, "job.py", "exec"), {"__name__": module, "x": Anything()})
    return found[next(n for n, frame in enumerate(found) if frame.module == module) :]


@pytest.mark.parametrize(
    ("source", "module", "size", "on_device", "said"),
    [
        ("x.item()", "job", 2, True, "true"),
        ("x.matmul()", "job", 2, True, "perhaps"),
        ("x.sleep()", "job", 2, True, ""),
        ("x.item()", "job", 1, True, ""),
        ("x.item()", "job", 2, False, ""),
        ("x.wait()", "torch.distributed.rendezvous", 2, False, "true"),
        ("x.fsync()", "torch.distributed.checkpoint.filesystem", 2, False, ""),
    ],
)
def test_a_wait_is_told_from_the_stack(source, module, size, on_device, said):
    recording = Recording()
    recording.runtime.identity.set_rank(0, size)
    recording.runtime.loops.has_accelerator = on_device
    assert peers.waiting(recording.loop, standing_in(source, module)) == said


@pytest.fixture
def machine(monkeypatch):
    """Its host has ended five steps, and its device will be busy with them for five seconds."""
    machine = Machine(monkeypatch)
    machine.recording = Recording(lambda: machine.host)
    loop = machine.loop = machine.recording.loop
    loop.runtime.identity.set_rank(0, 2)
    loop.runtime.loops.note_clock("device")
    loop.use_clock(machine.clock)
    for _ in range(5):
        for activity in (a.FORWARD, a.BACKWARD):
            loop.enter(activity)
            machine.launch(0.5)
            loop.leave()
        loop.enter(a.UPDATE, 1)
        loop.leave_update(True)
    return machine


def test_a_stall_has_the_hosts_step_and_does_not_end_with_what_was_queued(machine, caplog):
    detector = stalls.StallDetector(machine.loop)
    machine.host += 100
    with caplog.at_level(logging.WARNING):
        detector.check(machine.host)
        machine.loop.enter(a.FORWARD)
        machine.loop.aggregate()
        detector.check(machine.host)
    assert "step 6 has made no progress" in caplog.messages[0]
    assert "ended after 100 s" in caplog.messages[1]
    assert machine.recording.metrics()["stepscope.stall.step"] == 6


@pytest.mark.parametrize(("source", "has_stalled"), [("x.item()", True), ("x.score()", False)])
def test_a_core_that_spins_on_the_device_is_no_progress(machine, monkeypatch, source, has_stalled):
    stack = standing_in(source)
    monkeypatch.setattr(stacks, "of_thread", lambda _: stack)
    monkeypatch.setattr(time, "process_time", lambda: machine.host)
    machine.loop.enter(a.EVALUATION)
    detector = stalls.StallDetector(machine.loop)
    machine.host += 100
    detector.check(machine.host)
    assert detector.has_stalled == has_stalled


@pytest.mark.parametrize("has_left", [False, True])
@pytest.mark.parametrize("is_reached", [False, True])
def test_an_update_ends_the_hosts_step_when_it_is_left(machine, is_reached, has_left):
    if is_reached:
        machine.item()
    machine.loop.enter(a.UPDATE, 1)
    machine.launch(1)
    if has_left:
        machine.loop.leave_update(True)
    machine.loop.aggregate()
    assert machine.loop.coming_step()[1] == 6 + has_left
