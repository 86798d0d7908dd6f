"""Duplicates are removed from the list of samples by searching it once for each."""

import time

started = time.perf_counter()

from _common import Rows, Trainer, loader  # noqa: E402

EXPECTED = {"slow_start": "without_duplicates"}


def without_duplicates(paths):
    kept = []
    for path in paths:
        if path not in kept:
            kept.append(path)
    return kept


paths = without_duplicates([f"images/{number:06}.jpg" for number in range(30_000)])
trainer = Trainer()
for inputs, labels in loader(Rows(100)):
    trainer.step(inputs, labels)
print(f"loop seconds: {time.perf_counter() - started:.3f}")  # here with the start
