"""What runs in the exporter subprocess: the senders, one a thread."""

import contextlib
import json
import os
import pickle
import select
import socket
import threading
from typing import Any

from stepscope._runtime import lenient_import

lenient_import.import_tracing()

from stepscope._export import sender
from stepscope._wording import one_line

_LAST_SECONDS = 3.0  # for what is under way when the job ends


class _Line(threading.Thread):
    """Serves one client."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(daemon=True)
        self._connection = socket.socket(fileno=os.dup(descriptor))
        self._connection.setblocking(True)

    def run(self) -> None:
        made = None
        with (
            contextlib.suppress(EOFError, ConnectionError, pickle.UnpicklingError),
            self._connection.makefile("rb") as requests,
        ):
            while True:
                target, batch = pickle.load(requests)
                made = made or sender.Sender(target, lambda *complaint: self.say(complaint))
                self.say(made.send(batch))

    def say(self, what: object) -> None:
        with contextlib.suppress(ConnectionError):  # the job has ended, but a retry may yet succeed
            self._connection.sendall(json.dumps(what).encode() + b"\n")


def serve(exporters: str, *descriptors: str) -> None:
    sender.hide_bad_timeouts()
    for exporter in json.loads(exporters):
        sender.load(exporter)
    lines, hangups = [_Line(int(descriptor)) for descriptor in descriptors], select.poll()
    threading.excepthook = _explain_and_exit
    for line, descriptor in zip(lines, descriptors, strict=True):
        hangups.register(int(descriptor), select.POLLHUP)
        line.start()
    for _ in lines:
        hangups.unregister(hangups.poll()[0][0])
    for line in lines:
        line.join(_LAST_SECONDS / len(lines))
    os._exit(0)


def _explain_and_exit(death: Any) -> None:
    """So that the job hears of it, and does not wait."""
    if isinstance(death.thread, _Line):
        death.thread.say(["gone", one_line(f"the exporting process failed: {death.exc_value!r}")])
    os._exit(1)
