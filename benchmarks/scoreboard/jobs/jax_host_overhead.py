"""Sends every loss to a slow service while the device stands idle."""

import time

import jax
import jax.numpy as jnp
import numpy as np

EXPECTED = {"host_overhead": "send_metrics"}


def send_metrics(loss):
    time.sleep(0.012)


def loss_of(params, x, y):
    hidden = jnp.tanh(jnp.tanh(x @ params["in"]) @ params["mid"])
    return jnp.mean((hidden @ params["out"] - y) ** 2)


@jax.jit
def update(params, x, y):
    loss, gradients = jax.value_and_grad(loss_of)(params, x, y)
    return jax.tree.map(lambda p, g: p - 0.01 * g, params, gradients), loss


random = np.random.default_rng(0)
shapes = {"in": (256, 512), "mid": (512, 512), "out": (512, 1)}
params = {name: random.normal(0, 0.05, shape).astype("float32") for name, shape in shapes.items()}
x = random.normal(size=(512, 256)).astype("float32")
y = x[:, :1] ** 2

started = time.perf_counter()
for _ in range(180):
    params, loss = update(params, x, y)
    last = float(loss)
    send_metrics(last)
print(f"loop seconds: {time.perf_counter() - started:.3f}")
