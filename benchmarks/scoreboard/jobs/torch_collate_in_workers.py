"""Two workers fill the cores with a slow collate function."""

import torch
from _common import Rows, Trainer, loader, timed_loop
from _settings import settings
from torch.utils.data import default_collate

EXPECTED = {"input_bound": "pad_batch"}


def pad_batch(samples):
    for _ in range(12):
        samples = [(torch.tensor(row.tolist()), label) for row, label in samples]
    return default_collate(samples)


trainer = Trainer(layers=3)
workers = settings(num_workers=2, persistent_workers=True)
batches = loader(Rows(200), collate_fn=pad_batch, **workers)
with timed_loop():
    for batch in batches:
        trainer.step(*batch)
