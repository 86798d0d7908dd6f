"""The number of threads was chosen for a machine with eight times the cores."""

import os

import torch
from _clock import Clock
from _torch import BATCH, Options, Rows, perceptron, train_step
from torch.utils.data import DataLoader

TUNED = {"num_threads": None}  # PyTorch's own choice

options, clock = Options(num_threads=8 * os.cpu_count()), Clock()
model = perceptron(layers=6, width=512)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
batches = DataLoader(Rows(480), BATCH, shuffle=True, **options.loader)
options.apply_to_process()
for batch in batches:
    train_step(model, optimizer, *batch)
    clock.tick()
clock.report()
