"""An iterable dataset that waits for each record."""

import time

import torch
from _common import BATCH, WIDTH, Trainer, loader, timed_loop
from _settings import settings
from torch.utils.data import IterableDataset, get_worker_info

EXPECTED = {"input_bound": "Records.__iter__"}


class Records(IterableDataset):
    def __iter__(self):
        workers = get_worker_info().num_workers if get_worker_info() else 1
        for index in range(240 * BATCH // workers):
            time.sleep(0.0001)
            yield torch.ones(WIDTH), index % 10


trainer = Trainer()
batches = loader(Records(), **settings(num_workers=0, persistent_workers=False))
with timed_loop():
    for batch in batches:
        trainer.step(*batch)
