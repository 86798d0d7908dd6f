"""Which run, attempt and rank this process belongs to."""

import contextlib
import os
import re
import socket
import sys
import time
import uuid
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from stepscope import _names as names
from stepscope._imports import isolated
from stepscope._runtime import membership, settings
from stepscope._text import exportable

if TYPE_CHECKING:
    import psutil

_RANK_AND_SIZE = (  # the innermost launcher first: under `mpirun`, Slurm's tasks are its daemons
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_OF_A_RANK = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_THIS_HOST = re.compile(r"localhost.*|127\..*|0\.0\.0\.0|\[?::1?\]?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Identity:
    """A forked child keeps its ancestor's."""

    def __init__(self) -> None:
        self.instances: dict[int, str] = {}  # OpenTelemetry's id of each process, by its pid
        self._first_pid = os.getpid()
        self._told: tuple[int, int] | None = None
        self._derived_run = ""
        self._agreed: dict[str, str] = {}  # the job's name for the run, by this node's
        self._attempt: str | None = None

    def set_rank(self, rank: int, world_size: int) -> None:
        """Take the framework's word, which is all there is under `mp.spawn`."""
        is_news = (rank, world_size) != self.rank_and_size()
        self._told = (rank, world_size)
        if is_news and self._agreed:  # with no address, since it is too late for another name
            _introduce(self.member()._replace(addresses=[]))

    def rank_and_size(self) -> tuple[int, int]:
        if self._told:
            return self._told
        for rank, size in _RANK_AND_SIZE:
            if os.environ.get(rank, "").isdecimal():
                return _number(rank), max(_number(size), 1)
        return 0, 1

    def run(self) -> str:
        if (own := self._own_run()) not in self._agreed:
            self._agreed[own] = _introduce(self.member()) or own
        return self._agreed[own]

    def member(self) -> membership.Member:
        rank, size = self.rank_and_size()
        is_elastic = "TORCHELASTIC_RUN_ID" in os.environ
        may_have_peers = is_elastic or size > 1 or _number("WORLD_SIZE") > 1
        with isolated():
            launch = _mpi_job() or (_slurm_step() if _number("SLURM_STEP_NUM_TASKS") > 1 else "")
            found = (is_elastic and _rendezvous(), may_have_peers and _address())
        addresses = [address for address in found if address]
        return membership.Member(
            self._own_run(), rank, size, os.getpid(), launch, addresses, is_elastic
        )

    def _own_run(self) -> str:
        if not (named := exportable(settings.RUN.get()) or self._derived_run):
            with isolated():
                self._derived_run = named = job_id() or name_after(_launcher(self._first_pid))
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
        if named := settings.ATTEMPT.get() or _mpi_job() or env.get("PMIX_NAMESPACE"):
            return exportable(named)
        if _is_slurm_step():
            return f"{job_id()}.{_number('SLURM_RESTART_COUNT')}"
        is_one_torchrun = "TORCHELASTIC_RUN_ID" in env and _number("GROUP_WORLD_SIZE") == 1
        return name_after(_launcher(self._first_pid)) if is_one_torchrun else ""

    def attributes(self) -> dict[str, str | int]:
        return {names.RUN: self.run(), names.RANK: self.rank_and_size()[0]}


def host() -> str:
    return socket.gethostname()


def name_after(process: "psutil.Process") -> str:
    started = time.strftime("%Y%m%d-%H%M%S", time.gmtime(process.create_time()))
    return f"{started}-{host().partition('.')[0]}-{process.pid}"


def _introduce(member: membership.Member) -> str:
    """Each node's `stepscope run` has a name of its own, until it hears from a rank."""
    path = os.environ.get(settings.NODE_SOCKET)
    return membership.ask(path, member) if path and (member.size > 1 or member.addresses) else ""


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


def _slurm_step() -> str:
    return f"slurm-{os.getenv('SLURM_JOB_ID')}.{os.getenv('SLURM_STEP_ID', '0')}"


def _mpi_job() -> str:
    """What the ranks of one `mpirun` have in common on every host, if there are several."""
    env = os.environ
    if _number("OMPI_COMM_WORLD_SIZE") > 1:
        # Before version 5, the namespace has only 16 bits that differ. The other is a random key.
        return env.get("PMIX_NAMESPACE", "") + env.get("OMPI_MCA_orte_precondition_transports", "")
    if _number("PMI_SIZE") > 1:
        return env.get("I_MPI_HYDRA_UUID") or _hydra_address()
    return ""


def _hydra_address() -> str:
    """MPICH gives its ranks no job id, but tells their parent where `mpirun` listens."""
    return _on_which_host(_launchers_option("control-port"))


def _rendezvous() -> str:
    """Unlike `MASTER_PORT`, it is the same after every restart. Port 0 is any that is free."""
    endpoint = _launchers_option("rdzv[-_]endpoint") or os.getenv("PET_RDZV_ENDPOINT")
    if not endpoint or endpoint.endswith(":0"):
        return ""
    return f"{_on_which_host(endpoint)} as {os.environ['TORCHELASTIC_RUN_ID']}"


def _launchers_option(name: str) -> str:
    import psutil

    with contextlib.suppress(psutil.Error):
        if found := re.search(rf" --{name}[ =](\S+)", " ".join(_launcher(os.getpid()).cmdline())):
            return found[1]
    return ""


def _address() -> str:
    """Where PyTorch's ranks meet. No two jobs can have it at once."""
    address, port = os.getenv("MASTER_ADDR"), os.getenv("MASTER_PORT")
    return f"{_on_which_host(address)} {port}" if address and port else ""


def _on_which_host(address: str) -> str:
    return f"{address} on {host()}" if _THIS_HOST.fullmatch(address) else address


def job_id() -> str | None:
    """The scheduler's or the launcher's id, where no other run can have the same."""
    env = os.environ
    spans_hosts = _number("GROUP_WORLD_SIZE") > 1
    if "SLURM_JOB_ID" in env and (mpi := _mpi_job()):  # its ranks need not be in one step
        return exportable(f"slurm-{env['SLURM_JOB_ID']}.mpi-{zlib.crc32(os.fsencode(mpi)):08x}")
    if _is_slurm_step():
        return exportable(_slurm_step())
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
    return any(variable in env for variable in _OF_A_RANK)
