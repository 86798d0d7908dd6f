"""Two causes: frequent checkpoints, and a metric in pure Python."""

import tempfile

import torch
from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {"checkpoint": None, "host_overhead": "pairwise_agreement"}


def pairwise_agreement(scores):
    values = scores.flatten().tolist()[:400]
    return sum(a > b for a in values for b in values)


trainer, batches = Trainer(), loader(Rows(240))
with tempfile.TemporaryDirectory() as folder, timed_loop():
    for step, batch in enumerate(batches, 1):
        scores = trainer.step(*batch)
        pairwise_agreement(scores)
        if step % 2 == 0:
            torch.save(trainer.model.state_dict(), f"{folder}/model.pt")
