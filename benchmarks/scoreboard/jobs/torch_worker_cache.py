"""A worker's cache grows, while the training process stays flat."""

from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {"memory_growth": "worker 0"}

cache = []


def remember(row):
    cache.append(row.repeat(8))
    return row


trainer, batches = Trainer(), loader(Rows(600, [remember]), num_workers=1)
with timed_loop():
    for batch in batches:
        trainer.step(*batch)
