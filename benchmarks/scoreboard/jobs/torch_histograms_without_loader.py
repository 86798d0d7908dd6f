"""A loop with no loader copies all its weights to Python lists: nine tenths of the time."""

import torch
from _common import BATCH, WIDTH, Trainer, timed_loop

EXPECTED = {"host_overhead": "weight_histograms"}


def weight_histograms(model):
    return [max(weights.flatten().tolist()) for weights in model.parameters()]


trainer = Trainer()
with timed_loop():
    for _ in range(80):
        trainer.step(torch.randn(BATCH, WIDTH), torch.zeros(BATCH, dtype=torch.long))
        weight_histograms(trainer.model)
