"""Validation reads slow storage with no workers, between steps of a steady length."""

import torch
from _clock import Clock
from _torch import BATCH, Options, Rows, StoredRows, perceptron, waiting_step
from torch.utils.data import DataLoader

TUNED = {"num_workers": 16, "persistent_workers": True}

options, clock = Options(num_threads=1), Clock()
model = perceptron(layers=0, width=16)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
training = DataLoader(Rows(30), BATCH, shuffle=True)
validation = DataLoader(StoredRows(24), BATCH, **options.loader)
options.apply_to_process()
for _ in range(10):
    model.train()
    for batch in training:
        waiting_step(model, optimizer, *batch)
    model.eval()
    with torch.no_grad():
        for inputs, _ in validation:
            model(inputs)
    clock.tick()
clock.report()
