"""A constant table of positions is built anew, in Python, by every forward pass."""

import math

import torch
from _common import WIDTH, Rows, Trainer, loader, timed_loop
from torch import nn

EXPECTED = {"python_in_step": "position_table"}


def position_table(rows):
    table = torch.zeros(rows, WIDTH)
    for row in range(rows):
        for column in range(0, WIDTH, 8):
            table[row, column] = math.sin(row / 10_000 ** (column / WIDTH))
    return table


class Positions(nn.Module):
    def forward(self, inputs):
        return inputs + position_table(len(inputs))


trainer = Trainer()
trainer.model.insert(0, Positions())
with timed_loop():
    for inputs, labels in loader(Rows(200)):
        trainer.step(inputs, labels)
