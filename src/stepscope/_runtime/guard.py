"""The one guard that keeps our faults out of the user's job, and warnings that never raise."""

import functools
import logging
import os
import sys
import traceback
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

from stepscope._runtime.interruptions import is_interruption, tolerate

P = ParamSpec("P")
R = TypeVar("R")

STRICT_VARIABLE = "STEPSCOPE_STRICT"
TRUE_WORDS = ("1", "true", "yes", "on")
_GOES_ON = "the job goes on, but its measurements may be incomplete"

logger = logging.getLogger("stepscope")
_said: set[Hashable] = set()


def guarded(bookkeeping: Callable[P, R]) -> Callable[P, R | None]:
    """Log a fault once and return None. Never put this around the user's own call."""
    is_finalizing = sys.is_finalizing  # by then this module's names may be gone

    @functools.wraps(bookkeeping)
    def run_guarded(*args: P.args, **kwargs: P.kwargs) -> "R | None":
        try:
            return bookkeeping(*args, **kwargs)
        except RecursionError:  # the job has left no room on the stack, not even to say so
            return None
        except Exception as error:
            if is_finalizing():
                return None
            if _is_strict() or is_interruption(error):
                raise
            if isinstance(error, OSError):  # the machine's trouble, which may pass
                warn_once("system", f"{error.strerror or error}; {_GOES_ON}")
            else:
                warn_once("fault", f"internal error; {_GOES_ON}\n{traceback.format_exc().strip()}")
            return None

    return run_guarded


@guarded
def warn(message: str) -> None:
    with tolerate(OSError, ValueError):  # from a stream that the job has closed
        logger.addFilter(_bypass_buffer)
        logger.warning("stepscope: %s", message)


def warn_once(topic: Hashable, message: str) -> None:
    if topic not in _said:
        _said.add(topic)
        warn(message)


def _is_strict() -> bool:
    return os.environ.get(STRICT_VARIABLE, "").strip().lower() in TRUE_WORDS


def _bypass_buffer(record: logging.LogRecord) -> bool:
    """Text that is stuck in the buffer of `sys.stderr` would change the job's exit status."""
    stderr = sys.__stderr__
    if logger.hasHandlers() or stderr is None or stderr is not sys.stderr:
        return True
    with tolerate(OSError, ValueError):
        # A file that merely got the number of a closed stderr is not inheritable.
        if os.get_inheritable(stderr.fileno()):
            line = f"{record.getMessage()}\n"
            os.write(stderr.fileno(), line.encode(stderr.encoding, "backslashreplace"))
    return False
