"""`training_step` computes scikit-learn's metrics for every batch."""

import lightning
import torch
from _common import Rows, Trainer, loader, timed_loop
from sklearn.metrics import classification_report

EXPECTED = {"python_in_step": "training_step"}


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = Trainer().model

    def training_step(self, batch, index):
        scores = self.layers(batch[0])
        self.report = classification_report(batch[1], scores.argmax(1), zero_division=0)
        return torch.nn.functional.cross_entropy(scores, batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
with timed_loop():
    trainer.fit(Classifier(), loader(Rows(250)))
