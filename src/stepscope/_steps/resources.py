"""The process's use of CPU and memory, and the host's room for more."""

import os
import threading
import time
from pathlib import Path

import psutil

from stepscope import _names as names
from stepscope._imports import isolated
from stepscope._metrics import own
from stepscope._steps.scheduler import seconds_queued
from stepscope._telemetry.interruptions import tolerate

_CGROUP = Path("/sys/fs/cgroup")


class Resources:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._cores = _allowed_cores()
        self._totals: list[float] = []

    def record(self, thread: threading.Thread, counts: bool) -> None:
        """Publish the use since the last call, if that time `counts` as training."""
        with isolated(psutil):
            self._record(thread, counts)

    def _record(self, thread: threading.Thread, counts: bool) -> None:
        busy, idle = self._host_seconds()
        before = self._totals
        self._totals = [time.process_time(), seconds_queued(thread.native_id), busy, idle]
        if not before or not counts:
            return
        cells = [
            own.counter(names.PROCESS_CPU),
            own.counter(names.CPU_WAIT),
            own.counter(names.HOST_CPU, "busy"),
            own.counter(names.HOST_CPU, "idle"),
        ]
        for cell, earlier, now in zip(cells, before, self._totals, strict=True):
            cell.increase_by(round(max(now - earlier, 0.0), 6))
        own.gauge(names.CPU_LIMIT).set(min(len(self._cores), _cpu_quota()))
        own.gauge(names.PROCESS_MEMORY, names.MAIN_PROCESS).set(self._process.memory_info().rss)
        own.gauge(names.MEMORY_AVAILABLE).set(int(float(f"{_memory_available():.1e}")))

    def _host_seconds(self) -> tuple[float, float]:
        times = [t for n, t in enumerate(psutil.cpu_times(percpu=True)) if n in self._cores]
        idle = sum(core.idle + getattr(core, "iowait", 0.0) for core in times)
        return sum(map(sum, times)) - idle, idle


def _allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _cpu_quota() -> float:
    quota = _numbers(_CGROUP / "cpu.max")
    return quota[0] / quota[1] if len(quota) == 2 else float("inf")


def _memory_available() -> int:
    available: int = psutil.virtual_memory().available
    if limit := _numbers(_CGROUP / "memory.max"):
        anonymous = _numbers(_CGROUP / "memory.stat")[:1]  # the page cache can be given back
        return max(min(available, limit[0] - sum(anonymous)), 0)
    return available


def _numbers(path: Path) -> list[int]:
    with tolerate(OSError):
        return [int(word) for word in path.read_bytes().split() if word.isdigit()]
    return []
