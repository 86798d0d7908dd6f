"""Each sample waits for slow storage, with no workers."""

import torch
from _clock import Clock
from _torch import BATCH, Options, StoredRows, perceptron, train_step
from torch.utils.data import DataLoader

TUNED = {"num_workers": 8, "persistent_workers": True}

options, clock = Options(), Clock()
model = perceptron(layers=6, width=512)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
batches = DataLoader(StoredRows(320), BATCH, shuffle=True, **options.loader)
options.apply_to_process()
for batch in batches:
    train_step(model, optimizer, *batch)
    clock.tick()
clock.report()
