"""The process's use of CPU and memory, and the host's room for more."""

import math
import os
import threading
import time
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from stepscope import _names as names
from stepscope._diagnostics.cpu_time import seconds_queued
from stepscope._imports import isolated
from stepscope._recording.loop import Loop
from stepscope._runtime.interruptions import tolerate

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

_CGROUP = Path("/sys/fs/cgroup")
_COUNTERS: tuple[tuple[Any, ...], ...] = (
    (names.PROCESS_CPU,),
    (names.HOST_CPU, "busy"),
    (names.HOST_CPU, "idle"),
    (names.CPU_WAIT,),
)


class Resources:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._process = psutil.Process()
        self._cores = _allowed_cores()
        self._read_at = 0.0
        self._totals: list[float] = []
        self._queued: dict[Loop, float] = {}
        self._reading = threading.Lock()

    def record_use(self, active: Collection[Loop], leaving: Loop | None = None) -> None:
        """Share out the use since the last call. One that is `leaving` has none of the set-up."""
        with self._reading, isolated(psutil):
            since, self._read_at = self._read_at, self._runtime.clock()
            before, self._totals = self._totals, [time.process_time(), *self._host_seconds()]
            queued, loops = self._queued, self._runtime.loops.all()
            self._queued = {loop: seconds_queued(loop.thread.native_id) for loop in loops}
            for loop in active if before else ():
                until = loop.counted_until if loop is leaving else self._read_at
                part = min(max(until - since, 0.0) / (self._read_at - since or 1.0), 1.0)
                used = [(b - a) / len(active) for a, b in zip(before, self._totals, strict=True)]
                waited = self._queued.get(loop, 0.0) - queued.get(loop, math.inf)
                for series, seconds in zip(_COUNTERS, (*used, waited), strict=True):
                    loop.metrics.counter(*series).increase_by(round(max(seconds, 0.0) * part, 6))

    def record_levels(self) -> None:
        with isolated(psutil):
            resident, available = self._process.memory_info().rss, _memory_available()
        gauge = self._runtime.metrics.gauge
        gauge(names.CPU_LIMIT).set(min(len(self._cores), _cpu_quota()))
        gauge(names.PROCESS_MEMORY, names.MAIN_PROCESS).set(resident)
        gauge(names.MEMORY_AVAILABLE).set(int(float(f"{available:.1e}")))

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
    return quota[0] / quota[1] if len(quota) == 2 else math.inf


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
