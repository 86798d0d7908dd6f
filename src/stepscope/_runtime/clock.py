"""Relates the wall clock to `time.perf_counter`, on which everything is timed."""

import functools
import sys
import time
from collections.abc import Callable

from stepscope._imports import isolated
from stepscope._runtime.interruptions import tolerate


def epoch_ns() -> int:
    """The Unix time at which `perf_counter` read zero."""
    # A thread that loses its core between the two reads gets too little, by up to milliseconds.
    return max(time.time_ns() - int(time.perf_counter() * 1e9) for _ in range(3))


class Birth:
    """When the process began. Worked out once, since a reader takes a change for a restart."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock

    @functools.cached_property
    def time(self) -> float:
        with tolerate(OSError), isolated():  # such as for want of a descriptor
            return self._clock() - _process_age()
        return self._clock()

    @functools.cached_property
    def unix_time(self) -> float:
        return round(time.time() - self._clock() + self.time, 2)


def _process_age() -> float:
    import psutil

    created = psutil.Process().create_time()
    if sys.platform == "linux":  # where the time of booting is known only to the second
        return time.clock_gettime(time.CLOCK_BOOTTIME) - created + psutil.boot_time()
    return time.time() - created
