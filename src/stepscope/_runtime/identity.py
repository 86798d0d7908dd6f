"""Which run, attempt and rank this process belongs to."""

import contextlib
import os
import re
import socket
import sys
import time
import uuid
from collections.abc import Callable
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
        self.instances: dict[int, str] = {}  # OpenTelemetry's id of each process, by its pid
        self._first_pid = os.getpid()
        self._told: tuple[int, int] | None = None
        self._derived_run = ""
        self._attempt: str | None = None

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

    def attempt(self) -> str:
        """What the ranks of this start of the run have in common, and its other starts lack."""
        if self._attempt is None:
            with isolated():
                start = self._named_start() or _eldest_rank(self._first_pid)
            self._attempt = f"{start}/{_restarts()}"
        return self._attempt

    def agree_on_attempt(self, first_value: Callable[[str, str], str]) -> None:
        """Where no launcher tells. The function gives the first value that any rank gave a key."""
        with isolated():
            is_known = bool(self._named_start())
        if not is_known:
            self._attempt = first_value(f"stepscope/attempt/{_restarts()}", uuid.uuid4().hex)

    def _named_start(self) -> str:
        env = os.environ
        if named := settings.ATTEMPT.get() or env.get("PMIX_NAMESPACE"):
            return exportable(named)
        if _is_slurm_step():
            return f"{_job_id()}.{_number('SLURM_RESTART_COUNT')}"
        is_one_torchrun = "TORCHELASTIC_RUN_ID" in env and _number("GROUP_WORLD_SIZE") == 1
        return name_after(_launcher(self._first_pid)) if is_one_torchrun else ""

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


def _restarts() -> int:
    return _number("TORCHELASTIC_RESTART_COUNT")


def _is_slurm_step() -> bool:
    """A batch script or an interactive allocation can start many runs under one job id."""
    is_wide = _number("SLURM_STEP_NUM_TASKS") > 1 or _number("GROUP_WORLD_SIZE") > 1
    return "SLURM_JOB_ID" in os.environ and is_wide


def _eldest_rank(first_pid: int) -> str:
    """Of ranks that were started by hand, if all of them run on this host."""
    import psutil

    ranks = []
    for process in _launcher(first_pid).children():
        with contextlib.suppress(psutil.Error):
            env = process.environ()
            if "RANK" in env and env.get(settings.RUN.variable) == os.getenv(settings.RUN.variable):
                ranks.append((process.create_time(), name_after(process)))
    return min(ranks)[1] if len(ranks) == _number("WORLD_SIZE") > 0 else ""


def _job_id() -> str | None:
    """The scheduler's or the launcher's id, where no other run can have the same."""
    env = os.environ
    spans_hosts = _number("GROUP_WORLD_SIZE") > 1
    if _is_slurm_step():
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
