"""A PyDataset reads each batch from slow storage, one at a time."""

import gc
import os
import time

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from _clock import Clock
from _settings import settings

TUNED = {"workers": 8}


class Stored(keras.utils.PyDataset):
    rows = np.random.default_rng(0).normal(size=(20, 256, 256)).astype("float32")

    def __len__(self):
        return 380

    def __getitem__(self, index):
        time.sleep(0.025)
        inputs = self.rows[index % len(self.rows)]
        return inputs, inputs[:, :1] ** 2


chosen = settings(workers=1, use_multiprocessing=False, run_eagerly=False, gc_freeze=False)
layers = [keras.layers.Dense(512, "tanh") for _ in range(3)]
model = keras.Sequential([keras.Input((256,)), *layers, keras.layers.Dense(1)])
model.compile("adam", "mse", run_eagerly=chosen["run_eagerly"])
batches = Stored(workers=chosen["workers"], use_multiprocessing=chosen["use_multiprocessing"])
clock = Clock()
tick = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: clock.tick())
if chosen["gc_freeze"]:
    gc.freeze()
model.fit(batches, callbacks=[tick], verbose=0)
clock.report()
