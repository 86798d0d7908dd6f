"""The input turns slow in the second of two epochs."""

import time

from _common import Rows, Trainer, loader, timed_loop
from _settings import settings

EXPECTED = {"input_bound": "Reshuffled.__getitem__"}


class Reshuffled(Rows):
    cold = False

    def __getitem__(self, index):
        if self.cold:
            time.sleep(0.0003)
        return super().__getitem__(index)


trainer, rows = Trainer(), Reshuffled(150)
workers = settings(num_workers=0, persistent_workers=False)
with timed_loop():
    for epoch in range(2):
        rows.cold = epoch > 0
        for batch in loader(rows, **workers):
            trainer.step(*batch)
