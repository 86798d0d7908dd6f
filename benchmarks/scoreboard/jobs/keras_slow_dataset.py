"""A PyDataset that reads each batch from slow storage, again in every epoch."""

import os
import time

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from _settings import settings

EXPECTED = {"input_bound": "read_batch"}


def read_batch(index):
    time.sleep(0.02)
    rows = slice(index * 256, (index + 1) * 256)
    return x[rows], y[rows]


class Stored(keras.utils.PyDataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return read_batch(index)


random = np.random.default_rng(0)
x = random.normal(size=(256 * 20, 256)).astype("float32")
y = x[:, :1] ** 2
layers = [keras.layers.Dense(512, "tanh"), keras.layers.Dense(512, "tanh"), keras.layers.Dense(1)]
model = keras.Sequential([keras.Input((256,)), *layers])
model.compile("adam", "mse")

data = Stored(**settings(workers=1, use_multiprocessing=False))
started = time.perf_counter()
model.fit(data, epochs=9, verbose=0)
print(f"loop seconds: {time.perf_counter() - started:.3f}")
