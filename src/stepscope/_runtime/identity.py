"""Which run and rank this process belongs to, worked out with no communication."""

import os
import re
import socket
import sys
import time
from typing import TYPE_CHECKING

from stepscope import _names as names
from stepscope._imports import isolated
from stepscope._runtime import settings
from stepscope._text import exportable

if TYPE_CHECKING:
    import psutil

_RANK_AND_SIZE = (
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Identity:
    """A forked child keeps its ancestor's."""

    def __init__(self) -> None:
        self._first_pid = os.getpid()
        self._told: tuple[int, int] | None = None
        self._derived_run = ""

    def set_rank(self, rank: int, world_size: int) -> None:
        """Take the framework's word, which is all there is under `mp.spawn`."""
        self._told = (rank, world_size)

    def rank_and_size(self) -> tuple[int, int]:
        if self._told:
            return self._told
        for rank, size in _RANK_AND_SIZE:
            if os.environ.get(rank, "").isdecimal():
                return _number(rank), max(_number(size), 1)
        return 0, 1

    def run(self) -> str:
        if not (named := exportable(settings.RUN.get()) or self._derived_run):
            with isolated():
                self._derived_run = named = _job_id() or name_after(_launcher(self._first_pid))
        return named

    def attempt(self) -> int:
        """How often an elastic launcher has restarted the ranks."""
        return _number("TORCHELASTIC_RESTART_COUNT")

    def attributes(self) -> dict[str, str | int]:
        return {names.RUN: self.run(), names.RANK: self.rank_and_size()[0]}


def host() -> str:
    return socket.gethostname()


def name_after(process: "psutil.Process") -> str:
    started = time.strftime("%Y%m%d-%H%M%S", time.gmtime(process.create_time()))
    return f"{started}-{host().partition('.')[0]}-{process.pid}"


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _job_id() -> str | None:
    """The scheduler's or the launcher's id, where no other run can have the same."""
    env = os.environ
    spans_hosts = _number("GROUP_WORLD_SIZE") > 1
    # A batch script or an interactive allocation can start many runs under one job id.
    if "SLURM_JOB_ID" in env and (_number("SLURM_STEP_NUM_TASKS") > 1 or spans_hosts):
        return exportable(f"slurm-{env['SLURM_JOB_ID']}.{env.get('SLURM_STEP_ID', 0)}")
    elastic = env.get("TORCHELASTIC_RUN_ID", "none")
    # People reuse short rendezvous ids, but across hosts there is nothing better.
    if elastic != "none" and (spans_hosts or _UUID.fullmatch(elastic)):
        return exportable(elastic)
    return None


def _launcher(first_pid: int) -> "psutil.Process":
    """The nearest ancestor that was not itself started as a rank or by `multiprocessing`."""
    import psutil

    process = psutil.Process()
    multiprocessing = sys.modules.get("multiprocessing")
    try:
        process = psutil.Process(first_pid)
        if multiprocessing and (parent := multiprocessing.parent_process()):
            process = psutil.Process(parent.pid)
        while _started_as_rank(process) and (above := process.parent()):
            process = above
    except psutil.Error:
        pass  # an ancestor has gone or is not ours to read: the last one found will do
    return process


def _started_as_rank(process: "psutil.Process") -> bool:
    env = process.environ()
    return any(variable in env for variable in ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK"))
