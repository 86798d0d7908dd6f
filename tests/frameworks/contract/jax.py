STEPS = 12
FETCHES = 0
# Without a jitted call, or the sight of a gradient in it, nothing tells a step.
RESTS_ON = {"steps": "jit _src ad backward_pass backward_pass3"}
PATCHED = ["jax:jit", "jax:pmap", "jax:stages.Compiled.__call__", "jax:stages.Lowered.compile"]


def train():
    import jax
    import jax.numpy as jnp

    @jax.jit
    def update(weights, x):
        loss, gradient = jax.value_and_grad(lambda w: jnp.mean((x @ w - 1) ** 2))(weights)
        return weights - 0.1 * gradient, loss

    weights, x, losses = jnp.zeros(4), jax.random.normal(jax.random.key(0), (8, 4)), []
    for _ in range(STEPS):
        weights, loss = update(weights, x)
        losses.append(float(loss))
    return losses
