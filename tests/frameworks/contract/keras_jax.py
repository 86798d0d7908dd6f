import os

os.environ["KERAS_BACKEND"] = "jax"

STEPS = 12
FETCHES = 12
_FIT = "Model fit CallbackList on_train_begin on_epoch_begin on_epoch_end"
_BATCH = "on_train_batch_begin on_train_batch_end"
_EPOCHS = "JAXEpochIterator _get_iterator data_adapter steps_per_execution"
RESTS_ON = {"fetches": f"{_FIT} {_BATCH} {_EPOCHS}"}
PATCHED = [
    "keras:Model.fit",
    "keras:Model.evaluate",
    "keras:Model.save",
    "keras:callbacks.CallbackList.on_train_batch_begin",
    "keras:callbacks.CallbackList.on_train_batch_end",
]


def train():
    import keras
    import numpy as np

    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(48, 4)).astype("float32")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model.fit(x, x[:, :1], batch_size=8, epochs=2, shuffle=False, verbose=0).history["loss"]
