"""One of three transforms is pure Python, in bursts of a fraction of a millisecond."""

from _common import Rows, Trainer, loader, timed_loop
from _settings import settings

EXPECTED = {"input_bound": "Jitter.__call__"}


class Scale:
    def __call__(self, row):
        return row * 0.5


class Jitter:
    def __call__(self, row):
        return row + sum(value * value % 7 for value in range(1500)) % 2


class Clip:
    def __call__(self, row):
        return row.clamp(-2, 2)


trainer, rows = Trainer(), Rows(250, [Scale(), Jitter(), Clip()])
batches = loader(rows, **settings(num_workers=0, persistent_workers=False))
with timed_loop():
    for batch in batches:
        trainer.step(*batch)
