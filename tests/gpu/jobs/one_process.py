"""Each function is a job for one process."""

import gc
import multiprocessing
import time

import _gpu as gpu
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from stepscope.instrumentation._internal import local

STEPS, SECONDS = 30, 0.09  # of a step on the device


def set_up(device=gpu.first, seconds=SECONDS):
    model = gpu.Heavy(seconds).to(device)
    return model, torch.optim.SGD(model.parameters(), 1e-3), torch.ones(2, 8, device=device)


def step(model, optimizer, inputs):
    optimizer.zero_grad()
    loss = model(inputs).mean()
    loss.backward()
    optimizer.step()
    return loss


def write_log(seconds):
    time.sleep(seconds)


def drop(loop):
    """In most children, the frames of the parent's other threads happen to keep it alive."""
    vars(loop).clear()
    gc.collect()


def forked_workers():
    model, optimizer, inputs = set_up(seconds=0.003)
    for _ in range(2):
        for _ in DataLoader(gpu.Rows(STEPS // 2), num_workers=1):
            step(model, optimizer, inputs).item()
    child = multiprocessing.get_context("fork").Process(target=drop, args=[local.loop])
    child.start()
    child.join()
    assert child.exitcode == 0


def last_device():
    model, optimizer, inputs = set_up(gpu.last)
    for _ in range(STEPS):
        step(model, optimizer, inputs).item()
    assert gpu.contexts() == [gpu.last.index]


def graph_warm_up():
    model, optimizer, inputs = set_up()
    with torch.Stream(gpu.first) as side:
        for _ in range(3):
            step(model, optimizer, inputs)
    side.synchronize()
    with torch.no_grad(), gpu.capture():
        model(inputs)
        time.sleep(0.5)
    for _ in range(STEPS - 3):
        step(model, optimizer, inputs).item()


def kernels_between_phases():
    model, optimizer, inputs = set_up(seconds=SECONDS / 2)
    for _ in range(STEPS):
        loss = step(model, optimizer, inputs)
        gpu.busy(gpu.first, SECONDS / 2)  # as for an average of the weights
        loss.item()


def small_copies():
    model, optimizer, _ = set_up(seconds=SECONDS / 2)
    for _ in range(STEPS):
        step(model, optimizer, torch.tensor([[1.0] * 8], device=gpu.first))
        gpu.busy(gpu.first, SECONDS / 2)


def slow_log():
    model, optimizer, inputs = set_up(seconds=0.03)
    for _ in range(STEPS):
        step(model, optimizer, inputs)
        write_log(0.1)


def hidden_log():
    """It never waits, so the device hides the log."""
    model, optimizer, inputs = set_up()
    if gpu.IS_REAL:
        torch.cuda.set_sync_debug_mode("error")
    waits = gpu.IS_REAL or gpu.standin.waits()
    for _ in range(STEPS):
        step(model, optimizer, inputs)
        write_log(SECONDS / 4)
    assert gpu.IS_REAL or gpu.standin.waits() == waits
    if gpu.IS_REAL:
        torch.cuda.set_sync_debug_mode("default")
    gpu.module.synchronize()


def reads_the_loss():
    model, optimizer, inputs = set_up(seconds=0.06)
    for _ in range(STEPS):
        loss = step(model, optimizer, inputs)
        print(loss.item())
        write_log(0.05)


def slow_input(workers="0"):
    model, optimizer, inputs = set_up(seconds=0.06)
    for _ in DataLoader(gpu.Rows(2 * STEPS, seconds=0.1), num_workers=int(workers)):
        step(model, optimizer, inputs)
    gpu.module.synchronize()


def large_batches():
    model, optimizer, _ = set_up(seconds=0.03)
    width = int(0.04 * gpu.PAGEABLE_BYTES_PER_SECOND) // 4
    for batch in DataLoader(gpu.Rows(STEPS, width=width), batch_size=None):
        inputs = batch.to(gpu.first)
        step(model, optimizer, inputs[:8])


def small_kernels():
    model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(40)]).to(gpu.first)
    optimizer, inputs = torch.optim.SGD(model.parameters(), 1e-3), torch.ones(2, 8).to(gpu.first)
    for _ in range(2 * STEPS):
        step(model, optimizer, inputs)


def updates_in_backward():
    model = nn.Sequential(gpu.Heavy(0.01), gpu.Heavy(0.01)).to(gpu.first)
    optimizers = {weight: torch.optim.SGD([weight], 1e-3) for weight in model.parameters()}

    def update(weight):
        optimizers[weight].step()
        optimizers[weight].zero_grad()

    for weight in optimizers:
        weight.register_post_accumulate_grad_hook(update)
    for batch in DataLoader(gpu.Rows(STEPS, seconds=0.08)):
        checkpoint(model, batch.to(gpu.first), use_reentrant=False).mean().backward()


def runs_ahead():
    """Only its seventh step takes a cosine."""
    model, optimizer, inputs = set_up(seconds=0.06)
    for number in range(1, 13):
        step(model, optimizer, inputs.cos() if number == 7 else inputs)
    gpu.module.synchronize()


def too_large():
    model, optimizer, inputs = set_up(seconds=0.003)
    for number in range(1, STEPS):
        if number == 21:
            model.register_forward_hook(lambda *_: torch.empty(1 << 40, device=gpu.first))
        step(model, optimizer, inputs)


if __name__ == "__main__":
    gpu.run(globals())
