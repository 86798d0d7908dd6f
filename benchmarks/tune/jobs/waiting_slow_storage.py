"""Slow storage with no workers, under steps of a steady length."""

import torch
from _clock import Clock
from _torch import BATCH, Options, StoredRows, perceptron, waiting_step
from torch.utils.data import DataLoader

TUNED = {"num_workers": 4, "persistent_workers": True}

options, clock = Options(num_threads=1), Clock()
model = perceptron(layers=0, width=16)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
batches = DataLoader(StoredRows(220), BATCH, shuffle=True, **options.loader)
options.apply_to_process()
for batch in batches:
    waiting_step(model, optimizer, *batch)
    clock.tick()
clock.report()
