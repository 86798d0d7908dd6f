"""Workers build an index at each start, and start for every short epoch."""

import time

from _common import Rows, Trainer, loader, timed_loop
from _settings import settings

EXPECTED = {"worker_startup": "build_index"}


def build_index(worker):
    time.sleep(0.3)


trainer, workers = Trainer(), settings(num_workers=2, persistent_workers=False)
batches = loader(Rows(20), worker_init_fn=build_index, **workers)
with timed_loop():
    for _ in range(10):
        for batch in batches:
            trainer.step(*batch)
