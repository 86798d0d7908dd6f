"""Lowers Python's switch interval while stacks are sampled, unseen by the job.

The GIL is handed over only after that interval. At the default, samples land where the job lets
go of it, and short bursts of pure Python are never seen.
"""

import itertools
import operator
import sys
from sys import getswitchinterval, setswitchinterval

from stepscope._runtime.replacements import Function, Replacements

DEFAULT = 0.005
_LOWERED = 1e-6 * 11  # as Python gives it back, and no value that a job would choose
_SHORT_ENOUGH = 1e-4
_ROUNDING = 5e-7  # it is cut to whole microseconds


class SwitchInterval:
    def __init__(self) -> None:
        self._disguise = Replacements()

    def lower(self) -> bool:
        """Whether samples can be trusted now. An interval that the job has chosen is left alone."""
        if getswitchinterval() == DEFAULT:
            self._disguise.replace(sys, "getswitchinterval", _hiding)
            _exchange(DEFAULT, _LOWERED)
        return getswitchinterval() <= _SHORT_ENOUGH

    def restore(self) -> None:
        _exchange(_LOWERED, DEFAULT)
        self._disguise.undo()


def _hiding(original: Function) -> Function:
    return lambda: DEFAULT if (interval := original()) == _LOWERED else interval


def _exchange(expected: float, new: float) -> None:
    """In one C call, so that the job cannot set its own between the test and the change."""
    is_expected = map(expected.__eq__, map(operator.methodcaller("__call__"), [getswitchinterval]))
    list(map(setswitchinterval, itertools.compress([new + _ROUNDING], is_expected)))
