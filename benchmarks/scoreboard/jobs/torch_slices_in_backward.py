"""Each slice of a large tensor gets a gradient of the whole tensor's size."""

import torch
from _common import timed_loop
from torch import nn

EXPECTED = {"slow_backward": "Bands"}


class Bands(nn.Module):
    def forward(self, frames):
        bands = [frames[:, band] for band in range(24)]
        return torch.stack([band.mean(1) for band in bands], dim=1)


model = nn.Sequential(nn.Conv1d(1, 24, 1), Bands(), nn.Linear(24, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
rows = torch.utils.data.TensorDataset(torch.randn(320, 1, 4096), torch.randint(4, (320,)))
with timed_loop():
    for _ in range(6):
        for signals, labels in torch.utils.data.DataLoader(rows, 16):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(signals), labels).backward()
            optimizer.step()
