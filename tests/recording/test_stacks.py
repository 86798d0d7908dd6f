"""Finding the function to blame, without harming the job."""

import json
import sys
import threading
import time
from unittest import mock

import pytest

from stepscope._diagnostics import control_flow, locations, stacks
from stepscope._diagnostics.sampler import StackSampler
from stepscope._diagnostics.switch_interval import SwitchInterval
from support import jobs

STRESS = """
    import gc, sys, threading, time
    from stepscope._diagnostics import sampler, switch_interval
    from stepscope._diagnostics import stacks

    class Cycle:
        def __init__(self):
            self.me = self
        def __del__(self):
            time.sleep(0.0001)  # lets go of the GIL in the middle of a collection

    def recurse(depth):
        return depth and recurse(depth - 1)

    stop, walks = threading.Event(), []
    main = threading.get_ident()

    def sample(seconds):
        for _ in range(50):
            # Garbage from the main thread would outrun a collection here, until memory is full.
            gc.collect(0)
            Cycle()
            walks.append(len(stacks.of_thread(main)))

    def watch():
        while not stop.is_set():
            sampler.StackSampler(switch_interval.SwitchInterval()).spend_round([main], stop, sample)

    gc.set_threshold(20)
    before = sys.getswitchinterval()
    thread = threading.Thread(target=watch)
    thread.start()
    while len(walks) < 1000:
        recurse(900)  # deep enough that returning frees the memory of its frames
        assert gc.isenabled()
    stop.set()
    thread.join()
    assert max(walks) > 10
    assert sys.getswitchinterval() == before
"""


def here():
    return stacks.from_frame(sys._getframe(1))


def test_walking_a_running_thread_does_not_crash_python(tmp_path):
    assert jobs.run([*jobs.PLAIN, jobs.write_script(tmp_path, STRESS)], tmp_path).stderr == ""


def test_no_python_runs_between_the_samplers_waking_and_its_reading():
    """The job would take the GIL back, and a long call that held it would lose its samples."""
    python_ran_at, read_at, moments, stop = [], [], [], threading.Event()

    def sample(moment):
        moments.append(moment)
        stop.set()

    def read_frames(read=sys._current_frames):
        read_at.append(time.perf_counter())
        return read()

    def profile(frame, event, _):
        if frame.f_code is not read_frames.__code__:
            python_ran_at.append(time.perf_counter())

    with mock.patch.object(sys, "_current_frames", read_frames):
        sys.setprofile(profile)
        try:
            StackSampler(SwitchInterval()).spend_round([threading.get_ident()], stop, sample)
        finally:
            sys.setprofile(None)
    (moment,) = moments
    assert min(python_ran_at) < moment.at <= read_at[0]
    assert not [at for at in python_ran_at if moment.at < at < read_at[0]]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a thread's waits")
def test_a_job_that_takes_the_gil_back_just_after_the_reading_is_in_the_interpreter():
    moments, stop = [], threading.Event()

    def sample(moment):
        moments.append(moment)
        stop.set()

    def read_and_wait(*args, read=stacks.of_threads, **kwargs):
        found = read(*args, **kwargs)
        time.sleep(0.01)
        return found

    with mock.patch.object(stacks, "of_threads", read_and_wait):
        StackSampler(SwitchInterval()).spend_round([threading.get_ident()], stop, sample)
    assert [moment.in_python for moment in moments] == [True]


class Warp:
    def __call__(self, inner=here):
        return inner()


def helper():
    return [here() for _ in "."][0]  # noqa: RUF015


def test_the_innermost_function_of_the_users_is_blamed():
    loop = {frame.code for frame in here()}
    assert locations.of_stack(Warp()(), loop)[:2] == ("Warp.__call__", "test_stacks.py")

    through_helper = locations.of_stack(Warp()(helper), loop)
    assert through_helper.function == "helper"
    assert through_helper.caller.startswith("Warp.__call__ (test_stacks.py:")

    assert locations.of_stack(helper(), loop).caller == ""
    assert locations.of_stack(here(), loop).line == sys._getframe().f_lineno


def test_the_library_function_that_a_dataset_calls_is_named():
    class Rows:
        def __getitem__(self, index):
            return json.loads("{}", object_hook=stack_below)

    def stack_below(_):
        return here()[1:]

    found = locations.of_stack(Rows()[0], {frame.code for frame in here()})
    assert found.function.endswith("__getitem__")
    assert found.callee == "loads"


def test_a_thread_is_in_its_loop_until_it_has_left_it():
    def train():
        for _ in range(2):
            for _ in range(2):
                at_step = helper()
                between_steps = here()
            between_epochs = here()
        return at_step, [between_steps, between_epochs, here()]

    at_step, later = train()
    depth = len(here())
    inside = [control_flow.still_inside(at_step[:-depth], now[:-depth]) for now in later]
    assert inside == [True, True, False]
