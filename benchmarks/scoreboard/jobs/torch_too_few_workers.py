"""One spawned worker, which waits for a server."""

import time

from _common import Rows, Trainer, loader, timed_loop
from _settings import settings

EXPECTED = {"input_bound": "Download.__call__"}


class Download:
    def __call__(self, row):
        time.sleep(0.00025)
        return row


if __name__ == "__main__":
    trainer = Trainer()
    rows = Rows(700, [Download()])
    workers = settings(num_workers=1, persistent_workers=True)
    batches = loader(rows, multiprocessing_context="spawn", **workers)
    with timed_loop():
        for batch in batches:
            trainer.step(*batch)
