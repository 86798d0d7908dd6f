"""Each job of `jobs/` runs with and without stepscope, and must behave the same."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from stepscope._readers.files import stored_runs
from stepscope._readers.store import read_run
from support import jobs

FOLDER = Path(__file__).with_name("jobs")
LOG_STAMP = re.compile(r"^[IWE]\d{4} [\d:.]+ +\d+", re.MULTILINE)  # PyTorch's time and pid
FORK_WARNING = "ignore:This process:DeprecationWarning"  # of threads, from Python 3.12 on
NO_VERDICT = "stepscope: no report, because the job "


def cases():
    for path in sorted(FOLDER.glob("[!_]*.py")):
        with mock.patch.object(sys, "path", [str(FOLDER), *sys.path]):
            found = runpy.run_path(str(path))
        for name, function in found.items():
            if hasattr(function, "expected"):
                yield pytest.param(path, name, function.expected, id=f"{path.stem}-{name}")


def outcome(command, folder, variables):
    folder.mkdir()
    done = subprocess.run(
        command,
        cwd=folder,
        env=jobs.environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=jobs.TIMEOUT,
    )
    return done.returncode, done.stdout, LOG_STAMP.sub("", done.stderr)


@pytest.mark.parametrize(("path", "name", "expected"), list(cases()))
def test_a_job_behaves_as_it_does_alone(tmp_path, request, path, name, expected):
    variables = {"PYTHONHASHSEED": "0", "PYTHONWARNINGS": FORK_WARNING, **expected.variables}
    if expected.protocol:
        receiver = request.getfixturevalue("receiver")
        variables |= receiver.variables(expected.protocol)
    command, store = [sys.executable, os.fspath(path), name], tmp_path / "with" / ".stepscope"
    alone = outcome(command, tmp_path / "alone", variables)
    status, out, err = outcome([*jobs.STEPSCOPE_RUN, *command], store.parent, variables)

    assert alone[0] == expected.status, alone[2]
    assert alone[1]
    assert (status, out) == alone[:2], err
    lines = err.partition("\nstepscope run ")[0].partition(NO_VERDICT)[0].splitlines()
    ours = [line for line in lines if line.startswith("stepscope: ")]
    assert [line for line in lines if line not in ours] == alone[2].splitlines()
    assert [line for line in ours if not expected.warning or expected.warning not in line] == []
    if expected.steps is not None:
        run = read_run(*stored_runs(store))
        assert (run.ranks[0].steps, run.state) == (expected.steps, expected.state)
        assert not run.is_partial
        if expected.check:
            expected.check(run, store.parent)
    if expected.protocol:
        assert receiver.total("stepscope.steps") == expected.steps
