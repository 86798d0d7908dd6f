"""A PyTorch rank tells whether a whole run has other ranks' data too."""

import sys

import pytest
import torch
import torch.distributed as dist
from torch.testing._internal.distributed import fake_pg  # noqa: F401

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import runtime
from stepscope_instrumentation.torch import _company

pytestmark = pytest.mark.usefixtures("stepscope_capture")


def is_alone():
    patches, listeners = Patches(), runtime().listeners
    _company.install(torch, patches)
    try:
        listeners.probes[-1](None)
        return runtime().identity.is_alone
    finally:
        patches.undo()
        runtime().identity.is_alone = False


def test_a_member_of_a_process_group_is_not_alone():
    assert is_alone()
    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=2)
    try:
        assert not is_alone()
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize(
    ("variables", "module", "alone"),
    [
        ({}, "", True),
        ({"STEPSCOPE_RUN": "slurm-7.0"}, "", False),
        ({"RANK": "1"}, "", False),
        ({}, "horovod", False),
    ],
)
def test_a_slurm_task_with_no_group_and_a_name_of_its_own_is_alone(
    monkeypatch, variables, module, alone
):
    task = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "4"}
    for name, value in {**task, "STEPSCOPE_RUN": "trial-1", **variables}.items():
        monkeypatch.setenv(name, value)
    if module:
        monkeypatch.setitem(sys.modules, module, sys)
    assert is_alone() is alone
