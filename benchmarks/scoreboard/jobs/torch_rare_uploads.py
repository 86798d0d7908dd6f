"""Every 40th step waits for an upload: about a fifth of the time."""

import time

from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {"host_overhead": "Tracker.upload"}


class Tracker:
    def upload(self):
        time.sleep(0.1)


trainer, batches, tracker = Trainer(), loader(Rows(400)), Tracker()
with timed_loop():
    for step, batch in enumerate(batches, 1):
        trainer.step(*batch)
        if step % 40 == 0:
            tracker.upload()
