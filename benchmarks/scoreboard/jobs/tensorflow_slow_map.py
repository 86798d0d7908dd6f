"""A map that waits for a remote store, one call at a time."""

import time

import keras
import numpy as np
import tensorflow as tf
from _settings import settings

EXPECTED = {"input_bound": "read_shard"}

layers = [keras.layers.Dense(512, "relu") for _ in range(3)]
model = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Dense(1)])
optimizer = keras.optimizers.SGD(0.001)
optimizer.build(model.trainable_weights)


def train_step(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(batch, training=True) - 1) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return loss


def read_shard(index):
    time.sleep(0.02)
    return np.full((128, 64), index / 1000, np.float32)


def load(index):
    return tf.ensure_shape(tf.numpy_function(read_shard, [index], tf.float32), [128, 64])


chosen = settings(num_parallel_calls=None, prefetch=None, private_threadpool_size=None)
data = (
    tf.data.Dataset.range(100).map(load, num_parallel_calls=chosen["num_parallel_calls"]).batch(2)
)
if threads := chosen["private_threadpool_size"]:
    options = tf.data.Options()
    options.threading.private_threadpool_size = threads
    data = data.with_options(options)
if ahead := chosen["prefetch"]:
    data = data.prefetch(tf.data.AUTOTUNE if ahead == "AUTOTUNE" else ahead)
step = tf.function(train_step)
start = time.perf_counter()
for _ in range(2):
    for batch in data:
        step(tf.reshape(batch, [-1, 64]))
print(f"loop seconds: {time.perf_counter() - start:.3f}")
