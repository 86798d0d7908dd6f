"""What the PyTorch jobs share. Their faults are in the jobs themselves."""

import gc
import time

import torch
from _settings import settings
from torch import nn
from torch.utils.data import Dataset

LOADER = {
    "num_workers": 0,
    "persistent_workers": False,
    "prefetch_factor": None,
    "pin_memory": False,
}
PROCESS = {"num_threads": None, "gc_freeze": False, "detect_anomaly": False}
WIDTH, BATCH = 256, 32

torch.manual_seed(0)


class Options:
    """Every setting of a PyTorch job: the usual value, the job's own, or that of `--set`."""

    def __init__(self, loader_prefix="", **own):
        loader = {loader_prefix + name: value for name, value in LOADER.items()}
        chosen = settings(**loader | PROCESS | own)
        self.loader = {name: chosen[name] for name in loader}
        self.num_threads = chosen["num_threads"]
        self.gc_freeze = chosen["gc_freeze"]
        self.detect_anomaly = chosen["detect_anomaly"]

    def apply_to_process(self):
        """Call it just before the loop."""
        if self.num_threads:
            torch.set_num_threads(self.num_threads)
        if self.detect_anomaly:
            torch.autograd.set_detect_anomaly(True)
        if self.gc_freeze:
            gc.freeze()


class Rows(Dataset):
    def __init__(self, batches):
        self.rows, self.length = torch.randn(1024, WIDTH), batches * BATCH

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.rows[index % len(self.rows)], index % 10


class StoredRows(Rows):
    def __getitem__(self, index):
        time.sleep(0.0007)  # a read from network storage
        return super().__getitem__(index)


def perceptron(layers, width):
    hidden = [m for _ in range(layers) for m in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(nn.Linear(WIDTH, width), *hidden, nn.Linear(width, 10))


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(512, 10),
    )


def train_step(model, optimizer, inputs, labels):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()


def waiting_step(model, optimizer, inputs, labels):
    """Stands in for a step on an accelerator, whose length does not follow the host's speed."""
    train_step(model, optimizer, inputs, labels)
    time.sleep(0.012)
