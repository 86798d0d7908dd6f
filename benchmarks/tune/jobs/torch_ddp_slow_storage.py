"""Two ranks under torchrun, each of which waits for slow storage with no workers."""

import os

import torch
from _clock import Clock
from _torch import BATCH, Options, StoredRows, perceptron, train_step
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

TUNED = {"num_workers": 6, "persistent_workers": True}

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
distributed.init_process_group("gloo")
options, clock = Options(), Clock()
model = torch.nn.parallel.DistributedDataParallel(perceptron(layers=3, width=512))
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
rows = StoredRows(300 * distributed.get_world_size())
batches = DataLoader(rows, BATCH, sampler=DistributedSampler(rows), **options.loader)
options.apply_to_process()
for batch in batches:
    train_step(model, optimizer, *batch)
    clock.tick()
if distributed.get_rank() == 0:
    clock.report()
distributed.destroy_process_group()
