"""Batches of ever new lengths, each of which is compiled for."""

import time

import jax
import jax.numpy as jnp
import numpy as np

EXPECTED = {"recompilation": "update"}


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
for step in range(140):
    rows = 512 - step // 20
    params, loss = update(params, x[:rows], y[:rows])
    last = float(loss)
print(f"loop seconds: {time.perf_counter() - started:.3f}")
