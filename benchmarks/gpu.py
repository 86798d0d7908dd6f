"""Device times against torch.profiler's, and the overhead: python benchmarks/gpu.py [DEVICE]

The device is `cuda` by default. With `cpu`, the profiler's operators stand for the kernels.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.autograd import DeviceType
from torch.profiler import profile, record_function

PHASES = ("forward", "backward", "optimizer")
STEP_SECONDS = 0.02
WARMUP_STEPS, PROFILED_STEPS, STEPS = 50, 30, 250
PAIRS = 3
MOST_ERROR, MOST_OVERHEAD = 0.05, 0.005


class Job:
    def __init__(self, device, batch):
        width = 4096 if device == "cuda" else 256
        self.wait = torch.get_device_module(device).synchronize
        self.model = torch.nn.Sequential(*[torch.nn.Linear(width, width) for _ in range(8)])
        self.optimizer = torch.optim.Adam(self.model.to(device).parameters(), 1e-6)
        self.criterion, self.inputs = torch.nn.MSELoss(), torch.randn(batch, width, device=device)

    def train(self, steps, phase=contextlib.nullcontext, reads_loss=False):
        """Returns the seconds that a step took."""
        self.wait()
        start = time.perf_counter()
        for inputs in torch.utils.data.DataLoader([self.inputs] * steps, batch_size=None):
            with phase("forward"):
                loss = self.criterion(self.model(inputs), inputs)
            with phase("backward"):
                loss.backward()
            with phase("optimizer"):
                self.optimizer.step()
                self.optimizer.zero_grad()
            if reads_loss:
                loss.item()
        self.wait()
        return (time.perf_counter() - start) / steps


def batch_for_step(device):
    batch = 1024
    for _ in range(3):
        job = Job(device, batch)
        job.train(5)
        batch = max(round(batch * STEP_SECONDS / job.train(10) / 32), 1) * 32
    return batch


def profiled(device, batch):
    """The kernels' seconds in a step, by phase. Each phase is waited for, so it holds its own."""
    job = Job(device, batch)

    @contextlib.contextmanager
    def phase(name):
        with record_function(name):
            yield
            job.wait()

    job.train(WARMUP_STEPS)
    with profile() as profiler:
        job.train(PROFILED_STEPS, phase)
    events, seconds = profiler.events(), dict.fromkeys(PHASES, 0.0)
    phases = [e for e in events if e.name in PHASES and e.device_type == DeviceType.CPU]
    if device == "cuda":
        kernels = [e for e in events if e.device_type != DeviceType.CPU]
        kernels = [e.time_range for e in kernels if not e.is_user_annotation]
    else:
        kernels = [child.time_range for event in phases for child in event.cpu_children]
    for event in phases:
        first, last = event.time_range.start, event.time_range.end
        inside = [k.elapsed_us() for k in kernels if first <= (k.start + k.end) / 2 < last]
        seconds[event.name] += sum(inside) / 1e6 / PROFILED_STEPS
    return seconds


def in_process(launcher, folder, *arguments):
    """The seconds of a step, in a process of its own."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "STEPSCOPE_"))}
    command = [sys.executable, *launcher, Path(__file__).absolute(), *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return float(done.stdout)


def recorded(folder):
    from stepscope._readers.files import stored_runs
    from stepscope._readers.store import read_run

    rank = read_run(stored_runs(Path(folder, ".stepscope"))[0]).typical
    steps = rank.steps - rank.warmup_steps
    return {phase: (rank.phases[phase] - rank.warmup[phase]) / steps for phase in PHASES}


def main(device="cuda"):
    if not torch.get_device_module(device).is_available():
        raise SystemExit(f"This PyTorch has no {device} device.")
    card = torch.cuda.get_device_name() if device == "cuda" else device
    batch = batch_for_step(device)
    print(f"{card}, PyTorch {torch.__version__}, batches of {batch}", flush=True)
    reference, is_met = profiled(device, batch), True
    for loop in ("runs ahead", "reads the loss"):
        with tempfile.TemporaryDirectory() as folder:
            pairs = [
                [
                    in_process(tool, folder, device, batch, loop)
                    for tool in ((), ("-m", "stepscope", "run"))
                ]
                for _ in range(PAIRS)
            ]
            ours = recorded(folder)
        added = sorted(with_tool / without - 1 for without, with_tool in pairs)
        step, overhead = statistics.median(pair[0] for pair in pairs), statistics.median(added)
        print(f"A loop that {loop}, {step * 1e3:.1f} ms a step")
        print(f"  overhead  {overhead:+.2%} ({added[0]:+.2%} to {added[-1]:+.2%})")
        is_met &= overhead < MOST_OVERHEAD
        for phase, theirs in reference.items():
            error = ours[phase] / theirs - 1
            figures = f"{ours[phase] * 1e3:6.2f} ms, torch.profiler {theirs * 1e3:6.2f} ms"
            print(f"  {phase:10}{figures}  {error:+.1%}", flush=True)
            is_met &= abs(error) <= MOST_ERROR
    targets = f"within {MOST_ERROR:.0%}, and an overhead under {MOST_OVERHEAD:.1%}"
    print(f"Targets {'met' if is_met else 'MISSED'}: {targets}")
    return int(not is_met)


def one_side(device, batch, loop):
    job = Job(device, int(batch))
    job.train(WARMUP_STEPS)
    print(job.train(STEPS, reads_loss=loop == "reads the loss"))


if __name__ == "__main__":
    sys.exit((one_side if len(sys.argv) > 2 else main)(*sys.argv[1:]))
