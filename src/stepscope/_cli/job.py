"""Runs a job as if nothing stood between it and its caller."""

import contextlib
import os
import shutil
import signal
import subprocess
from types import FrameType

_RELAYED = ("SIGALRM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGXCPU")
_WITNESS_SECONDS = 0.05


class _Relay:
    """Passes on signals that were sent to us alone.

    Ctrl-C and most schedulers signal the whole process group, and a second SIGINT would cut the
    job's clean-up short. An idle process in the group tells the two cases apart, by dying.
    """

    def __init__(self, job: "subprocess.Popen[bytes]") -> None:
        self._job = job
        self._witness = _start_witness()
        self._waiting: list[int] = []

    def __call__(self, number: int, frame: FrameType | None) -> None:
        """A signal that interrupts the handling of another waits its turn, for a live witness."""
        self._waiting.append(number)
        if len(self._waiting) == 1:
            while self._waiting:
                self._pass_on(self._waiting[0])
                del self._waiting[0]

    def _pass_on(self, number: int) -> None:
        if self._witness:
            try:
                self._witness.wait(_WITNESS_SECONDS)
            except subprocess.TimeoutExpired:
                self._job.send_signal(number)
            else:
                self.close()
                self._witness = _start_witness()

    def close(self) -> None:
        if self._witness:
            self._witness.communicate()


def _start_witness() -> "subprocess.Popen[bytes] | None":
    """None on Windows, where the console signals all of its processes."""
    idle = shutil.which("cat", path=os.defpath)
    return subprocess.Popen([idle], stdin=subprocess.PIPE) if idle else None


def run(command: list[str], environment: dict[str, str]) -> int:
    """The job's exit status; negative for the signal that ended it."""
    numbers = [getattr(signal, name) for name in _RELAYED if hasattr(signal, name)]
    job = subprocess.Popen(command, env=environment, close_fds=False)
    with contextlib.closing(_Relay(job)) as relay:
        relayed = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]
        before = {number: signal.signal(number, relay) for number in relayed}
        job.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
    return job.returncode


def pass_on(status: int) -> int:
    """Die of the signal that the job died of, so that the caller sees the same."""
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the job's core
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
