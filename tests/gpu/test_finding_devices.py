"""Which clock a model gets, and which calls count as waits for its device."""

import sys
from types import SimpleNamespace

import pytest
import torch

from stepscope._diagnostics import blocking, stacks
from stepscope_instrumentation.torch import _devices
from support.recording import Recording


@pytest.mark.parametrize("kind", ["mps", "xla"])
def test_a_device_whose_events_would_wait_or_do_not_exist_gets_none(monkeypatch, kind):
    class Weight(torch.Tensor):
        device = torch.device(kind, 0)

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("mps"))
    recording = Recording()
    _devices.follow(recording.loop, [torch.ones(1).as_subclass(Weight)])
    recording.loop.end_step()
    assert recording.loop.clock is None
    assert recording.metrics()["stepscope.device.clock host"] == 1


class Value:
    """Each of its methods stands for one in C, so it notes its caller's stack."""

    def note(self, *args, **kwargs):
        self.stack = stacks.from_frame(sys._getframe(1))
        return True

    item = to = tensor = mean = __bool__ = note

    def __float__(self):
        self.stack = stacks.from_frame(sys._getframe(1))
        return 0.0


@pytest.mark.parametrize(
    ("line", "in_python", "found"),
    [
        (lambda x: print(x.item()), True, ("item", "synchronization")),
        (lambda x: SimpleNamespace(x=x).x.to(max(1, 2), non_blocking=True), True, ("to", "copy")),
        (lambda x: float(x), False, ("float", "synchronization")),
        (lambda x: 1 if x else 0, False, ("bool", "synchronization")),
        (lambda x: x.tensor([1], device=x), False, ("tensor", "copy")),
        (lambda x: x.tensor([1]), False, None),
        (lambda x: x.to(torch.float64), False, None),
        (lambda x: float(x), True, None),
        (lambda x: x.mean(x.item), False, None),
        (lambda x: x.mean(1 if id(x) else 2, 1 if id(x) else 2), False, None),
    ],
)
def test_a_wait_is_told_by_what_the_line_is_calling(line, in_python, found):
    line(value := Value())
    location = blocking.of_stack(value.stack, in_python)
    assert (location and (location.callee, location.work)) == found
