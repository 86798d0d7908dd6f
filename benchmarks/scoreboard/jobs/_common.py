"""What the PyTorch jobs share. Their faults are in the jobs themselves."""

import contextlib
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

WIDTH, BATCH = 512, 64

torch.manual_seed(0)
torch.set_num_threads(1)


class Rows(Dataset):
    def __init__(self, batches, transforms=()):
        self.rows = torch.randn(BATCH * 4, WIDTH)
        self.length, self.transforms = batches * BATCH, transforms

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        row = self.rows[index % len(self.rows)]
        for transform in self.transforms:
            row = transform(row)
        return row, index % 10


def loader(dataset, num_workers=0, **options):
    options.setdefault("persistent_workers", num_workers > 0)
    return DataLoader(dataset, BATCH, num_workers=num_workers, **options)


class Trainer:
    def __init__(self, layers=6, width=WIDTH):
        hidden = [m for _ in range(layers) for m in (nn.Linear(width, width), nn.ReLU())]
        self.model = nn.Sequential(nn.Linear(WIDTH, width), *hidden, nn.Linear(width, 10))
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01, momentum=0.9)

    def step(self, inputs, labels):
        self.optimizer.zero_grad()
        scores = self.model(inputs)
        nn.functional.cross_entropy(scores, labels).backward()
        self.optimizer.step()
        return scores.detach()


@contextlib.contextmanager
def timed_loop():
    start = time.perf_counter()
    yield
    print(f"loop seconds: {time.perf_counter() - start:.3f}")
