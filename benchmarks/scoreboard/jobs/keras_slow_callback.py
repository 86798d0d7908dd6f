"""A callback that talks to a slow service after every batch."""

import os
import time

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np

EXPECTED = {"host_overhead": "Uploader.on_train_batch_end"}


class Uploader(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        time.sleep(0.012)


random = np.random.default_rng(0)
x = random.normal(size=(256 * 20, 256)).astype("float32")
y = x[:, :1] ** 2
layers = [keras.layers.Dense(512, "tanh"), keras.layers.Dense(512, "tanh"), keras.layers.Dense(1)]
model = keras.Sequential([keras.Input((256,)), *layers])
model.compile("adam", "mse")

started = time.perf_counter()
model.fit(x, y, batch_size=256, epochs=9, callbacks=[Uploader()], verbose=0)
print(f"loop seconds: {time.perf_counter() - started:.3f}")
