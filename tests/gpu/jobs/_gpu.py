"""What a job needs to be the same on the stand-in and, with `GPU=cuda`, on real hardware."""

import contextlib
import functools
import os
import sys
import time
from pathlib import Path

import torch

KIND = os.environ["GPU"]
IS_REAL = KIND == "cuda"

if not IS_REAL:
    sys.path.append(str(Path(__file__).parents[1]))
    import standin

    standin.install()
    with contextlib.suppress(ImportError):
        import pynvml  # noqa: F401  # as `torch.cuda` does

module = torch.get_device_module(KIND)
first, last = torch.device(KIND, 0), torch.device(KIND, module.device_count() - 1)
PAGEABLE_BYTES_PER_SECOND = 5e9 if IS_REAL else 5e7  # about


def busy(device, seconds):
    """Queue one kernel of that length."""
    if not IS_REAL:
        return standin.busy(device.index, seconds)
    with torch.cuda.device(device):
        return torch.cuda._sleep(int(seconds * _cycles_per_second()))


@functools.cache
def _cycles_per_second():
    start, end, cycles = torch.cuda.Event(True), torch.cuda.Event(True), 200_000_000
    for event in (start, end):  # the first spin brings the clock up
        torch.cuda._sleep(cycles)
        event.record()
    end.synchronize()
    return cycles / start.elapsed_time(end) * 1000


def capture():
    return torch.cuda.graph(torch.cuda.CUDAGraph()) if IS_REAL else standin.capture()


def contexts():
    if not IS_REAL:
        return standin.contexts()
    return list(filter(torch._C._cuda_hasPrimaryContext, range(module.device_count())))


class _Kernels(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs, seconds):
        context.seconds = seconds
        busy(inputs.device, seconds)
        return inputs.clone()

    @staticmethod
    def backward(context, gradient):
        busy(gradient.device, 2 * context.seconds)
        return gradient, None


class Heavy(torch.nn.Linear):
    """A layer that takes the device `seconds`: a third in forward, and the rest in backward."""

    def __init__(self, seconds):
        super().__init__(8, 8)
        self.seconds = seconds

    def forward(self, inputs):
        return _Kernels.apply(super().forward(inputs), self.seconds / 3)


class Rows(torch.utils.data.Dataset):
    def __init__(self, count, seconds=0.0, width=8):
        self.count, self.seconds, self.row = count, seconds, torch.ones(width)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.seconds:
            time.sleep(self.seconds)
        return self.row


def run(jobs):
    """The one that the command line names."""
    jobs[sys.argv[1]](*sys.argv[2:])
