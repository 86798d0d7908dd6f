"""Two causes: slow reads, and a logger that waits."""

import time

from _common import Rows, Trainer, loader, timed_loop
from _settings import settings

EXPECTED = {"input_bound": "Fetch.__call__", "host_overhead": "log_remotely"}


class Fetch:
    def __call__(self, row):
        time.sleep(0.00015)
        return row


def log_remotely():
    time.sleep(0.007)


trainer = Trainer()
batches = loader(Rows(200, [Fetch()]), **settings(num_workers=0, persistent_workers=False))
with timed_loop():
    for batch in batches:
        trainer.step(*batch)
        log_remotely()
