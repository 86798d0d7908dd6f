"""Tells the job's own exceptions, which can land in the middle of our code, from ours."""

import dis
import itertools
import signal
from types import FrameType, TracebackType

_RAISING = (dis.opmap["RAISE_VARARGS"], dis.opmap["RERAISE"])


def is_interruption(error: BaseException) -> bool:
    """Whether it comes from a signal handler, from a debugger or from another thread."""
    entries: list[TracebackType] = []
    entry = error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    installed = [getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()]
    return _was_injected(error, entries[-1]) or any(
        called.tb_frame.f_code in installed or _was_given(called.tb_frame, caller.tb_frame)
        for caller, called in itertools.pairwise(entries)
    )


class tolerate:
    """As `contextlib.suppress`, but a handler's `TimeoutError` is not taken for our `OSError`."""

    def __init__(self, *expected: type[Exception]) -> None:
        self._expected = expected

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, self._expected) and not is_interruption(error)


def _was_given(called: FrameType, caller: FrameType) -> bool:
    """A handler, of whatever type, gets the frame that it interrupts as an argument."""
    values = list(called.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value]
    return any(value is caller for value in values)


def _was_injected(error: BaseException, origin: TracebackType) -> bool:
    """Time-out libraries send a bare class to a thread, where it appears with no `raise`."""
    if error.args or isinstance(error, StopIteration | MemoryError):
        return False
    return origin.tb_frame.f_code.co_code[origin.tb_lasti] not in _RAISING
