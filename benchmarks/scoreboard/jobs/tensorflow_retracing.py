"""Batches of ever new lengths, each of which is traced again."""

import time

import keras
import numpy as np
import tensorflow as tf

EXPECTED = {"recompilation": "train_step"}

layers = [keras.layers.Dense(512, "relu") for _ in range(3)]
model = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Dense(1)])
optimizer = keras.optimizers.SGD(0.001)
optimizer.build(model.trainable_weights)


def train_step(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(batch, training=True) - 1) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return loss


step = tf.function(train_step)
batches = [tf.constant(np.ones((200 + size, 64), np.float32)) for size in range(9)]
start = time.perf_counter()
for batch in batches:
    for _ in range(15):
        step(batch)
print(f"loop seconds: {time.perf_counter() - start:.3f}")
