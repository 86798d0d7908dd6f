"""Sees to it that SIGTERM ends a job in which no Python can run, because C code holds the GIL.

It runs as a script beside the job, and reads the job's signal wake-up descriptor.
"""

import os
import select
import signal
import sys
import time

# From the job, among the numbers of its signals, all of which are lower.
ARM, DISARM, FLUSHING, QUIT = (bytes([number]) for number in range(252, 256))
# To the job: SIGTERM came, while armed or not.
FATAL, HANDLED = b"F", b"H"

_ANSWER_SECONDS = 0.5
_FLUSH_SECONDS = 3.0


def watch(job: int, inbox: int, outbox: int) -> None:
    is_armed, since, allowed = False, None, _ANSWER_SECONDS
    while since is None or _is_readable(inbox, since + allowed - time.monotonic()):
        message = os.read(inbox, 1)
        if message in (b"", QUIT):
            return
        if message in (ARM, DISARM):
            is_armed, since = message == ARM, None
        elif message == FLUSHING:
            allowed = _FLUSH_SECONDS
        elif message[0] == signal.SIGTERM:
            if is_armed and since is None:
                since = time.monotonic()
            os.write(outbox, FATAL if is_armed else HANDLED)
    _end(job, outbox)


def _end(job: int, outbox: int) -> None:
    """Our handler takes one signal at a time, so a second one finds the default action."""
    gone = select.poll()
    gone.register(outbox, select.POLLERR)
    for number in [signal.SIGTERM] * 10 + [signal.SIGKILL]:
        os.kill(job, number)
        if gone.poll(50):
            return


def _is_readable(descriptor: int, seconds: float) -> bool:
    readable = select.poll()
    readable.register(descriptor, select.POLLIN)
    return seconds > 0 and bool(readable.poll(seconds * 1000))


if __name__ == "__main__":
    watch(*map(int, sys.argv[1:]))
