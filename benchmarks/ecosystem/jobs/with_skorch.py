"""A skorch classifier. The fault: its dataset looks each row up on a network disk."""

import time

import _common as common
import numpy as np
import torch
from skorch import NeuralNetClassifier
from skorch.dataset import Dataset

LIBRARY = "skorch"
FAULT = {"id": "input_bound", "culprit": "look_up"}
ROWS = 2560
FEATURES = np.random.default_rng(0).standard_normal((ROWS, 256), np.float32)


def look_up(key):
    if common.FAULTY:
        time.sleep(0.0006)
    return FEATURES[key]


class Customers(Dataset):
    def transform(self, key, label):
        return super().transform(look_up(key), label)


torch.set_num_threads(1)
net = NeuralNetClassifier(
    common.mlp(256),
    criterion=torch.nn.CrossEntropyLoss,
    optimizer__momentum=0.9,
    dataset=Customers,
    batch_size=64,
    max_epochs=4,
    iterator_train__shuffle=True,
    train_split=None,
    verbose=0,
)
with common.timed_loop():
    net.fit(np.arange(ROWS), np.arange(ROWS) % 10)
common.finish(sum(net.history[:, "train_batch_count"]))
