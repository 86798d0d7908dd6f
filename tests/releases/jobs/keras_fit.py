"""A `fit` on a slow `tf.data` map, with validation."""

import time

import keras
import numpy as np
import tensorflow as tf


def read_record(index):
    time.sleep(0.01)
    return np.full(8, index / 100, np.float32)


def load(index):
    features = tf.ensure_shape(tf.numpy_function(read_record, [index], tf.float32), [8])
    return features, features[:1]


data = tf.data.Dataset.range(100).map(load).batch(4)
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(data, epochs=2, validation_data=data.take(2), verbose=0)
