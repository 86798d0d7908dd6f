"""Runs a job as if nothing stood between it and its caller."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from stepscope._errors import InputError

_BOOTSTRAP = Path(__file__).parents[1] / "_bootstrap"
_RELAYED = ("SIGALRM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGXCPU")
_WITNESS_SECONDS = 0.05  # a scheduler signals the processes one by one


class _Relay:
    """Passes on signals that were sent to us alone.

    Ctrl-C and most schedulers signal the whole process group, and a second SIGINT would cut the
    job's clean-up short. An idle process in the group tells the two cases apart, by dying.
    """

    def __init__(self, job: "subprocess.Popen[bytes]") -> None:
        self._job = job
        self._witness = _start_witness()
        self._sent_to_group: set[int] = set()

    def serve(self, signals: socket.socket) -> None:
        while received := signals.recv(1):
            self._question_witness()
            if (number := received[0]) in self._sent_to_group:
                self._sent_to_group.remove(number)
            elif self._witness:
                self._job.send_signal(number)
        if self._witness:
            self._witness.communicate()

    def _question_witness(self) -> None:
        """Only its exit status is sure: on a busy host it takes any time to die."""
        if witness := self._witness:
            with contextlib.suppress(subprocess.TimeoutExpired):
                witness.wait(_WITNESS_SECONDS)
            self._witness = _start_witness()
            witness.communicate()
            self._sent_to_group.add(-witness.returncode)


def _start_witness() -> "subprocess.Popen[bytes] | None":
    """None on Windows, where the console signals all of its processes."""
    idle = shutil.which("cat", path=os.defpath)
    return subprocess.Popen([idle], stdin=subprocess.PIPE) if idle else None


@contextlib.contextmanager
def _signals_to(serve: Callable[[socket.socket], None]) -> Iterator[None]:
    """Python's handlers interrupt each other, and miss a signal that lands just before a wait."""
    numbers = [getattr(signal, name) for name in _RELAYED if hasattr(signal, name)]
    relayed = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    thread = threading.Thread(target=serve, args=[reader], name="stepscope relay")
    with reader, contextlib.ExitStack() as undo:
        thread.start()
        undo.callback(thread.join)
        undo.callback(writer.close)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        for number in relayed:
            undo.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        yield


def resolve(program: str, *arguments: str) -> list[str]:
    if program.endswith(".py") and os.path.isfile(program):
        return [sys.executable, program, *arguments]
    # Our own environment comes last, for when it has not been activated.
    search = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    if found := shutil.which(program, path=search):
        return [found, *arguments]
    raise InputError(f"cannot run {program!r}: {_why_not(program)}")


def _why_not(program: str) -> str:
    if os.path.isdir(program):
        return "it is a folder. Name a script in it, or use `python -m`."
    if os.path.isfile(program):
        if program.endswith(".ipynb"):
            return "in a notebook, run `%load_ext stepscope` and begin a cell with `%%stepscope`."
        return "it is no .py file, nor on the PATH. Put its interpreter first, such as `bash`."
    if re.match(r"\w+=", program):
        return "set variables before `stepscope`."
    quotes = ". Give the command without quotes around it." * (" " in program)
    return f"there is no such script or program{quotes}"


def instrumented_environment() -> dict[str, str]:
    paths = filter(None, [str(_BOOTSTRAP), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def run(command: list[str], environment: dict[str, str]) -> int:
    """The job's exit status; negative for the signal that ended it."""
    job = subprocess.Popen(command, env=environment, close_fds=False)
    with _signals_to(_Relay(job).serve):
        return job.wait()


def pass_on(status: int) -> int:
    """Die of the signal that the job died of, so that the caller sees the same."""
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the job's core
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
