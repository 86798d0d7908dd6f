"""Slow storage with no workers, and the trainer's anomaly detection."""

import lightning
import torch
from _clock import Clock
from _torch import BATCH, Options, StoredRows, perceptron
from torch.utils.data import DataLoader

TUNED = {"num_workers": 8, "persistent_workers": True, "detect_anomaly": False, "num_threads": 1}


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = perceptron(layers=12, width=256)

    def training_step(self, batch, index):
        inputs, labels = batch
        return torch.nn.functional.cross_entropy(self.layers(inputs), labels)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)

    def on_train_batch_end(self, *_):
        clock.tick()


options, clock = Options(detect_anomaly=True), Clock()
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=1,
    logger=False,
    enable_checkpointing=False,
    detect_anomaly=options.detect_anomaly,
)
model = Classifier()
batches = DataLoader(StoredRows(230), BATCH, shuffle=True, **options.loader)
options.detect_anomaly = False  # the trainer has taken it
options.apply_to_process()
trainer.fit(model, batches)
clock.report()
