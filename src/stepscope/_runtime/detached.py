"""Starts a helper process that is no child of the job, which may wait for all of its own."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from stepscope._runtime import dispositions
from stepscope._runtime.descriptors import Descriptor
from stepscope._runtime.interruptions import tolerate


def is_possible() -> bool:
    """Not on Windows, and not where `sys.executable` is no Python."""
    is_python = bool(sys.executable) and not hasattr(sys, "frozen")
    return is_python and hasattr(os, "fork") and os.path.exists("/bin/sh")


def start_python(arguments: Sequence[str], descriptors: Sequence[Descriptor]) -> None:
    """The descriptors' numbers follow the arguments."""
    numbers = [descriptor.fileno() for descriptor in descriptors]
    # `-I` keeps it from being instrumented. The shell leaves at once, and the job's handler
    # must not hear of that.
    python = [sys.executable, "-I", *arguments, *map(str, numbers)]
    with dispositions.default_for_now(signal.SIGCHLD):
        subprocess.run(
            ["/bin/sh", "-c", 'trap "" TERM; "$@" &', "sh", *python],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=numbers,
            start_new_session=True,
        )
    with tolerate(ChildProcessError, AttributeError):  # it has no children; no `waitid` on macOS
        if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            os.kill(os.getpid(), signal.SIGCHLD)  # for one of its own that ended meanwhile
