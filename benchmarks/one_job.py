"""What a single job can notice: python benchmarks/one_job.py [WORD...]

Each figure comes from turns with and without stepscope, and is the median of their differences.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "STEPSCOPE_"))}
PLAIN, MEASURED = [sys.executable], [sys.executable, "-m", "stepscope", "run", sys.executable]
SAMPLED_JOB = Path(__file__).parent / "scoreboard" / "jobs" / "torch_python_transform.py"
IN_A_WORKER = '{"num_workers": 1, "persistent_workers": true}'
SAMPLED_PAIRS = 25  # two runs of it can differ by 10% with no tool at all


def output(*command, **variables):
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": ENVIRONMENT | variables, "capture_output": True}
        return subprocess.run(command, **options, text=True, check=True).stdout


def figures(launcher, function):
    return [float(word) for word in output(*launcher, __file__, "--inside", function).split()]


def tiny_training():
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16))
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    loader = torch.utils.data.DataLoader([torch.randn(8, 16)] * 10**6, batch_size=None)
    for inputs in loader:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        yield


def alternate():
    """Only PyTorch's patches come and go, so the run ages as a real one does."""
    from stepscope_instrumentation.torch import TorchInstrumentor

    steps, turns = tiny_training(), []

    def cpu_per_step(count=512):
        for _ in zip(range(32), steps, strict=False):
            pass
        start = time.process_time()
        for _ in zip(range(count), steps, strict=False):
            pass
        return (time.process_time() - start) / count

    for _ in range(60):
        measured = cpu_per_step()
        TorchInstrumentor().uninstrument()
        turns.append((cpu_per_step(), measured))
        TorchInstrumentor().instrument()
    print(*map(statistics.median, zip(*[(a, b - a) for a, b in turns], strict=True)))


def first_steps():
    import torch

    torch.optim.SGD([torch.ones(1)])  # it imports much, with or without stepscope
    torch.utils.data.DataLoader([])
    steps, times = tiny_training(), [time.perf_counter()]
    times += [time.perf_counter() for _ in zip(range(2000), steps, strict=False)]
    print(max(b - a for a, b in itertools.pairwise(times)))


def start_children():
    bare = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}

    def seconds(environment):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", ""], env=environment, check=True)
        return time.perf_counter() - start

    print(statistics.median(seconds(os.environ) - seconds(bare) for _ in range(31)))


def step():
    plain, added = figures(MEASURED, "alternate")
    return f"added to a step of {plain * 1e6:.0f} us: {added * 1e6:.1f} us, {added / plain:.1%}"


def pause():
    added = [figures(MEASURED, "first_steps")[0] - figures(PLAIN, "first_steps")[0] for _ in "123"]
    return f"added to the longest of the first steps: {statistics.median(added) * 1e3:.0f} ms"


def child():
    return f"added to a child's start: {figures(MEASURED, 'start_children')[0] * 1e3:.0f} ms"


def sampling():
    def seconds(launcher):
        return float(output(*launcher, SAMPLED_JOB, "--set", IN_A_WORKER).split()[-1])

    ratios = [seconds(MEASURED) / seconds(PLAIN) - 1 for _ in range(SAMPLED_PAIRS)]
    low, median, high = statistics.quantiles(ratios)
    spread = f"quartiles {low:+.1%} and {high:+.1%}"
    return f"added to a short job whose stacks are sampled: {median:+.1%} ({spread})"


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        globals()[sys.argv[2]]()
    else:
        for name in sys.argv[1:] or ("step", "pause", "child", "sampling"):
            print(globals()[name](), flush=True)
