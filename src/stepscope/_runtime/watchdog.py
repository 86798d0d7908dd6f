"""The job's side of the watchdog process."""

import os
import threading
from collections.abc import Callable

from stepscope._runtime import descriptors, detached, threads, watchdog_process
from stepscope._runtime.interruptions import tolerate
from stepscope._runtime.watchdog_process import FATAL, QUIT

_PARTING_SECONDS = 0.5


class Watchdog:
    """Calls `on_sigterm`, with whether it was armed then, and at last `on_gone`, on a thread."""

    def __init__(self, on_sigterm: Callable[[bool], object], on_gone: Callable[[], object]) -> None:
        # Its end of the pipe stays open here too, or a write could raise SIGPIPE in the job.
        self._its_inbox, self.wakeup = descriptors.pipe()
        self._news, its_outbox = descriptors.pipe()
        os.set_blocking(self.wakeup.fileno(), False)
        self._on_sigterm, self._on_gone = on_sigterm, on_gone
        self._thread: threading.Thread | None = None
        try:
            arguments = ["-S", watchdog_process.__file__, str(os.getpid())]
            detached.start_python(arguments, [self._its_inbox, its_outbox])
        finally:
            its_outbox.close()

    def listen(self) -> None:
        self._thread = threads.start("signals", self._run)

    def tell(self, message: bytes) -> None:
        with tolerate(OSError):
            self.wakeup.write(message)

    def dismiss(self) -> None:
        """Returns once the signals that came before now have been heard of."""
        self.tell(QUIT)
        if self._thread:
            self._thread.join(_PARTING_SECONDS)

    def close(self) -> None:
        for descriptor in (self.wakeup, self._its_inbox, self._news):
            descriptor.close()

    def _run(self) -> None:
        with tolerate(OSError):
            while message := self._news.read(1):
                self._on_sigterm(message == FATAL)
        self.wakeup.plug()  # Python goes on writing to it until the main thread says otherwise
        self._on_gone()
