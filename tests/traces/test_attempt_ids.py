"""The ranks of one start of a run share their trace ids, and another start has others."""

import contextlib
import os

import pytest

from stepscope._recording.trace_policy import shared_trace_id
from stepscope._runtime.identity import Identity
from support import jobs

SLURM = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}


def ids(monkeypatch, variables, store):
    found = set()
    for rank in "01":
        environment = {"STEPSCOPE_RUN": "run", "RANK": rank, "WORLD_SIZE": "2", **variables}
        monkeypatch.setattr(os, "environ", environment)
        identity = Identity()
        identity.agree_on_attempt(store.setdefault)
        found.add(shared_trace_id(identity, 1))
    return found


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"STEPSCOPE_ATTEMPT": "a"}, {"STEPSCOPE_ATTEMPT": "b"}),
        (SLURM, SLURM | {"SLURM_RESTART_COUNT": "1"}),
        (SLURM, SLURM | {"SLURM_JOB_ID": "8"}),
        (SLURM, SLURM | {"TORCHELASTIC_RESTART_COUNT": "1"}),
        ({"PMIX_NAMESPACE": "prterun-a-1@1"}, {"PMIX_NAMESPACE": "prterun-a-2@1"}),
        ({}, {}),
    ],
)
def test_by_the_launcher_or_else_the_groups_store(first, second, monkeypatch):
    store = {}
    (before,), (after,) = ids(monkeypatch, first, store), ids(monkeypatch, second, {})
    assert before != after
    assert bool(store) == (not first)


def test_ranks_that_are_started_by_hand(tmp_path):
    source = """
        import sys, stepscope
        with stepscope.step():
            pass
        print(flush=True)
        sys.stdin.read()
    """
    command = [*jobs.PLAIN, jobs.write_script(tmp_path, source)]
    shared = {"STEPSCOPE_DIR": ".stepscope", "STEPSCOPE_RUN": str(tmp_path), "WORLD_SIZE": "2"}
    for _ in range(2):
        with contextlib.ExitStack() as stack:
            starts = [jobs.start(command, tmp_path, RANK=rank, **shared) for rank in "01"]
            for rank in [stack.enter_context(start) for start in starts]:
                rank.stdout.readline()
    for name in ("train step", "training run"):
        found = [span["traceId"] for span in jobs.stored_spans(tmp_path) if span["name"] == name]
        assert [found.count(each) for each in found] == [2] * 4
