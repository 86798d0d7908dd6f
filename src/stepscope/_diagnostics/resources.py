"""The process's use of CPU and memory, and the host's room for more."""

import math
import threading
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import psutil

from stepscope import _names as names
from stepscope._diagnostics.cgroups import Cgroups, Memory, allowed_cores
from stepscope._diagnostics.cpu_time import seconds_queued
from stepscope._imports import isolated
from stepscope._recording.loop import Loop
from stepscope._runtime.interruptions import tolerate

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

_COUNTERS: tuple[tuple[Any, ...], ...] = (
    (names.PROCESS_CPU,),
    (names.HOST_CPU, "busy"),
    (names.HOST_CPU, "idle"),
    (names.CPU_WAIT,),
)


class Resources:
    def __init__(self, runtime: "Runtime", cgroups: Cgroups | None = None) -> None:
        self._runtime = runtime
        self._process = psutil.Process()
        self._cgroups = cgroups or Cgroups()
        self._cores = allowed_cores()
        self._read_at = self._process_seconds = 0.0
        self._core_seconds: dict[int, tuple[float, float]] = {}
        self._queued: dict[Loop, float] = {}
        self._reading = threading.Lock()

    def record_use(self, active: Collection[Loop], leaving: Loop | None = None) -> None:
        """Share out the use since the last call. One that is `leaving` has none of the set-up."""
        with self._reading, isolated(psutil):
            since, self._read_at = self._read_at, self._runtime.clock()
            used = [seconds / (len(active) or 1) for seconds in self._used_since(active)]
            queued, loops = self._queued, self._runtime.loops.all()
            self._queued = {loop: seconds_queued(loop.thread.native_id) for loop in loops}
            for loop in active if used else ():
                until = loop.counted_until if loop is leaving else self._read_at
                part = min(max(until - since, 0.0) / (self._read_at - since or 1.0), 1.0)
                waited = self._queued.get(loop, 0.0) - queued.get(loop, math.inf)
                for series, seconds in zip(_COUNTERS, (*used, waited), strict=True):
                    loop.metrics.counter(*series).increase_by(round(max(seconds, 0.0) * part, 6))

    def record_levels(self) -> None:
        with isolated(psutil):
            resident, host = self._process.memory_info().rss, host_memory()
        memory = self._cgroups.tightest_memory(host)
        cores, quotas = self._cores, self._cgroups.cpu_quotas()
        gauge, text = self._runtime.metrics.gauge, self._runtime.metrics.text
        gauge(names.CPU_LIMIT).set(min([len(cores), *quotas.values()]))
        gauge(names.PROCESS_MEMORY, names.MAIN_PROCESS).set(resident)
        gauge(names.MEMORY_AVAILABLE).set(int(float(f"{memory.available:.1e}")))
        listed = " ".join(f"{group}={quota:g}" for group, quota in quotas.items())
        text(names.LIMIT_INFO, "affinity").set(f"{sum(1 << core for core in cores):x}")
        text(names.LIMIT_INFO, "quotas").set(listed or "none")
        text(names.LIMIT_INFO, "memory").set(str(memory.group or names.OF_THE_HOST))

    def _used_since(self, active: Collection[Loop]) -> list[float]:
        """The seconds of the process, and of its cores when busy and idle; none at first."""
        self._cores = _cores_of(active) or self._cores
        before, self._process_seconds = self._process_seconds, time.process_time()
        earlier, self._core_seconds = self._core_seconds, _core_seconds()
        cores = self._cores & earlier.keys() & self._core_seconds.keys()
        on_host = (sum(self._core_seconds[n][i] - earlier[n][i] for n in cores) for i in (0, 1))
        return [self._process_seconds - before, *on_host] if earlier else []


def _cores_of(loops: Collection[Loop]) -> set[int]:
    """A job that binds itself binds only the thread that asks, and not ours."""
    cores: set[int] = set()
    for loop in loops:
        with tolerate(OSError):  # the thread has ended
            cores |= allowed_cores(loop.thread.native_id or 0)
    return cores


def _core_seconds() -> dict[int, tuple[float, float]]:
    times = psutil.cpu_times(percpu=True)
    idle = [core.idle + getattr(core, "iowait", 0.0) for core in times]
    return {n: (sum(core) - idle[n], idle[n]) for n, core in enumerate(times)}


def host_memory() -> Memory:
    host = psutil.virtual_memory()
    return Memory(host.total, host.available)
