"""Other programs fill the cores."""

import os
import subprocess
import sys

from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {"cpu_saturated": None}

trainer, batches = Trainer(), loader(Rows(250))
count = 2 * os.cpu_count()
neighbours = [subprocess.Popen([sys.executable, "-I", "-c", "while 1: 0"]) for _ in range(count)]
try:
    with timed_loop():
        for batch in batches:
            trainer.step(*batch)
finally:
    for neighbour in neighbours:
        neighbour.kill()
