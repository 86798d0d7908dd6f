"""A custom loop over a small model has no tf.function."""

import time

import keras
import tensorflow as tf

EXPECTED = {"slow_mode": "tf.function"}

layers = [keras.layers.Dense(64, "relu") for _ in range(4)]
model = keras.Sequential([keras.Input((32,)), *layers, keras.layers.Dense(1)])
optimizer = keras.optimizers.Adam()


def step(inputs):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(inputs)))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


start = time.perf_counter()
for inputs in tf.data.Dataset.from_tensor_slices(tf.random.normal((150 * 32, 32))).batch(32):
    step(inputs)
print(f"loop seconds: {time.perf_counter() - start:.3f}")
