"""Flax NNX fed by Grain, saved by Orbax. The fault: a Grain map reads from a network disk."""

import time

import _common as common
import grain
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx

LIBRARY = "flax"
FAULT = {"id": "input_bound", "culprit": "read_record"}
ROWS, BATCH, EPOCHS, WIDTH = 2560, 64, 4, 1024
RECORDS = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)


def read_record(index):
    if common.FAULTY:
        time.sleep(0.0025)
    return {"features": RECORDS[index], "label": index % 10}


@nnx.jit
def train_step(model, optimizer, batch):
    def loss_of(model):
        scores = model(batch["features"])
        return optax.softmax_cross_entropy_with_integer_labels(scores, batch["label"]).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


rngs = nnx.Rngs(0)
hidden = [part for _ in range(4) for part in (nnx.Linear(WIDTH, WIDTH, rngs=rngs), nnx.relu)]
model = nnx.Sequential(*hidden, nnx.Linear(WIDTH, 10, rngs=rngs))
optimizer = nnx.Optimizer(model, optax.adam(1e-4), wrt=nnx.Param)
batches = (
    grain.MapDataset.range(ROWS)
    .shuffle(seed=0)
    .repeat(EPOCHS)
    .map(read_record)
    .batch(BATCH)
    .to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=4))
)

with common.timed_loop():
    for batch in batches:
        loss = train_step(model, optimizer, batch)
    jax.block_until_ready(loss)
with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(common.FOLDER / "last", nnx.state(model))
common.finish(optimizer.step[...])
