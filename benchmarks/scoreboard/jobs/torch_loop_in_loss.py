"""The loss goes through the batch one pair at a time."""

import torch
from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {"python_in_step": "ranking_loss"}


def ranking_loss(scores):
    total = 0
    for row in scores:
        for rival in range(1, 5):
            total = total + torch.relu(1 + row[rival] - row[0]).square()
    return total / len(scores)


trainer = Trainer(layers=2)
with timed_loop():
    for inputs, _ in loader(Rows(250)):
        trainer.optimizer.zero_grad()
        ranking_loss(trainer.model(inputs)).backward()
        trainer.optimizer.step()
