"""One stage of a `Pipeline` waits for a server, a call at a time."""

import time

from _common import BATCH, Rows, Trainer, timed_loop
from _settings import settings
from torch.utils.data import default_collate

from stepscope.pipeline import AUTOTUNE, Pipeline

EXPECTED = {"input_bound": "fetch_shard"}

rows = Rows(1)


def fetch_shard(number):
    time.sleep(0.02)
    return [rows[index] for index in range(BATCH)]


trainer, chosen = Trainer(), settings(num_parallel_calls=None, prefetch=None)
batches = Pipeline(range(200)).map(fetch_shard, num_parallel_calls=chosen["num_parallel_calls"])
batches = batches.map(default_collate)
if ahead := chosen["prefetch"]:
    batches = batches.prefetch(AUTOTUNE if ahead == "AUTOTUNE" else ahead)
with timed_loop():
    for batch in batches:
        trainer.step(*batch)
