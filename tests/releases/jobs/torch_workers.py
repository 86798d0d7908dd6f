"""Slow reads in loader workers, with evaluation, checkpoints and a step profiled by operator."""

import time

import torch


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 80

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.full((8,), index / 80)


model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(3):
    for batch in torch.utils.data.DataLoader(Rows(), 4, num_workers=2):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    with torch.no_grad():
        for batch in torch.utils.data.DataLoader(torch.ones(16, 8), 4):
            model(batch)
    torch.save(model.state_dict(), "model.pt")
