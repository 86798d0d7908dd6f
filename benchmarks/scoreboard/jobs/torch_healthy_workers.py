"""Slow reads that persistent workers hide."""

import time

from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {}


def read(row):
    time.sleep(0.00005)
    return row


trainer, batches = Trainer(layers=12), loader(Rows(80, [read]), num_workers=2)
with timed_loop():
    for _ in range(3):
        for batch in batches:
            trainer.step(*batch)
