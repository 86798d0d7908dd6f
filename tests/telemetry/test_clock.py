import itertools
from types import SimpleNamespace

import pytest

from stepscope._runtime import clock


@pytest.mark.parametrize("paused_read", range(3))
def test_a_pause_between_the_two_clocks_does_not_shift_spans(monkeypatch, paused_read):
    reads = itertools.count()
    paused = SimpleNamespace(
        time_ns=lambda: 100 * 10**9,
        perf_counter=lambda: 2.5 if next(reads) == paused_read else 2.0,
    )
    monkeypatch.setattr(clock, "time", paused)
    assert clock.epoch_ns() == 98 * 10**9
