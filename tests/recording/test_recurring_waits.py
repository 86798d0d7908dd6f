import pytest

from stepscope._recording.trace_policy import TracePolicy
from stepscope._runtime.identity import Identity


@pytest.mark.parametrize("workers", [2, 4, 8])
def test_waits_for_workers_leave_room_to_trace_a_really_slow_step(workers):
    policy, now, slow_and_traced = TracePolicy(Identity()), 0.0, []
    for number in range(1, 200):
        seconds = 0.6 if number == 150 else 0.005 if number % workers else 0.1
        now += seconds
        if policy.judge(number, 1, seconds, now) == (True, True) and number > 20:
            slow_and_traced.append(number)
    assert slow_and_traced == [150]
