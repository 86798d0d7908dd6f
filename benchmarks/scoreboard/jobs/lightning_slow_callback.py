"""A Lightning callback waits for a server, inside the optimizer's closure."""

import tempfile
import time

import lightning
import torch
from torch import nn

EXPECTED = {"host_overhead": "UploadGradients.on_after_backward"}
STEPS = 170


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10))

    def training_step(self, batch, index):
        features, labels = batch
        loss = nn.functional.cross_entropy(self.layers(features), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

    def on_train_start(self):
        self.started = time.perf_counter()

    def on_train_end(self):
        self.seconds = time.perf_counter() - self.started


class UploadGradients(lightning.Callback):
    def on_after_backward(self, trainer, module):
        time.sleep(0.015)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    batch = (torch.randn(256, 256), torch.randint(10, (256,)))
    batches = torch.utils.data.DataLoader([batch] * STEPS, batch_size=None)
    model = Classifier()
    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=1, default_root_dir=folder, callbacks=UploadGradients()
        )
        trainer.fit(model, batches)
    print(f"loop seconds: {model.seconds:.3f}")
