"""A short wait for each batch: about a sixth of the time."""

import time

from _common import BATCH, Rows, Trainer, loader, timed_loop
from _settings import settings

EXPECTED = {"input_bound": "open_shard"}


def open_shard():
    time.sleep(0.008)


class Shards(Rows):
    def __getitem__(self, index):
        if index % BATCH == 0:
            open_shard()
        return super().__getitem__(index)


trainer = Trainer(layers=18)
batches = loader(Shards(150), **settings(num_workers=0, persistent_workers=False))
with timed_loop():
    for batch in batches:
        trainer.step(*batch)
