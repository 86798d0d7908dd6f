"""Relates the wall clock to `time.perf_counter`, on which everything is timed."""

import sys
import time


def epoch_ns() -> int:
    """The Unix time at which `perf_counter` read zero."""
    # A thread that loses its core between the two reads gets too little, by up to milliseconds.
    return max(time.time_ns() - int(time.perf_counter() * 1e9) for _ in range(3))


def process_age() -> float:
    import psutil

    created = psutil.Process().create_time()
    if sys.platform == "linux":  # where the time of booting is known only to the second
        return time.clock_gettime(time.CLOCK_BOOTTIME) - created + psutil.boot_time()
    return time.time() - created
