"""The loop keeps a copy of a layer from every step."""

from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {"memory_growth": "training process"}

trainer, batches, history = Trainer(), loader(Rows(400)), []
with timed_loop():
    for batch in batches:
        trainer.step(*batch)
        history.append(trainer.model[0].weight.detach().clone())
