"""Finds the devices that a loop's model is on, and reads their memory and utilization."""

import os
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import (
    Loop,
    listen,
    local,
    names,
    runtime,
    settings,
    tolerate,
)
from stepscope_instrumentation.torch import _optimizers
from stepscope_instrumentation.torch._clock import EventClock, Timeline
from stepscope_instrumentation.torch._frames import unobserved

_SYNCHRONOUS = ("cpu", "meta")
# There `elapsed_time` waits for all queued work, and can deadlock.
_UNTIMED = ("mps",)
_FIRST_WITH_TF32 = 8
_MONITORS = {"pynvml": "NVMLError", "amdsmi": "AmdSmiException"}  # that PyTorch may ask


def install(torch: ModuleType, patches: Patches) -> None:
    @guarded
    def start_loop() -> None:
        follow(local.loop, _optimizers.all_parameters())

    listen(patches, runtime().listeners.loop_start, start_loop)
    listen(patches, runtime().listeners.reading, _Gauges().record)


@guarded
def note_model(loop: Loop, model: Any) -> None:
    """For one that has no optimizer, or has moved. Its first weight tells whether to look on."""
    if _new_devices(loop, [next(_optimizers.weights_of(model), None)]):
        follow(loop, _optimizers.weights_of(model))


@guarded
def out_of_memory(loop: Loop) -> None:
    runtime().start()
    loop.aggregate(impatient=True, then=lambda detector: detector.close_pending_step())
    loop.metrics.gauge(names.OUT_OF_MEMORY_STEP).set(loop.publisher.number + 1)


def _new_devices(loop: Loop, weights: Iterable[Any]) -> list[Any]:
    with unobserved():
        found = {w.device: None for w in weights if issubclass(type(w), torch.Tensor)}
    return [d for d in found if d.type not in _SYNCHRONOUS and d not in loop.devices]


@guarded
def follow(loop: Loop, weights: Iterable[Any]) -> None:
    """A device that holds a weight is open already, whichever one is current."""
    note_clock = loop.runtime.loops.note_clock
    for device in _new_devices(loop, weights):
        loop.devices.append(device)
        is_timed = settings.DEVICE_TIMING.get() and device.type not in _UNTIMED
        if not (is_timed and _module_of(device)):
            note_clock(names.HOST_CLOCK)
            continue
        if not isinstance(clock := loop.clock, EventClock):
            clock = EventClock(loop.runtime.clock, lambda: note_clock(names.HOST_CLOCK))
            loop.use_clock(clock)
            note_clock(names.DEVICE_CLOCK)
        clock.add(Timeline(device))


def has_idle_tensor_cores(loop: Loop) -> bool:
    """Whether float32 products stay off them. NVIDIA's have had TF32 since capability 8."""
    module: Any = _module_of(loop.devices[0]) if loop.devices and not torch.version.hip else None
    if not hasattr(module, "get_device_properties"):
        return False
    matmul = torch.backends.cuda.matmul
    # Since 2.9, the older setting raises if the job has used the newer.
    precision = getattr(matmul, "fp32_precision", None) or ("tf32" if matmul.allow_tf32 else "")
    major = getattr(module.get_device_properties(loop.devices[0].index), "major", 0)
    is_forced = os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"
    return major >= _FIRST_WITH_TF32 and precision != "tf32" and not is_forced


def _module_of(device: Any) -> Any:
    """Such as `torch.cuda`. None if it is no accelerator, or was opened before a fork."""
    if getattr(torch.accelerator.current_accelerator(), "type", None) != device.type:
        return None
    module = torch.get_device_module(device)
    return None if getattr(module, "_is_in_bad_fork", bool)() else module


class _Gauges:
    """Of a loop's first device. None of these calls opens a context, or waits for the device."""

    def __init__(self) -> None:
        self._has_utilization = True

    def record(self, last: bool) -> None:
        loops = [loop for loop in runtime().loops.all() if loop.devices]
        module: Any = _module_of(device := loops[0].devices[0]) if loops else None
        if not hasattr(module, "memory_reserved"):
            return
        gauge, index = runtime().metrics.gauge, device.index
        with tolerate(RuntimeError):  # an allocator of the job's own keeps no figures
            held, peak = module.memory_reserved(index), module.max_memory_reserved(index)
            gauge(names.DEVICE_MEMORY).set(held)
            gauge(names.DEVICE_MEMORY_PEAK).set(peak)
        gauge(names.DEVICE_MEMORY_LIMIT).set(module.get_device_properties(index).total_memory)
        errors = [getattr(sys.modules[m], e) for m, e in _MONITORS.items() if sys.modules.get(m)]
        if errors and self._has_utilization and hasattr(module, "utilization") and not last:
            self._has_utilization = False  # for good if the query fails, as it does under MIG
            with tolerate(RuntimeError, ImportError, *errors):
                gauge(names.DEVICE_UTILIZATION).set(module.utilization(index) / 100)
                self._has_utilization = True
