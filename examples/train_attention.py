"""Trains a small transformer on scikit-learn's digits. One module of it wastes most of the step.

Nothing here knows of stepscope. Try: stepscope run examples/train_attention.py [--fixed]
"""

import argparse
import time

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

TOKENS, WIDTH, HEADS = 16, 64, 4


class RelativeBias(nn.Module):
    """A learned score for each distance between two tokens."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(2 * TOKENS, HEADS))

    def forward(self):
        bias = torch.zeros(HEADS, TOKENS, TOKENS)
        for i in range(TOKENS):
            for j in range(TOKENS):
                bias[:, i, j] = self.table[i - j]
        return bias


class FixedBias(RelativeBias):
    def forward(self):
        places = torch.arange(TOKENS)
        return self.table[places[:, None] - places].permute(2, 0, 1)


class Block(nn.Module):
    def __init__(self, bias):
        super().__init__()
        self.bias = bias
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, tokens):
        heads = self.project(tokens).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, attn_mask=self.bias())
        return tokens + self.mlp(mixed.transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    def __init__(self, bias_class):
        super().__init__()
        self.embed = nn.Linear(64 // TOKENS, WIDTH)
        self.blocks = nn.Sequential(*(Block(bias_class()) for _ in range(3)))
        self.classify = nn.Linear(TOKENS * WIDTH, 10)

    def forward(self, pixels):
        return self.classify(self.blocks(self.embed(pixels.unflatten(1, (TOKENS, -1)))).flatten(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--fixed", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    loader = DataLoader(TensorDataset(pixels.float() / 16, labels), batch_size=32, shuffle=True)
    model = Transformer(FixedBias if options.fixed else RelativeBias)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    started = time.perf_counter()
    for epoch in range(1, options.epochs + 1):
        for images, digits in loader:
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(images), digits)
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
    print(f"trained in {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
