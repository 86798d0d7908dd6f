"""Workers connect anew for each short epoch, under steps of a steady length."""

import time

import torch
from _clock import Clock
from _torch import BATCH, Options, Rows, perceptron, waiting_step
from torch.utils.data import DataLoader

TUNED = {"persistent_workers": True}


def connect(worker):
    time.sleep(0.4)


options, clock = Options(num_threads=1, num_workers=2), Clock()
model = perceptron(layers=0, width=16)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
batches = DataLoader(Rows(25), BATCH, shuffle=True, worker_init_fn=connect, **options.loader)
options.apply_to_process()
for _ in range(11):
    for batch in batches:
        waiting_step(model, optimizer, *batch)
    clock.tick()
clock.report()
