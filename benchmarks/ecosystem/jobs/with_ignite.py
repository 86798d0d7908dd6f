"""Ignite's supervised trainer. The fault: a handler runs the whole validation every other step."""

import _common as common
import torch
from ignite.engine import Events, create_supervised_evaluator, create_supervised_trainer
from ignite.metrics import Accuracy
from torch.utils.data import DataLoader, TensorDataset

LIBRARY = "pytorch-ignite"
FAULT = {"id": "evaluation", "culprit": "validate"}


def loader(rows, **options):
    dataset = TensorDataset(torch.randn(rows, 256), torch.randint(10, (rows,)))
    return DataLoader(dataset, 64, **options)


torch.set_num_threads(1)
training, validation = loader(5120, shuffle=True), loader(640)
model = common.mlp(256)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
trainer = create_supervised_trainer(model, optimizer, torch.nn.CrossEntropyLoss())
evaluator = create_supervised_evaluator(model, {"accuracy": Accuracy()})


@trainer.on(Events.ITERATION_COMPLETED(every=2) if common.FAULTY else Events.EPOCH_COMPLETED)
def validate():
    evaluator.run(validation)


with common.timed_loop():
    trainer.run(training, max_epochs=2)
common.finish(trainer.state.iteration)
