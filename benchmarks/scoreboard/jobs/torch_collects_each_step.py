"""`gc.collect()` follows every step."""

import gc

from _common import Rows, Trainer, loader, timed_loop
from _settings import settings

EXPECTED = {"garbage_collection": "free_memory"}


def free_memory():
    gc.collect()


trainer = Trainer(layers=12, width=1024)
if settings(gc_freeze=False)["gc_freeze"]:
    gc.freeze()
with timed_loop():
    for inputs, labels in loader(Rows(30)):
        trainer.step(inputs, labels)
        free_memory()
