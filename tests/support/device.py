"""One stream on a fake clock, for exact figures. Whole jobs run on `gpu/standin`."""

import threading
from types import SimpleNamespace

from stepscope_instrumentation.torch import _clock


class Machine:
    """Stands in for `torch`. Like a real device, it runs queued work in order."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(_clock, "torch", self)
        self.accelerator = self
        self.failures = []
        self.clock = _clock.EventClock(lambda: self.host, lambda: self.failures.append(self.host))
        self.host = 100.0
        self.device_free_at = 0.0
        self.capturing = False
        self.events_made = 0
        self.clock.add(_clock.Timeline(SimpleNamespace(index=0)))

    def launch(self, seconds):
        self.host += 1e-5
        self.device_free_at = max(self.device_free_at, self.host) + seconds

    def work_on_host(self, seconds):
        self.host += seconds

    def item(self):
        self.host = max(self.host, self.device_free_at)

    def get_device_module(self, device):
        return self

    def current_device_index(self):
        return 0

    def current_stream(self, index):
        return "stream"

    def is_current_stream_capturing(self):
        return self.capturing

    def Event(self, device, enable_timing):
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
