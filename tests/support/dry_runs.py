"""Single dry runs of real scripts."""

import contextlib
import os
import sys
import time

from stepscope._cli.job import instrumented_environment
from stepscope._dry_run.protocol import Plan
from stepscope._tuning.runner import Runner
from support.jobs import TIMEOUT, write_script


@contextlib.contextmanager
def runner_for(source, launcher=(sys.executable,)):
    """For a script in the working folder."""
    script = write_script(os.getcwd(), source)
    with Runner.open([*map(str, launcher), str(script)], instrumented_environment()) as runner:
        yield runner


def dry_run(runner, settings=None, steps=30, is_survey=False, patience=TIMEOUT):
    plan = Plan(os.getpid(), settings or {}, steps, 0.0, TIMEOUT, True, is_survey)
    return runner.run(plan, patience, time.monotonic() + TIMEOUT)


def place(text):
    """Of the script's line that has it."""
    with open("job.py") as script:
        (line,) = (n for n, written in enumerate(script, 1) if text in written)
    return f"{os.path.abspath('job.py')}:{line}"
