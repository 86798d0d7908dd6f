"""What runs in the exporter subprocess: the official exporters, one a thread."""

import contextlib
import json
import logging
import os
import pickle
import select
import socket
import threading
from importlib.metadata import entry_points
from typing import Any

_LAST_SECONDS = 3.0  # for what is under way when the job ends


class _Complaints(logging.Handler):
    """Keeps each thread's first warning."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.by_thread: dict[int | None, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.by_thread.setdefault(record.thread, record.getMessage())


def serve(exporters: str, *descriptors: str) -> None:
    complaints = _Complaints()
    logging.root.addHandler(complaints)
    installed = entry_points()
    threads, hangups = [], select.poll()
    lines = zip(json.loads(exporters).items(), map(int, descriptors), strict=True)
    for (signal, name), descriptor in lines:
        (point,) = installed.select(group=f"opentelemetry_{signal}_exporter", name=name)
        arguments = (point.load(), os.dup(descriptor), complaints)
        threads.append(threading.Thread(target=_deliver, args=arguments, daemon=True))
        hangups.register(descriptor, select.POLLHUP)
    threading.excepthook = lambda _: os._exit(1)  # so that the job hears of it, and does not wait
    for thread in threads:
        thread.start()
    for _ in threads:
        hangups.unregister(hangups.poll()[0][0])
    for thread in threads:
        thread.join(_LAST_SECONDS / len(threads))
    os._exit(0)


def _deliver(make_exporter: Any, descriptor: int, complaints: _Complaints) -> None:
    connection, exporter = socket.socket(fileno=descriptor), None
    connection.setblocking(True)
    with (
        contextlib.suppress(EOFError, ConnectionError, pickle.UnpicklingError),
        connection.makefile("rb") as requests,
    ):
        while True:
            data = pickle.load(requests)
            exporter = exporter or make_exporter()
            accepted = exporter.export(data).name == "SUCCESS"
            complaint = complaints.by_thread.pop(threading.get_ident(), "")
            connection.sendall(json.dumps([accepted, complaint]).encode() + b"\n")
