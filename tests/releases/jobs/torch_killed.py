"""Hangs, and then gets SIGKILL."""

import os
import signal
import time

import torch


def wait_for_storage():
    time.sleep(6)
    os.kill(os.getpid(), signal.SIGKILL)


model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(200, 8), 4)):
    if step == 40:
        wait_for_storage()
    model(batch).sum().backward()
    optimizer.step()
