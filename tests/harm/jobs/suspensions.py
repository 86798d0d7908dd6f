import ctypes
import os
import signal
import subprocess
import sys
import time
import traceback

from _common import job, main, say, step, train


def suspend(seconds):
    wait = f"until grep -q '^State:.T' /proc/{os.getpid()}/status; do sleep 0.05; done"
    with subprocess.Popen(["sh", "-c", f"{wait}; sleep {seconds}; kill -CONT {os.getpid()}"]):
        while is_monitor_at_work():
            time.sleep(0.01)
        signal.raise_signal(signal.SIGSTOP)


def is_monitor_at_work():
    """It cannot tell a suspension in the middle of its readings from a slow call of its own."""
    stacks = [traceback.walk_stack(frame) for frame in sys._current_frames().values()]
    called = [{frame.f_code.co_name for frame, _ in stack} for stack in stacks]
    return any("_round" in names and "spend_round" not in names for names in called)


def lasted():
    with open("seconds", "w") as file:
        file.write(str(time.perf_counter() - STARTED))
    say("done")


def seconds_left_out(run, folder):
    return float((folder / "seconds").read_text()) - sum(run.ranks[0].phases.values())


def is_left_out(run, folder):
    assert not run.ranks[0].stalls
    assert seconds_left_out(run, folder) > 3.5
    assert any("suspended" in note for note in run.notes)


def is_counted(run, folder):
    assert sum(run.ranks[0].phases.values()) > 2
    assert not run.notes


@job(41, check=is_left_out, STEPSCOPE_STALL_SECONDS="3")
def a_suspension_is_no_stall_and_in_no_phase():
    train(20, 0.01)
    with step():
        suspend(4)
        time.sleep(0.3)
    train(20)
    lasted()


@job(41, check=is_counted)
def holding_the_gil_is_no_suspension():
    train(20, 0.01)
    with step():
        ctypes.PyDLL(None).sleep(2)
    train(20)
    lasted()


if __name__ == "__main__":
    STARTED = time.perf_counter()
    main()
