"""Each sample waits for slow storage, with no workers: most of the time."""

import time

from _common import Rows, Trainer, loader, timed_loop
from _settings import settings

EXPECTED = {"input_bound": "RemoteRows.__getitem__"}


class RemoteRows(Rows):
    def __getitem__(self, index):
        time.sleep(0.0008)
        return super().__getitem__(index)


trainer = Trainer()
batches = loader(RemoteRows(120), **settings(num_workers=0, persistent_workers=False))
with timed_loop():
    for batch in batches:
        trainer.step(*batch)
