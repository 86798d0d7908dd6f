"""Static shapes are compiled again for every new batch size."""

import torch
from _common import BATCH, Rows, Trainer, loader, timed_loop

EXPECTED = {"recompilation": "batch_loss"}

torch._dynamo.config.recompile_limit = 64
trainer, batches = Trainer(), loader(Rows(300))


@torch.compile(backend="aot_eager", dynamic=False)
def batch_loss(inputs, labels):
    return torch.nn.functional.cross_entropy(trainer.model(inputs), labels)


with timed_loop():
    for step, (inputs, labels) in enumerate(batches):
        size = BATCH - step // 15
        trainer.optimizer.zero_grad()
        batch_loss(inputs[:size], labels[:size]).backward()
        trainer.optimizer.step()
