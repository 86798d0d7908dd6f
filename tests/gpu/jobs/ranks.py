"""Two ranks, of which the second may be at fault. Each case, such as `fsdp-data`, is a run.

With `GPU=cpu` the tensors are on the host, and the collectives are Gloo's.
"""

import logging
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader

KIND = os.environ["GPU"]
if KIND != "cpu":
    import _gpu as gpu

STEPS, BLOCKS, HANGS_IN = 12, 3, 8
SECONDS, LATE = 0.06, 0.2  # of the model in a step, and what a fault adds

fault = ""


def has(*faults):
    return fault in faults and dist.get_rank() == 1


def compute(device, seconds):
    seconds *= 1 + (has("device") or fault == "none") * LATE / SECONDS
    time.sleep(seconds) if KIND == "cpu" else gpu.busy(device, seconds)


def decode():
    """On every rank it takes longer than `augment` does on the slow one."""
    time.sleep(1.5 * LATE * (fault == "functions"))


def augment():
    time.sleep(LATE if has("data", "functions") else 0.005)


def write_log():
    time.sleep(LATE * has("code", "barrier"))


def look_up():
    time.sleep(LATE * has("model"))


def read_shard():
    """Until both ranks have told of the hang."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline and not all(map(has_stalled, range(2))):
        time.sleep(0.2)


def has_stalled(rank):
    lines = Path(f"{rank}.log").read_text().splitlines()
    return any(f"step {step} " in line for line in lines for step in (HANGS_IN, HANGS_IN + 1))


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if index + 1 == HANGS_IN and has("hang_item", "hang_queue"):
            read_shard()
        decode()
        augment()
        return torch.ones(8)


class Kernels(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs):
        compute(inputs.device, SECONDS / BLOCKS / 3)
        return inputs.clone()

    @staticmethod
    def backward(context, gradient):
        compute(gradient.device, 2 * SECONDS / BLOCKS / 3)
        return gradient


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, inputs):
        return self.down(Kernels.apply(self.up(inputs))).relu()


class Model(nn.Sequential):
    def forward(self, inputs, launches):
        look_up()
        outputs = super().forward(inputs)
        for _ in range(launches):
            inputs.neg()
        return outputs


def ddp(model, mesh):
    return nn.parallel.DistributedDataParallel(model)


def fsdp(model, mesh):
    for block in model:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tp(model, mesh):
    plan = {"*.up": ColwiseParallel(), "*.down": RowwiseParallel()}
    return parallelize_module(model, mesh, plan)


def compiled(model, mesh):
    """Its graphs wait where no hook sees it."""
    for block in tp(model, mesh):
        block.down.compile(backend="aot_eager")
    return model


def join(rank):
    device = torch.device("cpu") if KIND == "cpu" else torch.device(KIND, rank)
    if KIND != "cpu":
        gpu.module.set_device(rank)
    backend = "nccl" if KIND == "cuda" else "gloo"
    dist.init_process_group(backend, Path("meeting").absolute().as_uri(), rank=rank, world_size=2)
    if KIND == "standin":
        gpu.standin.connect("arrivals")
    return device, dist.DeviceMesh.from_group(dist.group.WORLD, KIND)


def train(rank, parallelize):
    logging.getLogger("stepscope").addHandler(logging.FileHandler(f"{rank}.log"))
    device, mesh = join(rank)
    model = parallelize(Model(*[Block() for _ in range(BLOCKS)]).to(device), mesh)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    on_device = {} if KIND == "cpu" else {"device_ids": [rank]}
    for step, batch in enumerate(DataLoader(Rows()), 1):
        fills_queue = fault == "hang_queue" and step - HANGS_IN in (0, 1)
        if not fills_queue:  # a copy would block first
            inputs = batch.to(device)
        optimizer.zero_grad()
        loss = model(inputs, launches=3000 * fills_queue).mean()
        loss.backward()
        optimizer.step()
        write_log()
        if fault == "barrier":
            dist.barrier(**on_device)
        if fault in ("none", "code"):
            dist.all_reduce(loss.detach())
        if not fills_queue:
            loss.item()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.optim.SGD([torch.ones(1)])  # its imports are slow, so they are made once
    for folder in map(Path, sys.argv[1:]):
        os.chdir(folder)
        os.environ["STEPSCOPE_DIR"] = str(folder / ".stepscope")
        parallelism, fault = folder.name.split("-")
        arguments = [globals()[parallelism]]
        torch.multiprocessing.start_processes(train, arguments, nprocs=2, start_method="fork")
