"""Each image is rotated and blurred at random, between the steps of a model on one thread."""

import random

import numpy as np
import torch
from _clock import Clock
from _torch import BATCH, Options, convolutional, train_step
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader, Dataset

TUNED = {"num_workers": 2, "persistent_workers": True}


class Photos(Dataset):
    def __init__(self):
        pixels = np.random.default_rng(0).integers(256, size=(256, 64, 64, 3), dtype=np.uint8)
        self.images = [Image.fromarray(each) for each in pixels]

    def __len__(self):
        return 440 * BATCH

    def __getitem__(self, index):
        image = self.images[index % len(self.images)]
        image = image.rotate(random.uniform(-30, 30), Image.Resampling.BICUBIC)
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2))).resize((32, 32))
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255, index % 10


options, clock = Options(num_threads=1), Clock()
model = convolutional()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
batches = DataLoader(Photos(), BATCH, shuffle=True, **options.loader)
options.apply_to_process()
for batch in batches:
    train_step(model, optimizer, *batch)
    clock.tick()
clock.report()
