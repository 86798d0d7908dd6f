"""A CUDA device's clock, memory and utilisation."""

import importlib.util
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import Loop, local, names, runtime, settings

# Device time is only ever pulled forward to the host's, so it must not be the faster clock.
_SECONDS_PER_MILLISECOND = 0.9999e-3


def install(torch: ModuleType, patches: Patches) -> None:
    gauges = _Gauges()

    @guarded
    def find_device() -> None:
        # Only a device that the job itself has opened.
        if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
            gauges.attach(torch.cuda.current_device())
            if not local.loop.has_clock and settings.DEVICE_TIMING.get():
                local.loop.use_clock(CudaClock(torch.cuda))

    patches.listen(runtime().listeners.loop_start, find_device)
    patches.listen(runtime().listeners.reading, gauges.record)


class CudaClock:
    """Events on the training stream, polled later and never waited for.

    Only the training thread polls: a query from any thread would break its graph capture.
    """

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._stream = cuda.current_stream()
        self._thread = threading.get_ident()
        self._spare: list[Any] = []
        self._last: tuple[Any, float] | None = None

    def mark(self) -> Any:
        if self._cuda.is_current_stream_capturing():
            return None
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def reached(self, mark: Any, marked_at: float) -> float | None:
        if threading.get_ident() != self._thread or self._cuda.is_current_stream_capturing():
            return None
        try:
            if not mark.query():
                return None
            # The device cannot be ahead of the host, and is level with it whenever it idles.
            at = marked_at
            if self._last:
                previous, previous_at = self._last
                at = max(at, previous_at + previous.elapsed_time(mark) * _SECONDS_PER_MILLISECOND)
                self._spare.append(previous)
        except RuntimeError:  # the job's own CUDA error, which it will meet for itself
            return marked_at
        self._last = (mark, at)
        return at


class _Gauges:
    def __init__(self) -> None:
        self._device: int | None = None
        self._utilization: Callable[[int], int] | None = None

    def attach(self, device: int) -> None:
        if self._device is None:
            self._device = device
            limit = torch.cuda.get_device_properties(device).total_memory
            runtime().metrics.gauge(names.DEVICE_MEMORY_LIMIT).set(limit)
            if importlib.util.find_spec("pynvml"):
                self._utilization = torch.cuda.utilization

    def record(self, last: bool) -> None:
        if self._device is not None:
            runtime().metrics.gauge(names.DEVICE_MEMORY).set(
                torch.cuda.memory_reserved(self._device)
            )
            if self._utilization and not last:
                runtime().metrics.gauge(names.DEVICE_UTILIZATION).set(
                    self._utilization(self._device) / 100
                )


@guarded
def out_of_memory(loop: Loop) -> None:
    runtime().start()
    loop.aggregate(impatient=True, then=lambda detector: detector.close_pending_step())
    loop.metrics.gauge(names.OUT_OF_MEMORY_STEP).set(loop.publisher.number + 1)
