"""What the kernel does with a signal. Python's `signal` module knows only what it has set itself.

These work on any thread.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator

_SIGACTION_BYTES = 256  # more than any platform's; all zeros mean the default action


@functools.cache
def _process() -> ctypes.PyDLL:
    symbols = ctypes.PyDLL(None)
    symbols.PyOS_getsig.restype = ctypes.c_void_p
    return symbols


def handler_address(number: int) -> int | None:
    """None for the default action."""
    address: int | None = _process().PyOS_getsig(number)
    return address


def set_default(number: int) -> None:
    _process().PyOS_setsig(number, None)


def set_one_shot(number: int, address: int | None) -> None:
    """Have the kernel go back to the default action as it calls this handler. Needs glibc."""
    if hasattr(_process(), "sysv_signal"):
        _process().sysv_signal(number, ctypes.c_void_p(address))


@contextlib.contextmanager
def default_for_now(number: int) -> Iterator[None]:
    default, saved = (ctypes.create_string_buffer(_SIGACTION_BYTES) for _ in range(2))
    _process().sigaction(number, None, saved)
    try:
        _process().sigaction(number, default, None)
        yield
    finally:
        _process().sigaction(number, saved, None)
