"""Tells whether a thread is still in its training loop, or has gone on to other things."""

from types import CodeType

from stepscope._diagnostics import bytecode, locations
from stepscope._diagnostics.stacks import Stack, from_top_level


def still_inside(at_last_step: Stack, now: Stack) -> bool:
    """Whether some loop encloses both the last step's end and what the thread does now."""
    for then, current in zip(from_top_level(at_last_step), from_top_level(now), strict=False):
        if then.code is not current.code:
            return False
        first, last = sorted((then.offset, current.offset))
        if any(start <= first and last <= end for start, end in _loops(then.code)):
            return True
        if first != last:
            return False
    return False


def _loops(code: CodeType) -> list[tuple[int, int]]:
    return [] if locations.is_standard_library(code) else bytecode.loops(code)  # as a thread pool's
