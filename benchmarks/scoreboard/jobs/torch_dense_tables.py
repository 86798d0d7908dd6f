"""Every row of two large tables is updated, though a step uses a few hundred."""

import torch
from _common import timed_loop
from torch import nn

EXPECTED = {"slow_optimizer": "users"}


class Ratings(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(60_000, 64)
        self.items = nn.Embedding(20_000, 64)
        self.tower = nn.Sequential(nn.Linear(128, 1024), nn.ReLU(), nn.Linear(1024, 1))

    def forward(self, pairs):
        return self.tower(torch.cat([self.users(pairs[:, 0]), self.items(pairs[:, 1])], dim=1))


model = Ratings()
optimizer = torch.optim.Adagrad(model.parameters())
with timed_loop():
    for pairs in torch.utils.data.DataLoader(torch.randint(20_000, (150 * 512, 2)), 512):
        optimizer.zero_grad()
        model(pairs).square().mean().backward()
        optimizer.step()
