"""A stand-in for a GPU. `install` makes it PyTorch's accelerator, and this `torch.standin`."""

import contextlib
import ctypes
import functools
import os
import sys
import types

import torch

from . import build

NAME = "standin"

Event = torch.Event
device = torch.accelerator.device_index
current_device = torch.accelerator.current_device_index
set_device = torch.accelerator.set_device_index
synchronize = torch.accelerator.synchronize


class Stream(torch.Stream):
    """Like `torch.cuda.Stream`, it has these two in Python."""

    def wait_event(self, event):
        event.wait(self)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())


def current_stream(device=None):
    found = torch.accelerator.current_stream(device)
    return Stream(found.stream_id, found.device_index, found.device_type)


@functools.cache
def driver():
    loaded = ctypes.CDLL(build.library())
    loaded.standin_is_capturing.restype = ctypes.c_bool
    return loaded


def install():
    driver()
    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, sys.modules[__name__])
    torch.utils.generate_methods_for_privateuse1_backend()


def connect(path):
    """Give the default process group collectives on the current device. The ranks share `path`."""
    driver().standin_connect(os.fsencode(path), torch.distributed.group.WORLD.group_name.encode())


def busy(index, seconds):
    """Queue a kernel of that length on the device's current stream."""
    driver().standin_busy(index, ctypes.c_double(seconds))


@contextlib.contextmanager
def capture():
    synchronize()
    with torch.Stream():
        driver().standin_capture(True)
        yield
        driver().standin_capture(False)


def contexts():
    return [index for index in range(device_count()) if driver().standin_contexts() >> index & 1]


def waits():
    """How often the host has waited for the device."""
    return driver().standin_waits()


def utilization(index):
    """Like NVML's, it knows nothing of this process. Under MIG it fails."""
    import pynvml

    if (percent := os.environ["STANDIN_UTILIZATION"]) == "MIG":
        raise pynvml.NVMLError("Not Supported")
    return int(percent)


def is_current_stream_capturing():
    return driver().standin_is_capturing()


def memory_reserved(index):
    return driver().standin_allocated()


def max_memory_reserved(index):
    return driver().standin_peak()


def get_device_properties(index):
    return types.SimpleNamespace(name="stand-in", total_memory=driver().standin_memory(), major=9)


def is_initialized():
    return bool(contexts())


def is_available():
    return True


def device_count():
    return 2


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


def stream(chosen):
    return chosen or contextlib.nullcontext()


def get_rng_state(device=None):
    return torch.get_rng_state()


def set_rng_state(state, device=None):
    torch.set_rng_state(state)


def manual_seed_all(seed):
    pass


def _is_in_bad_fork():
    return driver().standin_owner() not in (0, os.getpid())
