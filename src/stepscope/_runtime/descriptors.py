"""File descriptors that stay open beside a job, which may close them and reuse their numbers."""

import errno
import os
import socket
import sys
from typing import Any

from stepscope._runtime.interruptions import tolerate

if sys.platform != "win32":
    import fcntl

_OUT_OF_THE_WAY = 5000


class Descriptor:
    """Takes a descriptor over. It gets a high number, and is checked before each use."""

    def __init__(self, number: int) -> None:
        self._number = number
        with tolerate(OSError):  # no higher number is free
            lowest = min(_OUT_OF_THE_WAY, os.sysconf("SC_OPEN_MAX") * 3 // 4)
            self._number = fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, lowest)
            os.close(number)
        self._file: os.stat_result | None = os.fstat(self._number)

    def is_open(self) -> bool:
        with tolerate(OSError):
            return self._file is not None and os.path.samestat(self._file, os.fstat(self._number))
        return False

    def fileno(self) -> int:
        if not self.is_open():
            raise OSError(errno.EBADF, "the job has closed a descriptor of stepscope's")
        return self._number

    def read(self, size: int) -> bytes:
        return os.read(self.fileno(), size)

    def write(self, data: bytes | memoryview) -> None:
        while data:
            data = data[os.write(self.fileno(), data) :]

    def close(self) -> None:
        was_open, self._file = self.is_open(), None
        if was_open:
            os.close(self._number)

    def plug(self) -> None:
        """If the job has closed it, keep its number from being given to a file of the job's."""
        if self._file and not self.is_open():
            with tolerate(OSError), open(os.devnull, "wb") as nowhere:
                self._number = fcntl.fcntl(nowhere, fcntl.F_DUPFD_CLOEXEC, self._number)
                self._file = os.fstat(self._number)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a process that `multiprocessing` is starting."""
        from multiprocessing.reduction import DupFd

        return _received, (DupFd(self.fileno()),)


def _received(duplicate: Any) -> Descriptor:
    return Descriptor(duplicate.detach())


def make_room() -> None:
    """The kernel takes some 20 ms to extend its table for the first high number."""
    if sys.platform != "win32":
        Descriptor(os.open(os.devnull, os.O_RDONLY)).close()


def pipe() -> tuple[Descriptor, Descriptor]:
    reading, writing = os.pipe()
    return Descriptor(reading), Descriptor(writing)


def adopt(connection: socket.socket, *, blocking: bool) -> Descriptor:
    connection.setblocking(blocking)  # whatever default time-out the job has set
    return Descriptor(connection.detach())
