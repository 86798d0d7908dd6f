"""Takes over what OpenTelemetry logs while it works for us, so that each cause is said once."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

Hear = Callable[[logging.LogRecord], object]


class _Listener(threading.local):
    """One filter for all loggers and threads, so that none is removed while another logs."""

    hear: Hear | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        if self.hear and record.levelno >= logging.WARNING:
            self.hear(record)
        return not self.hear


_listener = _Listener()


def listen_to(*prefixes: str) -> None:
    """The loggers that exist by now, and whose names begin so."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(prefixes):
            logging.getLogger(name).addFilter(_listener)


@contextlib.contextmanager
def overheard(hear: Hear = lambda _: None) -> Iterator[None]:
    """What this thread logs to those goes to `hear` alone."""
    before, _listener.hear = _listener.hear, hear
    try:
        yield
    finally:
        _listener.hear = before
