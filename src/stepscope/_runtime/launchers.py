"""What torchrun, Slurm and mpirun tell of a job, in its environment and by its ancestors."""

import contextlib
import os
import re
import socket
import sys
import time
import zlib
from typing import TYPE_CHECKING

from stepscope._runtime import settings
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


def rank_and_size() -> tuple[int, int]:
    for rank, size in _RANK_AND_SIZE:
        if os.environ.get(rank, "").isdecimal():
            return _number(rank), max(_number(size), 1)
    return 0, 1


def is_elastic() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def restarts() -> int:
    return _number("TORCHELASTIC_RESTART_COUNT")


def launch() -> str:
    """The call of `srun` or `mpirun` that started several ranks, if one did."""
    return _mpi_job() or (_slurm_step() if _number("SLURM_STEP_NUM_TASKS") > 1 else "")


def addresses(world_size: int) -> list[str]:
    """Where the job meets, the most lasting first."""
    may_have_peers = is_elastic() or world_size > 1 or _number("WORLD_SIZE") > 1
    found = (is_elastic() and _rendezvous(), may_have_peers and _address())
    return [address for address in found if address]


def named_start(first_pid: int) -> str:
    """What the ranks of one start have in common, where a launcher or the user tells."""
    if named := settings.ATTEMPT.get() or _mpi_job() or os.getenv("PMIX_NAMESPACE"):
        return exportable(named)
    if _is_slurm_step():
        return f"{job_id()}.{_number('SLURM_RESTART_COUNT')}"
    return name(first_pid) if is_elastic() and _number("GROUP_WORLD_SIZE") == 1 else ""


def name(first_pid: int) -> str:
    """After the process that launched the job."""
    return name_after(_launcher(first_pid))


def name_after(process: "psutil.Process") -> str:
    started = time.strftime("%Y%m%d-%H%M%S", time.gmtime(process.create_time()))
    return f"{started}-{socket.gethostname().partition('.')[0]}-{process.pid}"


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


def eldest_rank(first_pid: int) -> str:
    """Of ranks that were started by hand, if all of them run on this host."""
    import psutil

    ranks = []
    for process in _launcher(first_pid).children():
        with contextlib.suppress(psutil.Error):
            env = process.environ()
            if "RANK" in env and env.get(settings.RUN.variable) == os.getenv(settings.RUN.variable):
                ranks.append((process.create_time(), name_after(process)))
    return min(ranks)[1] if len(ranks) == _number("WORLD_SIZE") > 0 else ""


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _is_slurm_step() -> bool:
    """A batch script or an interactive allocation can start many runs under one job id."""
    is_wide = _number("SLURM_STEP_NUM_TASKS") > 1 or _number("GROUP_WORLD_SIZE") > 1
    return "SLURM_JOB_ID" in os.environ and is_wide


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
    return f"{address} on {socket.gethostname()}" if _THIS_HOST.fullmatch(address) else address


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
