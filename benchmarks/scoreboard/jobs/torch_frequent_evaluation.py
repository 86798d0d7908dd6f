"""The whole validation set is scored after every fifth step."""

import torch
from _common import WIDTH, Rows, Trainer, loader, timed_loop

EXPECTED = {"evaluation": "validate"}


@torch.no_grad()
def validate(model, batches):
    return sum(model(inputs).mean().item() for inputs in batches)


trainer, validation = Trainer(), loader(torch.randn(40 * 64, WIDTH))
with timed_loop():
    for step, (inputs, labels) in enumerate(loader(Rows(200)), 1):
        trainer.step(inputs, labels)
        if step % 5 == 0:
            validate(trainer.model, validation)
