"""Every other batch has a new shape."""

import jax
import numpy as np


@jax.jit
def update(weights, batch):
    return weights - 0.01 * jax.grad(lambda weights: ((batch @ weights) ** 2).mean())(weights)


weights = np.ones(8, "float32")
for step in range(40):
    weights = update(weights, np.ones((1 + step // 2, 8), "float32")).block_until_ready()
