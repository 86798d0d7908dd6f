"""Workers open their store at each start, and start for every short epoch."""

import time

import torch
from _clock import Clock
from _torch import BATCH, Options, StoredRows, perceptron, train_step
from torch.utils.data import DataLoader

TUNED = {"persistent_workers": True}


def open_store(worker):
    time.sleep(0.25)


options, clock = Options(num_workers=4), Clock()
model = perceptron(layers=6, width=512)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
rows = StoredRows(25)
batches = DataLoader(rows, BATCH, shuffle=True, worker_init_fn=open_store, **options.loader)
options.apply_to_process()
for _ in range(12):
    for batch in batches:
        train_step(model, optimizer, *batch)
    clock.tick()
clock.report()
