"""Anomaly detection was left on in a deep, narrow model."""

import torch
from _clock import Clock
from _torch import BATCH, Options, Rows, perceptron, train_step
from torch.utils.data import DataLoader

TUNED = {"detect_anomaly": False}

options, clock = Options(detect_anomaly=True), Clock()
model = perceptron(layers=12, width=256)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
batches = DataLoader(Rows(800), BATCH, shuffle=True, **options.loader)
options.apply_to_process()
for batch in batches:
    train_step(model, optimizer, *batch)
    clock.tick()
clock.report()
