"""A job is a function, run as `python FILE NAME`. It prints what stepscope could have changed."""

import contextlib
import functools
import os
import sys
import time
import types

IS_MEASURED = "STEPSCOPE_RUN" in os.environ
say = functools.partial(print, flush=True)


def job(
    steps=None, *, status=0, state="finished", warning="", protocol="", check=None, **variables
):
    """What must be stored, how the job ends alone, and the one warning that it may be given."""
    expected = types.SimpleNamespace(**locals())

    def mark(function):
        function.expected = expected
        return function

    return mark


@functools.cache
def _step_type():
    return __import__("stepscope").step if IS_MEASURED else contextlib.nullcontext


def step():
    return _step_type()()


def train(steps, seconds=0.001):
    """The time is in no phase, which has the stack sampled."""
    for _ in range(steps):
        with step():
            time.sleep(seconds)


def wait_until(condition):
    while not condition():
        time.sleep(0.02)


def main():
    getattr(sys.modules["__main__"], sys.argv[1])()
