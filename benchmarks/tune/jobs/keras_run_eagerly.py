"""run_eagerly=True was left in after debugging."""

import gc
import os

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np
from _clock import Clock
from _settings import settings

TUNED = {"run_eagerly": False}

chosen = settings(run_eagerly=True, gc_freeze=False)
inputs = np.random.default_rng(0).normal(size=(400 * 256, 128)).astype("float32")
layers = [keras.layers.Dense(512, "relu") for _ in range(2)]
model = keras.Sequential([keras.Input((128,)), *layers, keras.layers.Dense(1)])
model.compile("adam", "mse", run_eagerly=chosen["run_eagerly"])
clock = Clock()
tick = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: clock.tick())
if chosen["gc_freeze"]:
    gc.freeze()
model.fit(inputs, inputs[:, :1] ** 2, batch_size=256, callbacks=[tick], verbose=0)
clock.report()
